// Stands in for HIP 7, on top of a renamed copy of 6.3.3. It changes what a tracer can feel:
// two more ways to launch, errors that stay until they are read, and the rules for events.
#include <dlfcn.h>

#include <atomic>
#include <cstddef>
#include <utility>

namespace {

constexpr int NOT_READY = 600, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, GLOBAL_CAPTURE = 0;

struct Dim3 {
  unsigned x, y, z;
};

template <class Bytes>
struct LaunchConfig {
  Dim3 grid, block;
  Bytes shared_bytes;
  void* stream;
};

thread_local int last_error;
thread_local bool is_capturing_globally;
std::atomic<int> global_captures;
std::atomic<bool> capture_is_invalid;

void* find(const char* name) {
  static void* const library = dlopen("libunderneath.so", RTLD_NOW | RTLD_DEEPBIND);
  return dlsym(library, name);
}

template <class Result = int, class... Arguments>
Result call(void* function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

int remember(int error) {
  if (error && error != NOT_READY) last_error = error;
  return error;
}

#define REAL(name) [] { static void* const function = find(#name); return function; }()

// An event that was recorded before all others, on device 0.
void* origin() {
  static void* const event = [] {
    void *stream, *created;
    call(REAL(hipStreamCreateWithFlags), &stream, 1);
    call(REAL(hipEventCreate), &created);
    call(REAL(hipEventRecord), created, stream);
    call(REAL(hipEventSynchronize), created);
    return created;
  }();
  return event;
}

}  // namespace

extern "C" {

int hipRuntimeGetVersion(int* version) {
  *version = 70'000'000;
  return 0;
}

int hipPeekAtLastError() { return last_error; }
int hipGetLastError() { return std::exchange(last_error, 0); }

int hipLaunchKernelExC(const LaunchConfig<size_t>* config, void* kernel, void** arguments) {
  const auto [grid, block, shared_bytes, stream] = *config;
  return remember(call(REAL(hipLaunchKernel), kernel, grid, block, arguments, shared_bytes, stream));
}

int hipDrvLaunchKernelEx(const LaunchConfig<unsigned>* config, void* function, void** arguments, void** extra) {
  const auto [grid, block, shared_bytes, stream] = *config;
  return remember(call(REAL(hipModuleLaunchKernel), function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                       shared_bytes, stream, arguments, extra));
}

int hipEventCreateWithFlags(void** event, unsigned flags) {
  origin();
  return remember(call(REAL(hipEventCreateWithFlags), event, flags));
}

int hipEventCreate(void** event) { return hipEventCreateWithFlags(event, 0); }

// Always from one end to the other, even for an event that is bound to a kernel.
int hipEventElapsedTime(float* ms, void* start, void* stop) {
  if (const int error = call(REAL(hipEventElapsedTime), ms, start, stop)) return remember(error);
  float start_ms, stop_ms;
  if (!call(REAL(hipEventElapsedTime), &start_ms, origin(), start) &&
      !call(REAL(hipEventElapsedTime), &stop_ms, origin(), stop))
    *ms = stop_ms - start_ms;
  return 0;
}

int hipStreamBeginCapture(void* stream, int mode) {
  origin();  // Making it during the capture would ruin that.
  const int error = remember(call(REAL(hipStreamBeginCapture), stream, mode));
  if (!error) global_captures += is_capturing_globally = mode == GLOBAL_CAPTURE;
  return error;
}

int hipStreamEndCapture(void* stream, void** graph) {
  global_captures -= std::exchange(is_capturing_globally, false);
  const int error = call(REAL(hipStreamEndCapture), stream, graph);
  return remember(capture_is_invalid.exchange(false) ? CAPTURE_INVALIDATED : error);
}

// A query from any thread ruins a global capture.
int hipEventQuery(void* event) {
  if (!global_captures) return remember(call(REAL(hipEventQuery), event));
  capture_is_invalid = true;
  return remember(CAPTURE_UNSUPPORTED);
}

// All other functions pass through. None takes more than 14 integers and pointers.
#define PARAMETERS \
  long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m, long n
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n
#define RETURNS_ERROR(name) int name(PARAMETERS) { return remember(call(REAL(name), ARGUMENTS)); }
#define RETURNS_OTHER(name) long name(PARAMETERS) { return call<long>(REAL(name), ARGUMENTS); }
#include "passed_through.h"
}
