// The virtual GPU's settings and clocks. samples/README.md describes the model.
#pragma once

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace vgpu {

inline int64_t now_ns() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

inline int64_t setting(const char* name, int64_t fallback) {
  const char* text = getenv(name);
  return text ? atoll(text) : fallback;
}

struct Model {
  int64_t devices = setting("VGPU_COUNT", 1);
  int64_t ns_per_group = setting("VGPU_NS_PER_GROUP", 1000);
  int64_t barrier_ns = setting("VGPU_BARRIER_NS", 1500);
  int64_t copy_bytes_per_ns = setting("VGPU_COPY_GB_PER_S", 25);
  int64_t drift_ppm = setting("VGPU_DRIFT_PPM", 0);
  int64_t copy_setup_ns = 2000;
  int64_t doorbell_ns = 3000;
  int64_t began_ns = now_ns();

  // What the GPU's clock reads at a time on the host's.
  uint64_t stamp(int64_t host_ns) const {
    return host_ns + __int128{host_ns - began_ns} * drift_ppm / 1'000'000;
  }
};

// Read at first use, so that a program can set the variables before it starts HIP.
inline const Model& model() {
  static const Model settings;
  return settings;
}

constexpr int64_t NEVER = INT64_MAX;
constexpr uint64_t CPU_AGENT = 1, FIRST_GPU_AGENT = 2;
constexpr uint64_t GPU_MEMORY_BYTES = 64ull << 30;

// Gives a query its answer, which must have the type that HSA specifies.
template <class Value>
hsa_status_t answer(void* out, const Value& value) {
  memcpy(out, &value, sizeof value);
  return HSA_STATUS_SUCCESS;
}

}  // namespace vgpu
