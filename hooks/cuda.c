// NVIDIA's driver API, behind the platform seam. HIP on NVIDIA is inline wrappers, and every CUDA runtime, static or
// shared, ends up here.
#include <stdio.h>
#include <stdlib.h>

#include "devices.h"

enum { ATTRIBUTE_WARP_SIZE = 10, ATTRIBUTE_MULTIPROCESSORS = 16, ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };
enum { POINTER_MEMORY_TYPE = 2 };
enum { CUDA_MEMORY_HOST = 1 };

typedef struct {
  int (*get_context)(uintptr_t *);
  int (*set_context)(uintptr_t);
  int (*stream_context)(void *, uintptr_t *);
  int (*context_device)(int *);
  int (*device_name)(char *, int bytes, int ordinal);
  int (*function_name)(const char **, void *), (*kernel_name)(const char **, void *);
  int (*kernel_attribute)(int *, int attribute, void *kernel, int ordinal);
  int (*pointer_attributes)(unsigned count, const int *attributes, void **values, const void *);
  int (*error_name)(int, const char **);
  int (*primary_state)(int ordinal, unsigned *flags, int *is_active);
} Cuda;

static Cuda *cuda_of(Runtime *runtime) { return runtime->own; }

static void import(Runtime *runtime, Finder *find) {
  Cuda *cuda = runtime->own = malloc(sizeof *cuda);
  *cuda = (Cuda){find("cuCtxGetCurrent"), find("cuCtxSetCurrent"), find("cuStreamGetCtx"), find("cuCtxGetDevice"),
                 find("cuDeviceGetName"), find("cuFuncGetName"), find("cuKernelGetName"),
                 find("cuKernelGetAttribute"), find("cuPointerGetAttributes"), find("cuGetErrorName"),
                 find("cuDevicePrimaryCtxGetState")};
  runtime->get_version = find("cuDriverGetVersion");
  runtime->stream_flags = find("cuStreamGetFlags");
  runtime->is_capturing = find("cuStreamIsCapturing");
  runtime->exchange_capture_mode = find("cuThreadExchangeStreamCaptureMode");
  runtime->device_attribute = find("cuDeviceGetAttribute");
  runtime->function_attribute = find("cuFuncGetAttribute");
  runtime->create_event = find("cuEventCreate");
  runtime->destroy_event = find("cuEventDestroy_v2");
  runtime->record_event = find("cuEventRecord");
  runtime->elapsed_ms = find("cuEventElapsedTime");
  runtime->create_stream = find("cuStreamCreateWithPriority");
  runtime->destroy_stream = find("cuStreamDestroy_v2");
}

static void start(Runtime *runtime) {
  runtime->get_version(&runtime->version);
  snprintf(runtime->title, sizeof runtime->title, "CUDA %d.%d", runtime->version / 1000, runtime->version % 1000 / 10);
  runtime->launches_block = atoi(getenv("CUDA_LAUNCH_BLOCKING") ?: "0");
}

static uintptr_t context_of(Runtime *runtime, void *stream) {
  Cuda *cuda = cuda_of(runtime);
  uintptr_t context = 0;
  return (stream ? cuda->stream_context(stream, &context) : cuda->get_context(&context)) ? 0 : context;
}

static uintptr_t switch_context(Runtime *runtime, uintptr_t context) {
  uintptr_t before = context_of(runtime, NULL);
  if (context != before) cuda_of(runtime)->set_context(context);
  return before;
}

static void describe_device(Runtime *runtime, uintptr_t context, DeviceInfo *info) {
  uintptr_t before = switch_context(runtime, context);
  cuda_of(runtime)->context_device(&info->ordinal);
  switch_context(runtime, before);
  cuda_of(runtime)->device_name(info->name, sizeof info->name, info->ordinal);
  int major = 0, minor = 0;
  runtime->device_attribute(&major, ATTRIBUTE_MAJOR, info->ordinal);
  runtime->device_attribute(&minor, ATTRIBUTE_MINOR, info->ordinal);
  runtime->device_attribute(&info->compute_units, ATTRIBUTE_MULTIPROCESSORS, info->ordinal);
  runtime->device_attribute(&info->wave_size, ATTRIBUTE_WARP_SIZE, info->ordinal);
  snprintf(info->architecture, sizeof info->architecture, "sm_%d%d", major, minor);
}

// A launch takes a CUfunction or a CUkernel, and each has its own calls.
static void describe_function(Runtime *runtime, Device *device, void *function, KernelInfo *info) {
  Cuda *cuda = cuda_of(runtime);
  bool is_kernel = cuda->function_name && cuda->function_name(&info->name, function);
  if (is_kernel && (!cuda->kernel_name || cuda->kernel_name(&info->name, function))) info->name = NULL;
  int *values[] = {&info->registers, &info->lds_bytes, &info->scratch_bytes};
  const int attributes[] = {ATTRIBUTE_REGISTERS, ATTRIBUTE_LDS_BYTES, ATTRIBUTE_SCRATCH_BYTES};
  for (int index = 0; index < 3 && device && info->name; index++) {
    if (is_kernel) cuda->kernel_attribute(values[index], attributes[index], function, device->info.ordinal);
    else runtime->function_attribute(values[index], attributes[index], function);
  }
}

static bool has_primary_context(Runtime *runtime, int ordinal) {
  int is_active = 0;
  return !cuda_of(runtime)->primary_state(ordinal, &(unsigned){0}, &is_active) && is_active;
}

static Memory memory_at(Runtime *runtime, const void *pointer) {
  unsigned type = 0;
  if (cuda_of(runtime)->pointer_attributes(1, (int[]){POINTER_MEMORY_TYPE}, (void *[]){&type}, pointer))
    return MEMORY_UNKNOWN;
  return !type ? MEMORY_PAGEABLE : type == CUDA_MEMORY_HOST ? MEMORY_PINNED : MEMORY_DEVICE;
}

static const char *error_name(Runtime *runtime, int error) {
  const char *name = NULL;
  cuda_of(runtime)->error_name(error, &name);
  return name;
}

const Platform cuda_platform = {
  .name = "cuda", .entries = cuda_entries, .per_thread_suffixes = {"_ptsz", "_ptds"},
  .busy_gap_percent = 140, .busy_fill_gap_percent = 35, .idle_gap_percent = 115,  // fitted against CUPTI on Hopper: docs/timing.md
  .import = import, .start = start, .context_of = context_of, .switch_context = switch_context,
  .describe_device = describe_device, .describe_function = describe_function, .memory_at = memory_at,
  .error_name = error_name, .has_primary_context = has_primary_context,
};
