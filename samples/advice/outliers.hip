// Now and then works on the whole buffer when only its start is in use. Mended: never does.
#include "advice.h"

int main(int argc, char** argv) {
  float* values = warm_buffer();
  print_time([&] {
    for (int step = 1; step <= 300; step++) {
      const bool whole = step % 100 == 0 && !is_mended(argc, argv);
      scale<<<whole ? BUFFER_BYTES / sizeof(float) / THREADS : FULL_GRID, THREADS>>>(values);
    }
  });
}
