// AMD's HIP runtime, behind the platform seam.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../timing/timers.h"
#include "platforms.h"

#define NO_SYSTEM_FENCE 0x20000000
#define ATTRIBUTE_WAVE_SIZE 87
#define HOST_TO_HOST 0
#define FIRST_SIGNALS 40
#define MAX_SIGNALS 4096

typedef struct {
  int (*get_device)(int *);
  int (*set_device)(int);
  int (*stream_device)(void *);
  int (*properties)(void *, int ordinal), (*properties_r0600)(void *, int ordinal);
  const char *(*function_name)(void *);
  int (*pointer_attributes)(void *, const void *);
  const char *(*error_name)(int);
  int (*allocate_pinned)(void **, size_t bytes, unsigned flags);
  int (*copy)(void *to, const void *from, size_t bytes, int kind, void *stream);
} Hip;

static Hip *hip_of(Runtime *runtime) { return runtime->own; }

static void import(Runtime *runtime, Finder *find) {
  Hip *hip = runtime->own = malloc(sizeof *hip);
  *hip = (Hip){find("hipGetDevice"), find("hipSetDevice"), find("hipGetStreamDeviceId"),
               find("hipGetDeviceProperties"), find("hipGetDevicePropertiesR0600"), find("hipKernelNameRef"),
               find("hipPointerGetAttributes"), find("hipGetErrorName"), find("hipHostMalloc"),
               find("hipMemcpyAsync")};
  runtime->get_version = find("hipRuntimeGetVersion");
  runtime->query_stream = find("hipStreamQuery");
  runtime->synchronize_stream = find("hipStreamSynchronize");
  runtime->launch_host_function = find("hipLaunchHostFunc");
  runtime->peek_error = find("hipPeekAtLastError");
  runtime->take_error = find("hipGetLastError");
  runtime->name_of_host_pointer = find("hipKernelNameRefByPtr");
  runtime->stream_flags = find("hipStreamGetFlags");
  runtime->is_capturing = find("hipStreamIsCapturing");
  runtime->capture_info = find("hipStreamGetCaptureInfo");
  runtime->exchange_capture_mode = find("hipThreadExchangeStreamCaptureMode");
  runtime->device_attribute = find("hipDeviceGetAttribute");
  runtime->function_attribute = find("hipFuncGetAttribute");
  runtime->bus_id = find("hipDeviceGetPCIBusId");
  runtime->uuid = find("hipDeviceGetUuid");
  runtime->ext_launch = find("hipExtLaunchKernel");
  runtime->ext_module_launch = find("hipExtModuleLaunchKernel");
  runtime->create_event = find("hipEventCreateWithFlags");
  runtime->destroy_event = find("hipEventDestroy");
  runtime->record_event = find("hipEventRecord");
  runtime->create_stream = find("hipStreamCreateWithPriority");
  runtime->destroy_stream = find("hipStreamDestroy");
  if (runtime->create_event && runtime->destroy_event && runtime->record_event && runtime->create_stream &&
      runtime->destroy_stream && hip->set_device)
    runtime->elapsed_ms = find("hipEventElapsedTime");
  if (!runtime->ext_module_launch)
    runtime->ext_module_launch =
      find("_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j");
}

static bool is_switched_on(const char *variable) { return atoi(getenv(variable) ?: "0") != 0; }

static void start(Runtime *runtime) {
  int version = 0;
  if (runtime->get_version) runtime->get_version(&version);
  runtime->version = version;
  if (version)
    snprintf(runtime->title, sizeof runtime->title, "HIP %d.%d.%d", version / HIP_VERSION(1, 0),
             version / HIP_VERSION(0, 1) % 100, version % HIP_VERSION(0, 1));
  else
    strcpy(runtime->title, "HIP");
  runtime->host_memory_type = version >= HIP_VERSION(6, 0) ? 1 : 0;
  runtime->array_memory_type = version >= HIP_VERSION(6, 0) ? 10 : 2;
  runtime->event_flags = version >= HIP_VERSION(5, 6) ? NO_SYSTEM_FENCE : 0;
  // Before 6, a bound event holds the host to the GPU's pace. The results check that the runtime does as its version
  // promises.
  runtime->binds = version >= HIP_VERSION(6, 0);
  runtime->bound_needs_report = version >= HIP_VERSION(7, 0);
  runtime->has_activity = version >= HIP_VERSION(5, 3) && runtime->query_stream && runtime->is_capturing &&
                          runtime->synchronize_stream && runtime->launch_host_function && runtime->exchange_capture_mode;
  runtime->has_sticky_errors = version >= HIP_VERSION(6, 4) && runtime->peek_error;
  runtime->launches_block = is_switched_on("HIP_LAUNCH_BLOCKING") || is_switched_on("AMD_SERIALIZE_KERNEL");
}

static uintptr_t context_of(Runtime *runtime, void *stream) {
  Hip *hip = hip_of(runtime);
  int ordinal = -1;
  if (stream && hip->stream_device) ordinal = hip->stream_device(stream);
  else if (hip->get_device && hip->get_device(&ordinal)) ordinal = -1;
  return ordinal < 0 ? 0 : (uintptr_t)ordinal + 1;
}

