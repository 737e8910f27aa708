// Spends time in the runtime's other calls: queries, events, host functions, and the making of streams and graphs.
#include <dlfcn.h>
#include <hip/hip_ext.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "sample.h"

extern "C" __global__ void work() {}
extern "C" __global__ void other() {}

static void compute_for(std::chrono::microseconds length) {
  const auto cpu_time = [] {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  for (const auto end = cpu_time() + length; cpu_time() < end;) continue;
}

extern "C" void nap(void* count) {
  usleep(2000);
  ++*static_cast<long*>(count);
}

int main(int argc, char** argv) {
  // Made at first use, so that a step can be the program's first call.
  const auto stream = [] { static const hipStream_t made = new_stream(); return made; };
  const auto event = [] { static const hipEvent_t made = new_event(); return made; };
  const auto launch = [&](unsigned microseconds) { work<<<microseconds, 64, 0, stream()>>>(); };
  // Repeats a launch, and then what is given.
  const auto after_launch = [&](unsigned microseconds, const std::function<void()>& then) {
    return [=](long count) {
      while (count--) launch(microseconds), then();
    };
  };
  static long naps;

  return run_steps(argc, argv, {
    {"first_copy", [](long) {
      char from[64] = {}, to[64];
      const auto began = std::chrono::steady_clock::now();
      CHECK(hipMemcpy(to, from, sizeof to, hipMemcpyHostToHost));
      printf("%ld\n", static_cast<long>(std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count()));
    }},
    {"poll_stream", after_launch(20'000, [&] { while (hipStreamQuery(stream()) == hipErrorNotReady) continue; })},
    {"poll_event", after_launch(20'000, [&] {
      CHECK(hipEventRecord(event(), stream()));
      while (hipEventQuery(event()) == hipErrorNotReady) (void)hipGetLastError();
    })},
    {"poll_asleep", after_launch(20'000, [&] { while (hipStreamQuery(stream()) == hipErrorNotReady) usleep(500); })},
    {"poll_computing", after_launch(60'000, [&] {
      while (hipStreamQuery(stream()) == hipErrorNotReady) compute_for(std::chrono::milliseconds(20));
    })},
    {"poll_crowded", [&](long count) {
      // Three rivals on its core leave the thread a quarter of the time.
      cpu_set_t core;
      CPU_ZERO(&core);
      CPU_SET(sched_getcpu(), &core);
      (void)stream();
      sched_setaffinity(0, sizeof core, &core);
      std::atomic<bool> is_over = false;
      std::thread rivals[3];
      for (auto &rival : rivals) rival = std::thread([&] { while (!is_over) continue; });
      after_launch(100'000, [&] {
        while (hipStreamQuery(stream()) == hipErrorNotReady) compute_for(std::chrono::milliseconds(4));
      })(count);
      is_over = true;
      for (auto &rival : rivals) rival.join();
    }},
    {"poll_for_ever", after_launch(1 << 25, [&] { while (hipStreamQuery(stream()) == hipErrorNotReady) continue; })},
    {"poll_and_give_up", after_launch(1 << 25, [&] {
      const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
      while (std::chrono::steady_clock::now() < end) (void)hipStreamQuery(stream());
      CHECK(hipEventDestroy(new_event()));
    })},
    {"poll_done", [&](long count) {
      CHECK(hipEventRecord(event(), stream()));
      CHECK(hipEventSynchronize(event()));
      while (count--) CHECK(hipEventQuery(event()));
    }},
    {"events", [&](long) {
      const hipStream_t second = new_stream();
      const hipEvent_t stop = new_event();
      launch(100);
      CHECK(hipEventRecord(event(), stream()));
      CHECK(hipStreamWaitEvent(second, event(), 0));
      hipExtLaunchKernelGGL(other, 100, 64, 0, second, nullptr, stop, 0);
      launch(200);
      CHECK(hipEventSynchronize(stop));
      CHECK(hipEventRecord(event(), stream()));
      CHECK(hipEventSynchronize(event()));
    }},
    {"callback", after_launch(100, [&] {
      const auto callback = [](hipStream_t, hipError_t status, void* count) { CHECK(status), nap(count); };
      CHECK(hipStreamAddCallback(stream(), callback, &naps, 0));
    })},
    {"host_function", after_launch(100, [&] {
      CHECK(reinterpret_cast<decltype(&hipLaunchHostFunc)>(dlsym(RTLD_DEFAULT, "hipLaunchHostFunc"))(stream(), nap, &naps));
    })},
    {"naps", [](long) { printf("%ld naps\n", naps); }},
    {"streams", after_launch(1, [&] {
      for (int made = 0; made < 10; made++) CHECK(hipStreamDestroy(new_stream()));
    })},
    {"graphs", after_launch(1, [&] {
      const hipGraph_t graph = capture(stream(), [&] { for (int node = 0; node < 500; node++) launch(1); });
      CHECK(hipGraphExecDestroy(instantiate(graph)));
      CHECK(hipGraphDestroy(graph));
    })},
    {"questions", after_launch(1, [&] {
      hipDeviceProp_t properties;
      // Far longer than the time slices that a busy machine takes from the thread.
      for (int asked = 0; asked < 100000; asked++) CHECK(hipGetDeviceProperties(&properties, 0));
    })},
    {"quick", [](long count) { for (int device; count--; usleep(100)) CHECK(hipGetDevice(&device)); }},
    {"fail", [](long) {
      const hipError_t returned = hipSetDevice(99), kept = hipPeekAtLastError();
      printf("%s %s\n", hipGetErrorName(returned), hipGetErrorName(kept));
      (void)hipGetLastError();
    }},
    {"sync", [](long) { CHECK(hipDeviceSynchronize()); }},
    {"_exit", [](long status) { _exit(status); }},
  });
}
