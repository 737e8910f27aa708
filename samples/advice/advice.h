// What the samples of `hiptrace advise` share. Each has one fault, which the argument `mended` removes.
#pragma once

#include <chrono>
#include <cstring>

#include "../sample.h"

constexpr int THREADS = 256;
constexpr int FULL_GRID = 128;  // At least one block for each of the virtual GPU's compute units.
constexpr size_t BUFFER_BYTES = 16 << 20;

static __global__ void scale(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 1.5f; }

inline bool is_mended(int argc, char** argv) { return argc > 1 && strcmp(argv[1], "mended") == 0; }

// Also loads the code and starts the stream's queue, which is no part of any fault.
inline float* warm_buffer(hipStream_t stream = nullptr) {
  float* values;
  CHECK(hipMalloc(&values, BUFFER_BYTES));
  scale<<<FULL_GRID, THREADS, 0, stream>>>(values);
  CHECK(hipDeviceSynchronize());
  return values;
}

inline char* pinned_buffer(size_t bytes) {
  char* buffer;
  CHECK(hipHostMalloc(&buffer, bytes));
  return buffer;
}

// Prints the nanoseconds that work and the wait for it take, which is what mending should shorten.
inline void print_time(const std::function<void()>& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  CHECK(hipDeviceSynchronize());
  printf("%ld\n", static_cast<long>(std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count()));
}
