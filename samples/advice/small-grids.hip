// Spreads a large array over 32 blocks. Mended: over enough blocks for every compute unit.
#include "advice.h"

__global__ void scale_all(float* values, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) values[i] *= 1.5f;
}

int main(int argc, char** argv) {
  float* values = warm_buffer();
  const int blocks = is_mended(argc, argv) ? 4 * FULL_GRID : 32;
  print_time([&] {
    for (int step = 0; step < 200; step++) scale_all<<<blocks, THREADS>>>(values, BUFFER_BYTES / sizeof(float));
  });
}
