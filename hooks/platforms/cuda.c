// NVIDIA's driver API, behind the platform seam. HIP on NVIDIA is inline wrappers, and every CUDA runtime, static or
// shared, ends up here.
#include <stdio.h>
#include <stdlib.h>

#include "../timing/devices.h"
#include "platforms.h"

enum { ATTRIBUTE_WARP_SIZE = 10, ATTRIBUTE_MULTIPROCESSORS = 16, ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };
enum { POINTER_MEMORY_TYPE = 2, POINTER_ORDINAL = 9 };
enum { CUDA_MEMORY_HOST = 1, CUDA_MEMORY_ARRAY = 3 };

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
  runtime->capture_info = find("cuStreamGetCaptureInfo");
  runtime->exchange_capture_mode = find("cuThreadExchangeStreamCaptureMode");
  runtime->device_attribute = find("cuDeviceGetAttribute");
  runtime->function_attribute = find("cuFuncGetAttribute");
  runtime->bus_id = find("cuDeviceGetPCIBusId");
  runtime->uuid = find("cuDeviceGetUuid_v2");  // which tells the parts of a partitioned GPU apart
  runtime->host_memory_type = CUDA_MEMORY_HOST;
  runtime->array_memory_type = CUDA_MEMORY_ARRAY;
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

static int ordinal_of(Runtime *runtime, uintptr_t context) {
  int ordinal = 0;
  uintptr_t before = switch_context(runtime, context);
  cuda_of(runtime)->context_device(&ordinal);
  switch_context(runtime, before);
  return ordinal;
}

// As nvidia-smi shows it.
static void write_uuid(const uint8_t bytes[16], char *text) {
  text += sprintf(text, "GPU");
  for (int index = 0; index < 16; index++)
    text += sprintf(text, "%s%02x", !index || (index >= 4 && index <= 10 && index % 2 == 0) ? "-" : "", bytes[index]);
}

static void describe_device(Runtime *runtime, int ordinal, DeviceInfo *info) {
  uint8_t uuid[16];
  if (runtime->bus_id) runtime->bus_id(info->bus_id, sizeof info->bus_id - 1, ordinal);
  if (runtime->uuid && !runtime->uuid(uuid, ordinal)) write_uuid(uuid, info->uuid);
  cuda_of(runtime)->device_name(info->name, sizeof info->name, ordinal);
  int major = 0, minor = 0;
  runtime->device_attribute(&major, ATTRIBUTE_MAJOR, ordinal);
  runtime->device_attribute(&minor, ATTRIBUTE_MINOR, ordinal);
  runtime->device_attribute(&info->compute_units, ATTRIBUTE_MULTIPROCESSORS, ordinal);
  runtime->device_attribute(&info->wave_size, ATTRIBUTE_WARP_SIZE, ordinal);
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

static Memory memory_at(Runtime *runtime, const void *pointer, int *ordinal) {
  unsigned type = 0;
  if (cuda_of(runtime)->pointer_attributes(2, (int[]){POINTER_MEMORY_TYPE, POINTER_ORDINAL}, (void *[]){&type, ordinal}, pointer))
    return MEMORY_UNKNOWN;
  return !type ? MEMORY_PAGEABLE : type == CUDA_MEMORY_HOST ? MEMORY_PINNED : MEMORY_DEVICE;
}

static const char *error_name(Runtime *runtime, int error) {
  const char *name = NULL;
  cuda_of(runtime)->error_name(error, &name);
  return name;
}

const Platform cuda_platform = {
  .name = "cuda", .entries = cuda_entries, .patterns = cuda_patterns,
  .per_thread_suffixes = {"_ptsz", "_ptds"}, .has_legacy_handle = true, .submits_last = true,
  .busy_gap_percent = 140, .busy_fill_gap_percent = 35, .idle_gap_percent = 115,  // fitted against CUPTI on Hopper: docs/timing.md
  .import = import, .start = start, .context_of = context_of, .switch_context = switch_context,
  .ordinal_of = ordinal_of, .describe_device = describe_device, .describe_function = describe_function,
  .memory_at = memory_at, .error_name = error_name, .has_primary_context = has_primary_context,
};
