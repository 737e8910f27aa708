// Three ranks, of which the first has twice the work. Mended: it has as much as the others.
#include <sys/wait.h>
#include <unistd.h>

#include "advice.h"

int main(int argc, char** argv) {
  const bool is_first = fork() != 0 && fork() != 0;
  float* values = warm_buffer();
  const int steps = is_first && !is_mended(argc, argv) ? 100 : 50;
  const auto work = [&] {
    for (int step = 0; step < steps; step++) scale<<<8 * FULL_GRID, THREADS>>>(values);
    CHECK(hipDeviceSynchronize());
  };
  is_first ? print_time(work) : work();
  while (wait(nullptr) > 0) {}
}
