// Kernels that need shared memory and scratch. Prints what the runtime says that each needs.
// It is also built for a GPU that is not there, as resources-gfx1030.
#include "sample.h"

extern "C" __global__ void with_lds(float* values) {
  __shared__ float tile[2048];
  tile[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = tile[2047 - threadIdx.x];
}

extern "C" __global__ void with_scratch(float* values) {
  volatile float local[512];
  for (int i = 0; i < 512; i++) local[i] = values[i];
  values[0] = local[static_cast<int>(values[1]) & 511];
}

extern "C" __global__ void never_launched(float*) {}

static void launch(const char* name, void (*kernel)(float*), float* values) {
  kernel<<<1, 64>>>(values);
  if (const hipError_t error = hipGetLastError()) return void(printf("%s %s\n", name, hipGetErrorName(error)));
  hipFuncAttributes needs;
  CHECK(hipFuncGetAttributes(&needs, reinterpret_cast<void*>(kernel)));
  printf("%s %d %zu %zu\n", name, needs.numRegs, needs.sharedSizeBytes, needs.localSizeBytes);
}

int main() {
  float* values;
  CHECK(hipMalloc(&values, 512 * sizeof(float)));
  launch("with_lds", with_lds, values);
  launch("with_scratch", with_scratch, values);
  CHECK(hipDeviceSynchronize());
}
