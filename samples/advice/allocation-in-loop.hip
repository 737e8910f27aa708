// Allocates a workspace in every step. Mended: reuses one.
#include "advice.h"

int main(int argc, char** argv) {
  const bool mended = is_mended(argc, argv);
  float* workspace = warm_buffer();
  print_time([&] {
    for (int step = 0; step < 500; step++) {
      if (!mended) CHECK(hipMalloc(&workspace, BUFFER_BYTES));
      scale<<<FULL_GRID, THREADS>>>(workspace);
      if (!mended) CHECK(hipFree(workspace));
    }
  });
}
