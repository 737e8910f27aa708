// Prepares each step only once the last has ended. Mended: prepares it while the last runs.
#include "advice.h"

static void prepare() {
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(3);
  while (std::chrono::steady_clock::now() < until) {}
}

int main(int argc, char** argv) {
  float* values = warm_buffer();
  print_time([&] {
    for (int step = 0; step < 30; step++) {
      prepare();
      scale<<<96 * FULL_GRID, THREADS>>>(values);
      if (!is_mended(argc, argv)) CHECK(hipDeviceSynchronize());
    }
  });
}
