// A kernel library for dlopen. It is built several times, with KERNEL as its kernel's name.
#include <hip/hip_runtime.h>

extern "C" __global__ void KERNEL() {}

extern "C" int launch(int count) {
  while (count--) KERNEL<<<4, 64>>>();
  const hipError_t error = hipGetLastError();
  return error ? error : hipDeviceSynchronize();
}

#ifdef START_WHILE_LOADING
// Starts HIP while dlopen holds the loader's lock.
__attribute__((constructor)) static void warm_up() { (void)hipDeviceSynchronize(); }
#endif
