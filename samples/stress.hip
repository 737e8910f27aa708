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

static std::atomic<long> burst{1};

static void churn(hipStream_t) {
  const hipStream_t stream = new_stream();
  for (long i = 0; i < burst; i++) fleeting<<<3, 64, 0, stream>>>();
  CHECK(hipGetLastError());
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipStreamDestroy(stream));
}

// The thread's own stream ends with the thread.
static void churn_threads(hipStream_t) {
  std::thread([] {
    for (long i = 0; i < burst; i++) fleeting<<<3, 64, 0, hipStreamPerThread>>>();
    CHECK(hipStreamSynchronize(hipStreamPerThread));
  }).join();
}

static void churn_graphs(hipStream_t stream) {
  static const hipStream_t side = new_stream();
  static const hipEvent_t forked = new_event(), joined = new_event();
  const auto work = [=] {
    CHECK(hipEventRecord(forked, stream));
    CHECK(hipStreamWaitEvent(side, forked, 0));
    for (long i = 0; i < burst; i++) fleeting<<<3, 64, 0, i % 2 ? side : stream>>>();
    CHECK(hipEventRecord(joined, side));
    CHECK(hipStreamWaitEvent(stream, joined, 0));
  };
  const hipGraph_t graph = capture(stream, work, hipStreamCaptureModeRelaxed);
  const hipGraphExec_t executable = instantiate(graph);
  CHECK(hipGraphLaunch(executable, stream));
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipGraphExecDestroy(executable));
  CHECK(hipGraphDestroy(graph));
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
    {"churn_threads", [&](long) { loops.emplace_back(churn_threads); }},
    {"churn_graphs", [&](long) { loops.emplace_back(churn_graphs); }},
    {"burst", [](long launches) { burst = launches; }},
    {"capture", [&](long) { loops.emplace_back(capture_and_replay); }},
    {"progress", [&](long rounds) { for (const Loop& loop : loops) loop.await_rounds(rounds); }},
  });
}
