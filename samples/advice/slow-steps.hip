// Stops to save its state in every 20th step. Mended: never does.
#include <thread>

#include "advice.h"

int main(int argc, char** argv) {
  float* values = warm_buffer();
  print_time([&] {
    for (int step = 1; step <= 70; step++) {
      if (step % 20 == 0 && !is_mended(argc, argv)) std::this_thread::sleep_for(std::chrono::milliseconds(200));
      scale<<<BUFFER_BYTES / sizeof(float) / THREADS, THREADS>>>(values);
      CHECK(hipDeviceSynchronize());
    }
  });
}
