// Threads that launch, capture graphs, and create and destroy streams, flat out and checking every result.
// The step "progress" returns once each thread has gone round again.
#include <unistd.h>

#include <atomic>
#include <list>
#include <thread>

#include "sample.h"

extern "C" __global__ void steady() {}
extern "C" __global__ void fleeting() {}
extern "C" __global__ void replayed() {}

class Loop {
 public:
  explicit Loop(void (*round)(hipStream_t))
      : thread_([=] {
          for (const hipStream_t stream = new_stream(); running_; rounds_++) round(stream);
        }) {}

  ~Loop() {
    running_ = false;
    thread_.join();
  }

  void await_rounds(long count) const {
    for (const long goal = rounds_ + count; rounds_ <= goal;) usleep(100);
  }

 private:
  std::atomic<bool> running_{true};
  std::atomic<long> rounds_{0};
  std::thread thread_;
};

static void launch(hipStream_t stream) {
  for (int i = 0; i < 100; i++) {
    steady<<<2, 64, 0, stream>>>();
    CHECK(hipGetLastError());
  }
  CHECK(hipStreamSynchronize(stream));
}

static void churn(hipStream_t) {
  const hipStream_t stream = new_stream();
  fleeting<<<3, 64, 0, stream>>>();
  CHECK(hipGetLastError());
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipStreamDestroy(stream));
}

static void capture_and_replay(hipStream_t stream) {
  const auto work = [=] {
    for (int i = 0; i < 4; i++) replayed<<<4, 64, 0, stream>>>();
  };
  const hipGraph_t graph = capture(stream, work, hipStreamCaptureModeRelaxed);
  size_t nodes;
  CHECK(hipGraphGetNodes(graph, nullptr, &nodes));
  CHECK(nodes != 4);
  static const hipGraphExec_t executable = instantiate(graph);
  CHECK(hipGraphDestroy(graph));
  CHECK(hipGraphLaunch(executable, stream));
  CHECK(hipStreamSynchronize(stream));
}

int main(int argc, char** argv) {
  CHECK(hipInit(0));
  std::list<Loop> loops;
  return run_steps(argc, argv, {
    {"launch", [&](long threads) { while (threads--) loops.emplace_back(launch); }},
    {"churn", [&](long) { loops.emplace_back(churn); }},
    {"capture", [&](long) { loops.emplace_back(capture_and_replay); }},
    {"progress", [&](long rounds) { for (const Loop& loop : loops) loop.await_rounds(rounds); }},
  });
}
