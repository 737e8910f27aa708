// Asks for far more shared memory than a block uses. Mended: asks for what it uses.
#include "advice.h"

__global__ void reverse(float* values) {
  extern __shared__ float tile[];
  float* row = values + blockIdx.x * blockDim.x;
  tile[threadIdx.x] = row[threadIdx.x];
  __syncthreads();
  row[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

int main(int argc, char** argv) {
  float* values = warm_buffer();
  const size_t shared_bytes = is_mended(argc, argv) ? THREADS * sizeof(float) : 48 << 10;
  print_time([&] {
    for (int step = 0; step < 50; step++) reverse<<<8 * FULL_GRID, THREADS, shared_bytes>>>(values);
  });
}
