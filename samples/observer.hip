// Prints all that a program can see of the runtime's state. Traced or not, it must print the same.
#include <hip/hip_ext.h>
#include <signal.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "sample.h"

#define SHOW(value) printf("%s: %ld\n", #value, static_cast<long>(value))

extern "C" __global__ void executed() {}
extern "C" __global__ void captured() {}
extern "C" __global__ void refused() {}

static void* no_arguments[] = {nullptr};
static hipStream_t stream;

static hipError_t launch(void (*kernel)(), unsigned threads, hipStream_t on = stream) {
  return hipLaunchKernel(reinterpret_cast<void*>(kernel), 20, threads, no_arguments, 0, on);
}

static void errors(long) {
  SHOW(launch(refused, 4096));
  SHOW(hipPeekAtLastError());
  SHOW(hipGetLastError());
  SHOW(hipGetLastError());
  SHOW(launch(refused, 0));
  SHOW(launch(executed, 64));
  SHOW(hipGetLastError());
  int version;
  CHECK(hipRuntimeGetVersion(&version));
  // HIP 7 crashes on what is no kernel.
  if (version < 70'000'000) SHOW(hipLaunchKernel(&stream, 1, 1, no_arguments, 0, stream));
  SHOW(hipGetLastError());
  SHOW(hipLaunchKernel(nullptr, 1, 1, no_arguments, 0, stream));
  SHOW(hipGetLastError());
  SHOW(hipModuleLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, stream, no_arguments, nullptr));
  SHOW(hipGetLastError());
  SHOW(hipLaunchKernel(reinterpret_cast<void*>(refused), 1, 1, no_arguments, 1 << 20, stream));
  SHOW(hipGetLastError());
  SHOW(hipLaunchKernel(reinterpret_cast<void*>(refused), 0, 1, no_arguments, 0, stream));
  SHOW(hipGetLastError());
  SHOW(hipExtLaunchMultiKernelMultiDevice(nullptr, 1, 0));
  SHOW(hipGetLastError());
  SHOW(hipMemcpyAsync(nullptr, nullptr, 8, hipMemcpyHostToDevice, stream));
  SHOW(hipGetLastError());
  SHOW(hipMemcpy3D(nullptr));
  SHOW(hipGetLastError());
  SHOW(hipMalloc(nullptr, 8));
  SHOW(hipGetLastError());
  SHOW(hipGraphLaunch(nullptr, stream));
  SHOW(hipGetLastError());
  SHOW(hipSetDevice(99));
  SHOW(launch(executed, 64));
  SHOW(hipGetLastError());
  SHOW(hipStreamSynchronize(stream));
}

static void own_events(long) {
  const hipEvent_t start = new_event(), stop = new_event();
  float ms = 0;
  SHOW(hipExtLaunchKernel(reinterpret_cast<void*>(executed), 100'000, 1, no_arguments, 0, stream, start, stop, 0));
  SHOW(hipEventSynchronize(stop));
  SHOW(hipEventElapsedTime(&ms, start, stop));
  SHOW(ms >= 100 && ms < 200);
  SHOW(hipEventRecord(start, stream));
  executed<<<300'000, 1, 0, stream>>>();
  SHOW(hipEventRecord(stop, stream));
  SHOW(hipEventQuery(stop));
  SHOW(hipStreamQuery(stream));
  SHOW(hipEventSynchronize(stop));
  SHOW(hipEventElapsedTime(&ms, start, stop));
  SHOW(ms >= 300 && ms < 400);
  SHOW(hipStreamQuery(stream));
}

static void thread_state(long) {
  int device;
  SHOW(hipSetDevice(1));
  SHOW(launch(executed, 64));  // on a stream of device 0
  SHOW(launch(executed, 64, nullptr));
  SHOW(hipDeviceSynchronize());
  SHOW(hipGetDevice(&device));
  SHOW(device);
  SHOW(hipSetDevice(0));
  SHOW(hipStreamSynchronize(stream));
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  SHOW(sigisemptyset(&blocked));
}

static void end_capture(long) {
  hipStreamCaptureStatus status;
  SHOW(hipStreamIsCapturing(stream, &status));
  SHOW(status);
  hipGraph_t graph;
  SHOW(hipStreamEndCapture(stream, &graph));
  size_t count = 0;
  SHOW(hipGraphGetEdges(graph, nullptr, nullptr, &count));
  SHOW(count);
  SHOW(hipGraphGetNodes(graph, nullptr, &count));
  std::vector<hipGraphNode_t> nodes(count);
  SHOW(hipGraphGetNodes(graph, nodes.data(), &count));
  for (const hipGraphNode_t node : nodes) {
    hipGraphNodeType type;
    CHECK(hipGraphNodeGetType(node, &type));
    SHOW(type);
  }
}

int main(int argc, char** argv) {
  stream = new_stream(hipStreamDefault);
  const hipStream_t other = new_stream();
  char* buffer;
  CHECK(hipMalloc(&buffer, 1024));
  return run_steps(argc, argv, {
    {"errors", errors},
    {"events", own_events},
    {"state", thread_state},
    {"busy", [](long ms) { executed<<<ms * 1000, 1, 0, stream>>>(); }},
    {"begin", [](long mode) { SHOW(hipStreamBeginCapture(stream, static_cast<hipStreamCaptureMode>(mode))); }},
    {"add", [&](long) {
      SHOW(launch(captured, 64));
      SHOW(hipMemsetAsync(buffer, 0, 512, stream));
      SHOW(hipMemcpyAsync(buffer + 512, buffer, 512, hipMemcpyDeviceToDevice, stream));
      SHOW(launch(captured, 64));
    }},
    {"beside", [&](long) { SHOW(launch(executed, 64, other)); }},
    {"thread", [&](long) { std::thread([&] { SHOW(launch(executed, 64, other)); }).join(); }},
    {"end", end_capture},
    {"sleep", [](long ms) { usleep(ms * 1000); }},
    {"sync", [](long) { SHOW(hipDeviceSynchronize()); }},
  });
}
