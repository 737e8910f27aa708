// Launches kernels and ends in the way that it is told to. Most recording tests step this program.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "sample.h"

extern "C" __global__ void tick() {}
extern "C" __global__ void tock() {}
extern "C" __global__ void slow() {}
extern "C" __global__ void endless() {
  for (;;) __builtin_amdgcn_s_sleep(127);
}

static void ticks(long count, hipStream_t stream) {
  for (long i = 0; i < count; i++) tick<<<5 + i % 20, 64, 0, stream>>>();
  CHECK(hipGetLastError());
}

static void ticks_on_own_stream(long count) {
  const hipStream_t stream = new_stream();
  ticks(count, stream);
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipStreamDestroy(stream));
}

static void fork_and_wait() {
  const pid_t child = fork();
  if (child == 0) exit(7);
  int status;
  waitpid(child, &status, 0);
  printf("child status %d\n", status);
}

int main(int argc, char** argv) {
  hipStream_t stream = new_stream();
  return run_steps(argc, argv, {
    {"tick", [&](long count) { ticks(count, stream); }},
    {"tock", [&](long count) { while (count--) tock<<<3, 128, 256, stream>>>(); }},
    {"flood", [&](long count) { while (count--) tick<<<1, 64, 0, stream>>>(); }},
    {"slow", [&](long ms) { slow<<<ms * 1000, 1, 0, stream>>>(); }},
    {"burst_then_slow", [&](long ms) { ticks(20, stream), slow<<<ms * 1000, 1, 0, stream>>>(); }},
    {"endless", [&](long) { endless<<<1 << 30, 1, 0, stream>>>(); }},
    {"sync", [&](long) { CHECK(hipStreamSynchronize(stream)); }},
    {"idle", [&](long count) {
      while (count--) {
        tick<<<20, 64, 0, stream>>>();
        CHECK(hipStreamSynchronize(stream));
        usleep(100);
      }
    }},
    {"threads", [&](long count) {
      std::vector<std::thread> threads;
      for (int i = 0; i < 4; i++) threads.emplace_back(ticks_on_own_stream, count);
      for (auto& thread : threads) thread.join();
    }},
    {"waiting_threads", [&](long count) {
      std::vector<std::thread> threads;
      for (int i = 0; i < 6; i++) threads.emplace_back([count] {
        const hipStream_t own = new_stream();
        for (long done = 0; done < count; done++) {
          slow<<<100, 1, 0, own>>>();
          CHECK(hipStreamSynchronize(own));
        }
      });
      for (auto& thread : threads) thread.join();
    }},
    {"streams", [&](long count) { while (count--) ticks_on_own_stream(3); }},
    {"device", [&](long ordinal) { CHECK(hipSetDevice(ordinal)); stream = new_stream(); }},
    {"module", [&](long count) {
      static const hipFunction_t function = function_of(load_module(), "from_module");
      while (count--) CHECK(hipModuleLaunchKernel(function, 7, 1, 1, 64, 1, 1, 0, stream, nullptr, nullptr));
    }},
    {"null", [&](long) { stream = nullptr; }},
    {"reset", [&](long) { CHECK(hipDeviceReset()); stream = new_stream(); }},
    {"start", [&](long) { printf("start %d\n", hipProfilerStart()); (void)hipGetLastError(); }},
    {"stop", [&](long) { printf("stop %d\n", hipProfilerStop()); (void)hipGetLastError(); }},
    {"pid", [&](long) { printf("%d\n", getpid()); }},
    {"sleep", [&](long ms) { usleep(ms * 1000); }},
    {"fork", [&](long) { fork_and_wait(); }},
    {"ignore", [&](long number) { signal(number, SIG_IGN); }},
    {"handle", [&](long number) { signal(number, [](int) { _exit(42); }); }},
    {"raise", [&](long number) { raise(number); }},
    {"segfault", [&](long) { *static_cast<volatile int*>(nullptr) = 0; }},
    {"abort", [&](long) { abort(); }},
    {"exit", [&](long status) { exit(status); }},
    {"_exit", [&](long status) { _exit(status); }},
  });
}
