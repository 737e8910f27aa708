// Memory that comes and goes. The recorder pairs these calls by their addresses and handles.
#include "../timing/streams.h"
#include "handlers.h"

enum { LOCATION_DEVICE = 1, LOCATION_HOST_NUMA_CURRENT = 4 };
enum { ARRAY_LAYERED = 1, ARRAY_CUBEMAP = 4 };

typedef struct { int type, id; } Location;
typedef struct { uint64_t width, height, depth; } Extent;
// HIP_ARRAY_DESCRIPTOR and HIP_ARRAY3D_DESCRIPTOR, and CUDA's of the same names.
typedef struct { uint64_t width, height; uint32_t format, channels; } ArrayDescriptor;
typedef struct { Extent extent; uint32_t format, channels, flags; } Array3DDescriptor;

static void place_on_ordinal(const Call *call, Event *event, int ordinal) {
  Device *device = device_at_ordinal(call, ordinal);
  event->device = device ? device->id : 0;
}

void describe_pitched(const Call *call, Event *event) {
  event->bytes = *(const uint64_t *)pointer_at(call, 2) * call->argument[4];
}

// A struct of three words goes on the stack, whichever place it has among the arguments.
static Extent extent_by_value(const Call *call) { return (Extent){call->argument[7], call->argument[8], call->argument[9]}; }

void describe_pitched_3d(const Call *call, Event *event) {
  const struct { void *address; uint64_t pitch; } *pitched = pointer_at(call, 1);
  event->bytes = pitched->pitch * extent_by_value(call).height * extent_by_value(call).depth;
}

// A pool need not belong to the stream's device.
void describe_pooled(const Call *call, Event *event) {
  int ordinal = -1;
  Memory memory = MEMORY_UNKNOWN;
  if (!error_is_pending(call)) memory = call->runtime->platform->memory_at(call->runtime, (void *)event->link, &ordinal);
  if (memory == MEMORY_PINNED) event->host_memory = HOSTMEMORY_PINNED;
  if (memory == MEMORY_DEVICE && ordinal >= 0) place_on_ordinal(call, event, ordinal);
}

void describe_physical(const Call *call, Event *event) {
  bool is_old_layout = call->runtime->version >= HIP_VERSION(1, 0) && call->runtime->version < HIP_VERSION(6, 0);
  const Location *location = (const Location *)(call->argument[3] + (is_old_layout ? 4 : 8));
  if (location->type > LOCATION_DEVICE && location->type <= LOCATION_HOST_NUMA_CURRENT) event->host_memory = HOSTMEMORY_PINNED;
  if (location->type == LOCATION_DEVICE) place_on_ordinal(call, event, location->id);
}

// 0 for the video and compressed formats, whose size is then unknown.
static uint64_t format_bytes(uint32_t format) {
  static const uint8_t bytes[] = {[0x01] = 1, [0x02] = 2, [0x03] = 4, [0x08] = 1, [0x09] = 2, [0x0a] = 4, [0x10] = 2, [0x20] = 4};
  return format < sizeof bytes ? bytes[format] : 0;
}

static uint64_t channel_bytes(const Call *call) {
  const int *bits = pointer_at(call, 2);
  return (uint64_t)(bits[0] + bits[1] + bits[2] + bits[3]) / 8;
}

// Each level of a mipmap is half as large in each direction. The layers and faces of an array are no direction.
static uint64_t count_elements(Extent extent, uint32_t levels, uint32_t flags) {
  uint64_t count = 0;
  for (uint32_t level = 0; level < (levels ?: 1) && level < 64; level++) {
    uint64_t depth = flags & (ARRAY_LAYERED | ARRAY_CUBEMAP) ? extent.depth : extent.depth >> level;
    count += (extent.width >> level ?: 1) * (extent.height >> level ?: 1) * (depth ?: 1);
  }
  return count;
}

void describe_array(const Call *call, Event *event) {
  const ArrayDescriptor *array = pointer_at(call, 2);
  event->bytes = array->width * (array->height ?: 1) * format_bytes(array->format) * array->channels;
}

static uint64_t array_3d_bytes(const Array3DDescriptor *array, uint32_t levels) {
  return count_elements(array->extent, levels, array->flags) * format_bytes(array->format) * array->channels;
}

void describe_array_3d(const Call *call, Event *event) { event->bytes = array_3d_bytes(pointer_at(call, 2), 1); }

void describe_mipmap(const Call *call, Event *event) {
  event->bytes = array_3d_bytes(pointer_at(call, 2), (uint32_t)call->argument[3]);
}

void describe_channels(const Call *call, Event *event) {
  event->bytes = call->argument[3] * (call->argument[4] ?: 1) * channel_bytes(call);
}

void describe_channels_3d(const Call *call, Event *event) {
  event->bytes = count_elements(extent_by_value(call), 1, 0) * channel_bytes(call);
}

void describe_channels_mipmap(const Call *call, Event *event) {
  uint32_t levels = (uint32_t)call->argument[3], flags = (uint32_t)call->argument[4];
  event->bytes = count_elements(extent_by_value(call), levels, flags) * channel_bytes(call);
}

// Makes the call. False if it went into a graph, and so changed no memory yet.
static bool forward_in_stream_order(Call *call, Event *event) {
  if (call->entry->stream) {
    void *handle = stream_argument(call);
    Stream *stream = stream_of(call, handle);
    if (stream_is_capturing(call, stream, handle)) return forward_recorded(call), false;
    stream_break_chain(stream);
    stream_describe(stream, event);
  }
  forward_timed(call);
  return true;
}

static void put_allocation(Call *call, Event event) {
  const Entry *entry = call->entry;
  event.bytes = call_size_bytes(call);
  event.outlives_context = !!(entry->flags & OUTLIVES_CONTEXT);
  if (entry->flags & PINNED) event.host_memory = HOSTMEMORY_PINNED;
  if (event.link && entry->describe) entry->describe(call, &event);
  // Pinned memory has a device too, whose reset frees it.
  Device *device = event.link && !event.device ? device_of(call, NULL) : NULL;
  if (device) event.device = device->id;
  if (!event.link && !call_error(call)) event.kind = KIND_CALL;  // of no bytes
  call_put_finished(call, event);
}

void on_alloc(Call *call) {
  Event event = {.kind = KIND_ALLOC};
  if (!forward_in_stream_order(call, &event)) return;
  event.link = call_error(call) ? 0 : *(const Word *)pointer_at(call, 1);
  put_allocation(call, event);
}

void on_register(Call *call) {
  forward_timed(call);
  put_allocation(call, (Event){.kind = KIND_ALLOC, .link = call_error(call) ? 0 : call->argument[1]});
}

void on_free(Call *call) {
  // Freeing NULL is the usual way to start the runtime.
  Event event = {.kind = call->argument[1] ? KIND_FREE : KIND_CALL, .link = call->argument[1]};
  if (forward_in_stream_order(call, &event)) call_put_finished(call, event);
}

void on_map(Call *call) {
  forward_timed(call);
  call_put_finished(call, (Event){.kind = KIND_MAP, .bytes = call->argument[2], .link = call->argument[1],
                                  .handle = call->argument[4]});
}

void on_unmap(Call *call) {
  forward_timed(call);
  call_put_finished(call, (Event){.kind = KIND_UNMAP, .bytes = call->argument[2], .link = call->argument[1]});
}

void on_retain(Call *call) {
  forward_timed(call);
  call_put_finished(call, (Event){.kind = KIND_RETAIN, .link = call_error(call) ? 0 : *(const Word *)pointer_at(call, 1)});
}
