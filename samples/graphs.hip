// Graphs of several shapes, all instantiated before the first step, and a second profiler.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

#include "sample.h"

extern "C" __global__ void first() {}
extern "C" __global__ void second() {}
extern "C" __global__ void third() {}
extern "C" __global__ void replacement() {}
extern "C" __global__ void outside() {}

static std::atomic<long> kernels_reported;

// Listens to the runtime's activity as roctracer does, and so torch.profiler.
static int other_profiler(int domain, uint32_t operation, void* record) {
  constexpr int GPU_ACTIVITY = 2, DISPATCH = 0;
  if (domain != GPU_ACTIVITY || operation != DISPATCH) return -1;
  kernels_reported += reinterpret_cast<uintptr_t>(record) > 1;  // 0 is a question, and 1 a promise
  return 0;
}

static void set_profiler(long on) {
  using Register = void(decltype(other_profiler)*);
  reinterpret_cast<Register*>(dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback"))(on ? other_profiler : nullptr);
}

int main(int argc, char** argv) {
  const hipStream_t stream = new_stream(), side = new_stream();
  const hipEvent_t forked = new_event(), joined = new_event();
  char* buffer;
  CHECK(hipMalloc(&buffer, 2 << 20));

  const auto chain = [&](void (*middle)(), unsigned blocks) {
    return capture(stream, [&] {
      first<<<10, 64, 0, stream>>>();
      middle<<<blocks, 64, 0, stream>>>();
      third<<<50, 64, 0, stream>>>();
    });
  };
  const hipGraphExec_t linear = instantiate(chain(second, 30));
  const auto fork = [&](void (*middle)()) {
    return capture(stream, [&] {
      first<<<11, 64, 0, stream>>>();
      CHECK(hipEventRecord(forked, stream));
      CHECK(hipStreamWaitEvent(side, forked, 0));
      middle<<<31, 64, 0, stream>>>();
      middle<<<41, 64, 0, side>>>();
      CHECK(hipEventRecord(joined, side));
      CHECK(hipStreamWaitEvent(stream, joined, 0));
      third<<<51, 64, 0, stream>>>();
    });
  };
  const hipGraphExec_t branched = instantiate(fork(second));
  const hipGraphExec_t mixed = instantiate(capture(stream, [&] {
    CHECK(hipMemsetAsync(buffer, 0, 1 << 20, stream));
    first<<<12, 64, 0, stream>>>();
    CHECK(hipMemcpyAsync(buffer + (1 << 20), buffer, 1 << 20, hipMemcpyDeviceToDevice, stream));
    third<<<52, 64, 0, stream>>>();
  }));
  const auto replay = [&](hipGraphExec_t graph) {
    return [=](long count) { while (count--) CHECK(hipGraphLaunch(graph, stream)); };
  };
  const auto update = [](hipGraphExec_t executable, hipGraph_t graph) {
    hipGraphNode_t node;
    hipGraphExecUpdateResult result;
    CHECK(hipGraphExecUpdate(executable, graph, &node, &result));
  };

  return run_steps(argc, argv, {
    {"linear", replay(linear)},
    {"branched", replay(branched)},
    {"mixed", replay(mixed)},
    {"update_linear", [&](long) { update(linear, chain(replacement, 70)); }},
    {"update_branched", [&](long) { update(branched, fork(replacement)); }},
    {"outside", [&](long count) { while (count--) outside<<<7, 64, 0, stream>>>(); }},
    {"sync", [](long) { CHECK(hipDeviceSynchronize()); }},
    {"sleep", [](long ms) { usleep(ms * 1000); }},
    {"pause", [](long) { (void)hipProfilerStop(); }},
    {"profiler", set_profiler},
    {"reported", [](long expected) {  // Records come late, from another thread.
      for (int ms = 0; ms < 5000 && kernels_reported < expected; ms++) usleep(1000);
      printf("%ld\n", kernels_reported.load());
    }},
  });
}
