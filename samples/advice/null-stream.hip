// One of two independent jobs is on the null stream. Mended: it has a stream of its own.
#include "advice.h"

int main(int argc, char** argv) {
  const hipStream_t first = new_stream(hipStreamDefault);
  const hipStream_t second = is_mended(argc, argv) ? new_stream(hipStreamDefault) : nullptr;
  float *left = warm_buffer(first), *right = warm_buffer(second);
  print_time([&] {
    for (int step = 0; step < 100; step++) {
      scale<<<4 * FULL_GRID, THREADS, 0, first>>>(left);
      scale<<<4 * FULL_GRID, THREADS, 0, second>>>(right);
    }
  });
}
