// Uploads from memory that came from malloc. Mended: from pinned memory.
#include "advice.h"

constexpr size_t BATCH_BYTES = 512 << 10;

int main(int argc, char** argv) {
  const hipStream_t stream = new_stream();
  float* values = warm_buffer(stream);
  void* input = is_mended(argc, argv) ? pinned_buffer(BATCH_BYTES) : malloc(BATCH_BYTES);
  memset(input, 0, BATCH_BYTES);
  print_time([&] {
    for (int step = 0; step < 500; step++) {
      CHECK(hipMemcpyAsync(values, input, BATCH_BYTES, hipMemcpyHostToDevice, stream));
      scale<<<FULL_GRID, THREADS, 0, stream>>>(values);
    }
  });
}
