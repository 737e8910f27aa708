// One launch for each row of a matrix. Mended: one launch for all rows.
#include "advice.h"

constexpr int ROWS = 8000;

int main(int argc, char** argv) {
  float* values = warm_buffer();
  print_time([&] {
    if (is_mended(argc, argv)) return scale<<<ROWS, THREADS>>>(values);
    for (int row = 0; row < ROWS; row++) scale<<<1, THREADS>>>(values + row * THREADS);
  });
}
