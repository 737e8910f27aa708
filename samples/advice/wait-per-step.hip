// Waits for each step before it queues the next. Mended: waits for a step while the next one runs.
#include "advice.h"

int main(int argc, char** argv) {
  float* values = warm_buffer();
  const hipEvent_t done[] = {new_event(), new_event()};
  const int lag = is_mended(argc, argv) ? 1 : 0;
  print_time([&] {
    for (int step = 1; step <= 30; step++) {
      for (int layer = 0; layer < 16; layer++) scale<<<FULL_GRID, THREADS>>>(values);
      CHECK(hipEventRecord(done[step % 2]));
      CHECK(hipEventSynchronize(done[(step - lag) % 2]));
    }
  });
}
