// Graphs whose kernels come from different lines. Each step builds one and replays it once.
#include "sample.h"

__global__ void tick() {}
__global__ void tock() {}

static hipStream_t stream, side;

static void replay(hipGraphExec_t executable) {
  CHECK(hipGraphLaunch(executable, stream));  // replay
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipGraphExecDestroy(executable));
}

static void replay_and_destroy(hipGraph_t graph) {
  const hipGraphExec_t executable = instantiate(graph);
  CHECK(hipGraphDestroy(graph));
  replay(executable);
}

static void linear() {
  tick<<<1, 64, 0, stream>>>();  // first tick
  tock<<<1, 64, 0, stream>>>();  // tock
  tick<<<2, 64, 0, stream>>>();  // second tick
}

static void updated() {
  tick<<<3, 64, 0, stream>>>();  // updated tick
  tock<<<3, 64, 0, stream>>>();  // updated tock
  tick<<<4, 64, 0, stream>>>();  // updated tick again
}

__attribute__((noinline)) static void tick_twice() {
  tick<<<1, 64, 0, stream>>>();
  tick<<<2, 64, 0, side>>>();
  CHECK(hipGetLastError());
}

static void branched() {
  const hipEvent_t fork = new_event(), join = new_event();
  CHECK(hipEventRecord(fork, stream));
  CHECK(hipStreamWaitEvent(side, fork, 0));
  tick_twice();                // both ticks
  tock<<<1, 64, 0, side>>>();  // tock in a branch
  CHECK(hipEventRecord(join, side));
  CHECK(hipStreamWaitEvent(stream, join, 0));
}

static hipGraph_t with_nodes(hipGraph_t graph, std::initializer_list<void (*)()> kernels) {
  hipGraphNode_t last;
  size_t before = 0;
  for (auto kernel : kernels) {
    hipKernelNodeParams parameters{};
    parameters.func = reinterpret_cast<void*>(kernel);
    parameters.gridDim = parameters.blockDim = 1;
    const hipGraphNode_t previous = before ? last : nullptr;
    CHECK(hipGraphAddKernelNode(&last, graph, &previous, before, &parameters));
    before = 1;
  }
  return graph;
}

int main(int argc, char** argv) {
  stream = new_stream(), side = new_stream();
  return run_steps(argc, argv, {
    {"linear", [](long) { replay_and_destroy(capture(stream, linear)); }},
    {"branched", [](long) { replay_and_destroy(capture(stream, branched)); }},
    {"edited", [](long) { replay_and_destroy(with_nodes(capture(stream, linear), {tock})); }},
    {"updated", [](long) {
      const hipGraphExec_t executable = instantiate(capture(stream, linear));
      hipGraphNode_t node;
      hipGraphExecUpdateResult result;
      CHECK(hipGraphExecUpdate(executable, capture(stream, updated), &node, &result));
      replay(executable);
    }},
    // It is likely to get the handle of the captured graph that has just been destroyed.
    {"by_hand", [](long) {
      CHECK(hipGraphDestroy(capture(stream, linear)));
      hipGraph_t graph;
      CHECK(hipGraphCreate(&graph, 0));
      replay_and_destroy(with_nodes(graph, {tick, tock, tick}));
    }},
  });
}
