// Uploads each batch with hipMemcpy. Mended: uploads on a second stream, beside the kernels.
#include "advice.h"

constexpr size_t BATCH_BYTES = BUFFER_BYTES / 2;

int main(int argc, char** argv) {
  const hipStream_t streams[] = {new_stream(), new_stream()};
  float* batches[] = {warm_buffer(streams[0]), warm_buffer(streams[1])};
  const hipEvent_t uploaded = new_event(), used[] = {new_event(), new_event()};
  const char* input = pinned_buffer(BATCH_BYTES);
  print_time([&] {
    for (int step = 0; step < 100; step++) {
      float* batch = batches[step % 2];
      if (is_mended(argc, argv)) {
        CHECK(hipEventSynchronize(used[step % 2]));
        CHECK(hipMemcpyAsync(batch, input, BATCH_BYTES, hipMemcpyHostToDevice, streams[0]));
        CHECK(hipEventRecord(uploaded, streams[0]));
        CHECK(hipStreamWaitEvent(streams[1], uploaded, 0));
        scale<<<8 * FULL_GRID, THREADS, 0, streams[1]>>>(batch);
        CHECK(hipEventRecord(used[step % 2], streams[1]));
      } else {
        CHECK(hipMemcpy(batch, input, BATCH_BYTES, hipMemcpyHostToDevice));
        scale<<<8 * FULL_GRID, THREADS>>>(batch);
      }
    }
  });
}
