// Builds its graph anew in every step. Mended: builds it once.
#include "advice.h"

int main(int argc, char** argv) {
  const bool mended = is_mended(argc, argv);
  const hipStream_t stream = new_stream();
  float* values = warm_buffer(stream);
  const auto build = [&] {
    const hipGraph_t graph = capture(stream, [&] {
      for (int node = 0; node < 2000; node++) scale<<<FULL_GRID, THREADS, 0, stream>>>(values);
    });
    hipGraphExec_t executable;
    CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    CHECK(hipGraphExecDestroy(executable));
    CHECK(hipGraphDestroy(graph));
  };
  build();
  print_time([&] {
    for (int step = 0; step < 40; step++) {
      if (!mended) build();
      scale<<<FULL_GRID, THREADS, 0, stream>>>(values);
    }
  });
}
