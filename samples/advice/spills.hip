// A kernel compiled for blocks of 1,024 threads runs out of registers. Mended: it declares its real size.
#include "advice.h"

constexpr int TAPS = 160;

template <int MOST_THREADS>
__global__ __launch_bounds__(MOST_THREADS) void smooth(float* values, int rounds) {
  float taps[TAPS];
#pragma unroll
  for (int i = 0; i < TAPS; i++) taps[i] = values[threadIdx.x + i * THREADS];
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < TAPS; i++) taps[i] += taps[(i + 1) % TAPS] * taps[(i + TAPS - 1) % TAPS];
#pragma unroll
  for (int i = 0; i < TAPS; i++) values[threadIdx.x + (i + TAPS) * THREADS] = taps[i];
}

int main(int argc, char** argv) {
  float* values = warm_buffer();
  const auto kernel = is_mended(argc, argv) ? smooth<THREADS> : smooth<1024>;
  print_time([&] {
    for (int step = 0; step < 100; step++) kernel<<<FULL_GRID, THREADS>>>(values, 10);
  });
}
