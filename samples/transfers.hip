// Copies, fills, waits and allocations. Each has a size of its own, by which a test can find it.
#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "sample.h"

constexpr size_t MIB = 1 << 20;

__device__ char table[4096];
extern "C" __global__ void work() {}

int main(int argc, char** argv) {
  const hipStream_t stream = new_stream(), other = new_stream();
  const hipEvent_t event = new_event();
  char *device, *second, *pinned;
  CHECK(hipMalloc(&device, 16 * MIB));
  CHECK(hipMalloc(&second, 16 * MIB));
  CHECK(hipHostMalloc(&pinned, 16 * MIB));
  std::vector<char> pageable(16 * MIB, 'x');

  return run_steps(argc, argv, {
    {"copies", [&](long) {
      CHECK(hipMemcpy(device, pageable.data(), 1 * MIB, hipMemcpyHostToDevice));
      CHECK(hipMemcpy(pinned, device, 2 * MIB, hipMemcpyDeviceToHost));
      printf("%zd bytes came back\n", std::count(pinned, pinned + 2 * MIB, 'x'));
      CHECK(hipMemcpyAsync(device, pinned, 3 * MIB, hipMemcpyHostToDevice, stream));
      CHECK(hipMemcpyAsync(pageable.data(), device, 4 * MIB, hipMemcpyDeviceToHost, stream));
      CHECK(hipMemcpyAsync(second, device, 5 * MIB, hipMemcpyDeviceToDevice, stream));
      CHECK(hipMemcpyAsync(device, pinned, 6 * MIB, hipMemcpyDefault, stream));
      CHECK(hipMemcpyWithStream(pageable.data(), device, 7 * MIB, hipMemcpyDefault, stream));
      CHECK(hipMemcpyHtoD(device, pinned, 8 * MIB));
      CHECK(hipMemcpyDtoHAsync(pinned, device, 9 * MIB, stream));
      CHECK(hipMemcpyDtoDAsync(second, device, 10 * MIB, stream));
      CHECK(hipMemcpy2DAsync(second, 2048, device, 2048, 1024, 11, hipMemcpyDeviceToDevice, stream));
      CHECK(hipMemcpyToSymbol(HIP_SYMBOL(table), pageable.data(), 12));
      CHECK(hipMemcpyFromSymbolAsync(pinned, HIP_SYMBOL(table), 13, 0, hipMemcpyDeviceToHost, stream));
      CHECK(hipStreamSynchronize(stream));
    }},
    {"shapes", [&](long) {
      hip_Memcpy2D plane = {};
      int version;
      CHECK(hipRuntimeGetVersion(&version));
      const int renumbered = version >= 60'000'000;  // HIP 6 put a type before these two.
      plane.srcMemoryType = static_cast<hipMemoryType>(hipMemoryTypeHost + renumbered);
      plane.dstMemoryType = static_cast<hipMemoryType>(hipMemoryTypeDevice + renumbered);
      plane.srcHost = pageable.data(), plane.dstDevice = device;
      plane.WidthInBytes = plane.srcPitch = plane.dstPitch = 1024, plane.Height = 3;
      CHECK(hipMemcpyParam2D(&plane));
      hipMemcpy3DParms box = {};
      box.srcPtr = make_hipPitchedPtr(device, 1024, 1024, 4), box.dstPtr = make_hipPitchedPtr(pinned, 1024, 1024, 4);
      box.extent = make_hipExtent(1024, 4, 5), box.kind = hipMemcpyDeviceToHost;
      CHECK(hipMemcpy3DAsync(&box, stream));
      CHECK(hipStreamSynchronize(stream));
    }},
    {"batch", [&](long) {
      void *to[] = {device, second}, *from[] = {pinned, pageable.data()};
      size_t sizes[] = {MIB, 2 * MIB}, failed;
      using Batch = int(void**, void**, size_t*, size_t, void*, size_t*, size_t, size_t*, hipStream_t);
      CHECK(reinterpret_cast<Batch*>(dlsym(RTLD_DEFAULT, "hipMemcpyBatchAsync"))(to, from, sizes, 2, nullptr, nullptr, 0,
                                                                                 &failed, stream));
      CHECK(hipStreamSynchronize(stream));
    }},
    {"steps", [&](long count) {
      while (count--) {
        CHECK(hipMemcpyAsync(device, pinned, 65536, hipMemcpyHostToDevice, stream));
        CHECK(hipMemsetAsync(second, 0, 4096, stream));
        work<<<10, 1, 0, stream>>>();
      }
    }},
    {"hang", [&](long) { work<<<1 << 30, 1, 0, stream>>>(); }},
    {"sync", [&](long) { CHECK(hipStreamSynchronize(stream)); }},
    {"peer", [&](long) {
      char* remote;
      CHECK(hipSetDevice(1));
      CHECK(hipMalloc(&remote, 14 * MIB));
      CHECK(hipSetDevice(0));
      CHECK(hipMemcpyPeerAsync(remote, 1, device, 0, 14 * MIB, stream));
      CHECK(hipStreamSynchronize(stream));
    }},
    {"uploads", [&](long count) {
      while (count--) CHECK(hipMemcpyAsync(device, pinned, 16 * MIB, hipMemcpyHostToDevice, stream));
      CHECK(hipStreamSynchronize(stream));
    }},
    {"fills", [&](long) {
      CHECK(hipMemset(device, 0, 1000));
      CHECK(hipMemsetAsync(device, 0, 2000, stream));
      CHECK(hipMemsetD16(device, 0, 1500));
      CHECK(hipMemsetD32Async(device, 0, 1000, stream));
      CHECK(hipMemset2DAsync(device, 2048, 0, 1000, 5, stream));
      CHECK(hipDeviceSynchronize());
    }},
    {"waits", [&](long) {
      work<<<100'000, 1, 0, stream>>>();
      CHECK(hipStreamSynchronize(stream));
      work<<<100'000, 1, 0, stream>>>();
      CHECK(hipEventRecord(event, stream));
      CHECK(hipStreamWaitEvent(other, event, 0));
      work<<<100'000, 1, 0, other>>>();
      CHECK(hipEventSynchronize(event));
      CHECK(hipDeviceSynchronize());
    }},
    {"memory", [&](long) {
      void *freed, *leaked, *host, *flagged;
      CHECK(hipMalloc(&freed, 1 * MIB));
      CHECK(hipMalloc(&leaked, 2 * MIB));
      CHECK(hipHostMalloc(&host, 3 * MIB));
      CHECK(hipExtMallocWithFlags(&flagged, 4 * MIB, hipDeviceMallocDefault));
      CHECK(hipFree(freed));
      CHECK(hipHostFree(host));
      CHECK(hipFree(flagged));
      CHECK(hipFree(nullptr));
    }},
    {"free_early", [&](long) { CHECK(hipFree(second)); }},
    {"too_much", [](long) {
      void* none;
      printf("%s\n", hipGetErrorName(hipMalloc(&none, size_t{1} << 50)));
    }},
  });
}
