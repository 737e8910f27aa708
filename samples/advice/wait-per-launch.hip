// Waits after every launch. Mended: waits once, at the end.
#include "advice.h"

int main(int argc, char** argv) {
  float* values = warm_buffer();
  print_time([&] {
    for (int step = 0; step < 500; step++) {
      scale<<<FULL_GRID, THREADS>>>(values);
      if (!is_mended(argc, argv)) CHECK(hipDeviceSynchronize());
    }
  });
}
