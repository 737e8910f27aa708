// Builds and loads a module in the middle of its loop, as a compiler does for a new shape. Mended: before it.
#include <string>
#include <thread>

#include "advice.h"

static void build_and_load(const char* program) {
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const std::string folder(program, strrchr(program, '/'));
  hipModule_t module;
  CHECK(hipModuleLoad(&module, (folder + "/../module.hsaco").c_str()));
}

int main(int argc, char** argv) {
  if (is_mended(argc, argv)) build_and_load(argv[0]);
  float* values = warm_buffer();
  print_time([&] {
    for (int step = 1; step <= 60; step++) {
      if (step == 40 && !is_mended(argc, argv)) build_and_load(argv[0]);
      scale<<<16 * FULL_GRID, THREADS>>>(values);
      CHECK(hipDeviceSynchronize());
    }
  });
}
