// A kernel library for dlopen. It is built several times, with KERNEL as its kernel's name.
#include <hip/hip_runtime.h>
#include <unistd.h>

extern "C" __global__ void KERNEL() {}

extern "C" int launch(int count) {
  while (count--) KERNEL<<<4, 64>>>();
  hipError_t error = hipGetLastError();
  // HIP 6.3's dlclose deadlocks if the runtime's own thread has not run yet, and a callback makes it run.
  if (!error) error = hipStreamAddCallback(nullptr, [](hipStream_t, hipError_t, void*) {}, nullptr, 0);
  return error ? error : hipDeviceSynchronize();
}

#ifdef START_WHILE_LOADING
// Starts HIP while dlopen holds the loader's lock, and is as slow about it as a large framework.
__attribute__((constructor)) static void warm_up() {
  (void)hipDeviceSynchronize();
  sleep(2);
}
#endif
