// Writes a log from a callback between its kernels. Mended: the callback has a stream of its own.
#include <unistd.h>

#include "advice.h"

static void write_log(hipStream_t, hipError_t, void*) { usleep(1000); }

int main(int argc, char** argv) {
  const bool mended = is_mended(argc, argv);
  const hipStream_t stream = new_stream(), logging = mended ? new_stream() : stream;
  const hipEvent_t scaled = new_event();
  float* values = warm_buffer(stream);
  print_time([&] {
    for (int step = 0; step < 50; step++) {
      scale<<<16 * FULL_GRID, THREADS, 0, stream>>>(values);
      CHECK(hipEventRecord(scaled, stream));
      CHECK(hipStreamWaitEvent(logging, scaled, 0));
      CHECK(hipStreamAddCallback(logging, write_log, nullptr, 0));
    }
  });
}
