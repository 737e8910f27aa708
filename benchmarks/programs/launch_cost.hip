// Prints the CPU time that a launch costs its own thread, in ns. benchmarks/recording.py runs it.
//   launch_cost STREAMS THREADS DEVICES KERNELS WAIT_EVERY, then a line on stdin for each measurement:
//   "plain N" for N launches; "pair N" for each between two hipEventRecord calls; "bound N" for each with a stop event;
//   "reported N" for each with a stop event and an activity record; "question N" for N calls of hipGetDevice in place of launches.
#include <dlfcn.h>
#include <hip/hip_ext.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "../../samples/sample.h"

__global__ void work(int* out) { *out = 1; }

static double thread_ns() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

// Short bursts never fill a queue, where a launch would spin and count the GPU's time as its own.
constexpr int BURST = 500;

struct Lane {
  std::vector<hipStream_t> streams;
  std::vector<hipEvent_t> events;
  std::vector<hipFunction_t> functions;
  std::vector<double> bursts_ns;
  int device, wait_every;
  size_t turn = 0;

  void launch(hipStream_t stream, hipEvent_t stop) {
    int* out = nullptr;
    void* arguments[] = {&out};
    if (stop) CHECK(hipExtLaunchKernel(reinterpret_cast<void*>(work), 1, 64, arguments, 0, stream, nullptr, stop, 0));
    else if (functions.empty()) work<<<1, 64, 0, stream>>>(out);
    else CHECK(hipModuleLaunchKernel(functions[turn % functions.size()], 1, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr));
  }

  void measure(const std::string& mode, long launches) {
    const bool pair = mode == "pair", bound = mode == "bound" || mode == "reported", question = mode == "question";
    CHECK(hipSetDevice(device));
    bursts_ns.clear();
    for (long done = 0; done < launches; done += BURST) {
      double waited_ns = 0, began_ns = thread_ns();
      for (int i = 0; i < BURST; i++, turn++) {
        const hipStream_t stream = streams[turn % streams.size()];
        if (question) {
          CHECK(hipGetDevice(&device));
          continue;
        }
        if (pair) CHECK(hipEventRecord(events[2 * i], stream));
        launch(stream, bound ? events[i] : nullptr);
        if (pair) CHECK(hipEventRecord(events[2 * i + 1], stream));
        if (!wait_every) continue;
        waited_ns -= thread_ns();
        CHECK(hipStreamSynchronize(stream));
        waited_ns += thread_ns();
      }
      bursts_ns.push_back((thread_ns() - began_ns - waited_ns) / BURST);
      for (hipStream_t stream : streams) CHECK(hipStreamSynchronize(stream));
    }
  }
};

// A real GPU never shares the launching thread's cache. Left to the scheduler the virtual one sometimes does, which
// changes a launch's cost threefold from one process to the next.
static void keep_other_threads_off_this_core() {
  static cpu_set_t own, others;
  if (!CPU_COUNT(&own)) {
    sched_getaffinity(0, sizeof others, &others);
    int first = 0;
    while (!CPU_ISSET(first, &others)) first++;
    CPU_SET(first, &own);
    if (CPU_COUNT(&others) > 1) CPU_CLR(first, &others);
  }
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t tid = std::stoi(task.path().filename());
    sched_setaffinity(tid, sizeof own, tid == getpid() ? &own : &others);
  }
}

static void ask_for_activity_records() {
  constexpr int GPU_ACTIVITY = 2;
  using Callback = int(int domain, uint32_t operation, void* record);
  Callback* const agree = [](int domain, uint32_t, void*) { return domain == GPU_ACTIVITY ? 0 : -1; };
  reinterpret_cast<void (*)(Callback*)>(dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback"))(agree);
}

int main(int, char** argv) {
  const int streams = atoi(argv[1]), devices = atoi(argv[3]), kernels = atoi(argv[4]);
  std::vector<Lane> lanes(atoi(argv[2]));
  for (size_t index = 0; index < lanes.size(); index++) {
    Lane& lane = lanes[index];
    lane.wait_every = atoi(argv[5]);
    CHECK(hipSetDevice(lane.device = index % devices));
    for (int i = 0; i < streams; i++) lane.streams.push_back(new_stream());
    for (int i = 0; i < 2 * BURST; i++) lane.events.push_back(new_event());
    if (kernels == 1) continue;
    const hipModule_t module = load_module("many.hsaco");
    for (int i = 0; i < kernels; i++) lane.functions.push_back(function_of(module, ("kernel_" + std::to_string(i)).c_str()));
  }
  printf("%d\n", getpid());
  fflush(stdout);
  std::string mode;
  for (long launches; std::cin >> mode >> launches; fflush(stdout)) {
    if (mode == "reported") ask_for_activity_records();
    if (lanes.size() == 1) keep_other_threads_off_this_core();
    std::vector<std::thread> threads;
    for (size_t index = 1; index < lanes.size(); index++)
      threads.emplace_back(&Lane::measure, &lanes[index], mode, launches / lanes.size());
    lanes[0].measure(mode, launches / lanes.size());
    for (auto& thread : threads) thread.join();
    std::vector<double> all;
    for (const Lane& lane : lanes) all.insert(all.end(), lane.bursts_ns.begin(), lane.bursts_ns.end());
    std::sort(all.begin(), all.end());
    printf("%.1f\n", all[all.size() / 2]);
  }
}
