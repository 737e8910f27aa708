// Stands in for libcuda where there is no GPU. A kernel lasts 1 us a block, and markers and the gap before a kernel
// cost what they were measured to on an H200. Only the thread that launches changes a stream.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LATENCY_NS = 3000, MARKER_NS = 1300, GAP_NS = 1820, INVALID_VALUE = 1, DEINITIALIZED = 4,
       INVALID_HANDLE = 400, NOT_READY = 600 };
typedef struct { int64_t free_ns; unsigned flags; int is_capturing, nodes; } Stream;
typedef struct { _Atomic int64_t ns; } Event;
typedef struct { const char *name; int is_kernel; } Function;
typedef struct { unsigned grid[3], block[3], shared; Stream *stream; } Config;

static Stream legacy, per_thread;
static _Thread_local void *context;
static char device_memory[1 << 20], pinned_memory[1 << 20];

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static Stream *find(Stream *stream, Stream *zero) {
  return !stream ? zero : stream == (Stream *)1 ? &legacy : stream == (Stream *)2 ? &per_thread : stream;
}

static int submit(Stream *stream, int64_t duration_ns) {
  int64_t arrival_ns = now_ns() + LATENCY_NS;
  if (stream->is_capturing) stream->nodes++;
  else stream->free_ns = (stream->free_ns > arrival_ns ? stream->free_ns : arrival_ns) + duration_ns;
  return 0;
}

static int launch(unsigned blocks, Stream *stream) { return blocks ? submit(stream, GAP_NS + blocks * 1000LL) : INVALID_VALUE; }

static int wait_for(Stream *stream) {
  while (now_ns() < stream->free_ns) continue;
  return 0;
}

#define LAUNCH(name, zero) \
  int name(Function *f, unsigned x, unsigned y, unsigned z, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
           Stream *stream) { return launch(x * y * z, find(stream, zero)); }
LAUNCH(cuLaunchKernel, &legacy)
LAUNCH(cuLaunchKernel_ptsz, &per_thread)
LAUNCH(cuLaunchCooperativeKernel, &legacy)
int cuLaunchKernelEx(Config *config) { return launch(config->grid[0], find(config->stream, &legacy)); }
int cuGraphLaunch(void *graph, Stream *stream) { return launch(300, find(stream, &legacy)); }

int cuInit(void) {
  const char *injected = getenv("CUDA_INJECTION64_PATH");
  if (injected) ((int (*)(void))dlsym(dlopen(injected, RTLD_NOW), "InitializeInjection"))();
  context = &legacy;
  return 0;
}
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuCtxGetCurrent(void **out) { return *out = context, 0; }
int cuCtxSetCurrent(void *next) { return context = next, 0; }
int cuCtxGetDevice(int *ordinal) { return *ordinal = 0; }
int cuCtxSynchronize(void) { return wait_for(&legacy) || wait_for(&per_thread); }
int cuDevicePrimaryCtxReset_v2(void) { return 0; }
int cuDevicePrimaryCtxRelease_v2(void) { return 0; }
int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *is_active) { return *is_active = 1, 0; }
int cuDeviceGetName(char *name, int bytes) { return snprintf(name, (size_t)bytes, "Stand-in (modelled times)"), 0; }
int cuDeviceGetAttribute(int *out, int what) { return *out = what == 75 ? 9 : what == 16 ? 132 : what == 10 ? 32 : 0, 0; }
int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR_INVALID_VALUE", 0; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }

int cuFuncGetName(const char **name, Function *f) { return f->is_kernel ? INVALID_HANDLE : (*name = f->name, 0); }
int cuKernelGetName(const char **name, Function *f) { return f->is_kernel ? (*name = f->name, 0) : INVALID_HANDLE; }
int cuFuncGetAttribute(int *out, int what) { return *out = what == 4 ? 40 : what == 1 ? 2048 : 0, 0; }
int cuKernelGetAttribute(int *out, int what) { return *out = what == 4 ? 64 : 0, 0; }

int cuStreamCreateWithPriority(Stream **out, unsigned flags) { return (*out = calloc(1, sizeof **out))->flags = flags, 0; }
int cuStreamDestroy_v2(Stream *stream) { return free(stream), 0; }
int cuStreamGetCtx(Stream *stream, void **out) { return *out = &legacy, 0; }
int cuStreamGetFlags(Stream *stream, unsigned *flags) { return *flags = stream->flags, 0; }
int cuStreamSynchronize(Stream *stream) { return wait_for(find(stream, &legacy)); }
int cuStreamBeginCapture_v2(Stream *stream) { return stream->is_capturing = 1, 0; }
// A graph's handle is the number of its nodes.
int cuStreamEndCapture(Stream *stream, long *graph) { return *graph = stream->nodes, stream->is_capturing = 0; }
int cuStreamGetCaptureInfo(Stream *stream, int *status, uint64_t *id) { return *status = stream->is_capturing, *id = 0; }
int cuGraphInstantiateWithFlags(void **out) { return *out = malloc(1), 0; }
int cuGraphDestroy(void) { return 0; }
int cuStreamIsCapturing(Stream *stream, int *status) { return *status = find(stream, &legacy)->is_capturing, 0; }

int cuEventCreate(Event **out) { return *out = calloc(1, sizeof **out), 0; }
int cuEventDestroy_v2(Event *event) { return free(event), 0; }
int cuEventRecord(Event *event, Stream *stream) {
  stream = find(stream, &legacy);
  submit(stream, MARKER_NS);
  event->ns = stream->free_ns;
  return 0;
}
int cuEventElapsedTime(float *ms, Event *from, Event *to) {
  if (!from->ns || !to->ns) return INVALID_HANDLE;
  if (from->ns > now_ns() || to->ns > now_ns()) return NOT_READY;
  return *ms = (float)((double)(to->ns - from->ns) / 1e6), 0;
}

int cuMemAlloc_v2(void **out) { return *out = device_memory, 0; }
int cuMemHostAlloc(void **out) { return *out = pinned_memory, 0; }
int cuArray3DCreate_v2(void **out) { return *out = device_memory + 1, 0; }
int cuMipmappedArrayCreate(void **out) { return *out = device_memory + 2, 0; }
int cuArrayDestroy(void) { return 0; }
int cuMemFree_v2(void) { return 0; }
int cuPointerGetAttributes(unsigned count, int *what, unsigned **out, void *pointer) {
  return **out = pointer == device_memory ? 2 : pointer == pinned_memory, 0;
}
int cuMemcpyAsync(void *to, void *from, size_t bytes, Stream *stream) { return launch(50, find(stream, &legacy)); }
int cuMemcpyDtoH_v2(void) { return launch(50, &legacy) || wait_for(&legacy); }
int cuMemsetD32Async(void *to, unsigned value, size_t count, Stream *stream) { return launch(9, find(stream, &legacy)); }
int cuLibraryUnload(void) { return DEINITIALIZED; }

// Of a later driver, and so unknown to hiptrace.
int cuLaterWork(Stream *stream) { return submit(stream, 500000); }
int cuLaterFailure(void) { return INVALID_VALUE; }
double cuLaterSum(float a, long b, long c, long d, long e, long f, long g, double h, long i, long j, long k, long l, long m,
                  long n, long o, long p, long q, long r) {
  for (int64_t end_ns = now_ns() + 1000000; now_ns() < end_ns;) continue;
  return a + h + (double)(b + c + d + e + f + g + i + j + k + l + m + n + o + p + q + 1000 * r);
}