static uintptr_t switch_context(Runtime *runtime, uintptr_t context) {
  uintptr_t before = context_of(runtime, NULL);
  if (context && context != before) hip_of(runtime)->set_device((int)context - 1);
  return before;
}

static int ordinal_of(Runtime *runtime, uintptr_t context) {
  (void)runtime;
  return (int)context - 1;
}

static void describe_device(Runtime *runtime, int ordinal, DeviceInfo *info) {
  Hip *hip = hip_of(runtime);
  uint8_t digits[16] = {0};  // hexadecimal, as rocm-smi shows them
  if (runtime->bus_id) runtime->bus_id(info->bus_id, sizeof info->bus_id - 1, ordinal);
  if (runtime->uuid && !runtime->uuid(digits, ordinal) && *digits) snprintf(info->uuid, sizeof info->uuid, "GPU-%.16s", digits);
  // hipDeviceProp_t in its two layouts, with room to spare for later ones.
  _Alignas(8) char properties[4096] = {0};
  bool is_new = hip->properties_r0600;
  if (!(is_new || hip->properties) || (is_new ? hip->properties_r0600 : hip->properties)(properties, ordinal))
    return;
  const char *architecture = properties + (is_new ? 1160 : 396);
  snprintf(info->name, sizeof info->name, "%.255s", properties);
  snprintf(info->architecture, sizeof info->architecture, "%.*s", (int)strcspn(architecture, ":"), architecture);
  memcpy(&info->compute_units, properties + (is_new ? 388 : 336), sizeof info->compute_units);
  if (runtime->device_attribute) runtime->device_attribute(&info->wave_size, ATTRIBUTE_WAVE_SIZE, ordinal);
}

static void describe_function(Runtime *runtime, Device *device, void *function, KernelInfo *info) {
  if (hip_of(runtime)->function_name) info->name = hip_of(runtime)->function_name(function);
  if (!device || !runtime->function_attribute) return;
  runtime->function_attribute(&info->registers, ATTRIBUTE_REGISTERS, function);
  runtime->function_attribute(&info->lds_bytes, ATTRIBUTE_LDS_BYTES, function);
  runtime->function_attribute(&info->scratch_bytes, ATTRIBUTE_SCRATCH_BYTES, function);
}

// A stream has a circle of signals, which starts at 32 and grows by at most one a marker. Each keeps its last marker's
// timestamp, and HIP 5.2 leaks those with the stream. A copy between pinned bytes runs on the host and frees the
// current signal's timestamp, so a marker and such a copy in turn clear the circle.
static void release_markers(const Call *call, Device *device, void *stream, uint32_t marker_count) {
  static _Atomic(char *) pinned;
  Runtime *runtime = call->runtime;
  Hip *hip = hip_of(runtime);
  void *bytes = pinned;
  if (runtime->version >= HIP_VERSION(5, 3) || (!bytes && hip->allocate_pinned(&bytes, 2, 0))) return;
  pinned = bytes;
  Timer *timer = timer_take(call, device, false);
  if (!timer) return;
  timer->was_on_stream = true;
  for (int64_t left = earlier(FIRST_SIGNALS + (int64_t)marker_count, MAX_SIGNALS); left--;)
    if (runtime->record_event(timer->end, stream) || hip->copy(bytes, (char *)bytes + 1, 1, HOST_TO_HOST, stream)) break;
  timer_return(timer);
}

static Memory memory_at(Runtime *runtime, const void *pointer, int *ordinal) {
  Hip *hip = hip_of(runtime);
  int attributes[32] = {0};
  if (!hip->pointer_attributes || !pointer) return MEMORY_UNKNOWN;
  if (hip->pointer_attributes(attributes, pointer)) {
    if (runtime->take_error) runtime->take_error();
    return MEMORY_PAGEABLE;
  }
  *ordinal = attributes[1];
  int type = attributes[0] + (runtime->version < HIP_VERSION(6, 0));  // as from 6: unregistered, host, device
  return type == 0 ? MEMORY_PAGEABLE : type == 1 ? MEMORY_PINNED : MEMORY_DEVICE;
}

static const char *error_name(Runtime *runtime, int error) {
  return hip_of(runtime)->error_name ? hip_of(runtime)->error_name(error) : NULL;
}

const Platform hip_platform = {
  .name = "hip", .entries = hip_entries, .patterns = hip_patterns,
  .per_thread_suffixes = {"_spt"}, .has_call_sites = true,
  .shares_queues = true,
  .after_submit_ns = 300,  // measured on the real runtimes, against the virtual GPU's doorbell
  .import = import, .start = start, .context_of = context_of, .switch_context = switch_context,
  .ordinal_of = ordinal_of, .describe_device = describe_device, .describe_function = describe_function,
  .memory_at = memory_at, .error_name = error_name, .release_markers = release_markers,
};
