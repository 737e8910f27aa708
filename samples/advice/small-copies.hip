// Uploads a matrix row by row. Mended: in one copy.
#include "advice.h"

constexpr int ROWS = 100;
constexpr size_t ROW_BYTES = THREADS * sizeof(float);

int main(int argc, char** argv) {
  const hipStream_t stream = new_stream();
  float* values = warm_buffer(stream);
  const char* input = pinned_buffer(ROWS * ROW_BYTES);
  const int rows_a_copy = is_mended(argc, argv) ? ROWS : 1;
  print_time([&] {
    for (int step = 0; step < 50; step++) {
      for (int row = 0; row < ROWS; row += rows_a_copy)
        CHECK(hipMemcpyAsync(values + row * THREADS, input + row * ROW_BYTES, rows_a_copy * ROW_BYTES,
                             hipMemcpyHostToDevice, stream));
      scale<<<FULL_GRID, THREADS, 0, stream>>>(values);
    }
  });
}
