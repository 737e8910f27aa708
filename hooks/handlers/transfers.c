// Copies and fills.
#include "../timing/work.h"
#include "handlers.h"

#define OPERAND_POINTER 1

// One side of hip_Memcpy2D, HIP_MEMCPY3D and their CUDA namesakes.
typedef struct { int type; const void *host, *device, *array; } Side;
typedef struct { uint64_t width, height, depth; } Extent;

static Memory memory_at(const Call *call, const void *pointer) {
  // Older runtimes answer for pageable memory with an error, which would replace one that is pending.
  if (error_is_pending(call)) return MEMORY_UNKNOWN;
  return call->runtime->platform->memory_at(call->runtime, pointer, &(int){0});
}

static void set_sides(Event *event, Memory to, Memory from) {
  if (!to || !from) return;
  if (to == MEMORY_DEVICE) event->direction = from == MEMORY_DEVICE ? DIRECTION_DEVICE_TO_DEVICE : DIRECTION_HOST_TO_DEVICE;
  else event->direction = from == MEMORY_DEVICE ? DIRECTION_DEVICE_TO_HOST : DIRECTION_HOST_TO_HOST;
  if (to == MEMORY_PAGEABLE || from == MEMORY_PAGEABLE) event->host_memory = HOSTMEMORY_PAGEABLE;
  else if (to == MEMORY_PINNED || from == MEMORY_PINNED) event->host_memory = HOSTMEMORY_PINNED;
}

static void describe_from_arguments(const Call *call, Event *event) {
  static const uint8_t of_kind[] = {DIRECTION_HOST_TO_HOST, DIRECTION_HOST_TO_DEVICE, DIRECTION_DEVICE_TO_HOST,
                                    DIRECTION_DEVICE_TO_DEVICE};
  const Entry *entry = call->entry;
  uint32_t kind = entry->copy_kind ? (uint32_t)call->argument[entry->copy_kind] : UINT32_MAX;
  event->direction = kind < sizeof of_kind ? of_kind[kind] : entry->direction;
  if (event->direction == DIRECTION_DEVICE_TO_DEVICE || (!entry->to && !entry->from)) return;
  // A side with no pointer is a symbol or an array, which are on the device.
  bool is_to_device = event->direction == DIRECTION_HOST_TO_DEVICE || !entry->to;
  bool is_from_device = event->direction == DIRECTION_DEVICE_TO_HOST || !entry->from;
  set_sides(event, is_to_device ? MEMORY_DEVICE : memory_at(call, pointer_at(call, entry->to)),
            is_from_device ? MEMORY_DEVICE : memory_at(call, pointer_at(call, entry->from)));
}

static Memory memory_of_side(const Call *call, const Side *side) {
  if (side->type == call->runtime->array_memory_type) return MEMORY_DEVICE;
  return memory_at(call, side->type == call->runtime->host_memory_type ? side->host : side->device);
}

// The sides and the sizes stand at these offsets in the struct that is the first argument.
static void describe_sides(const Call *call, Event *event, size_t from_offset, size_t to_offset) {
  const char *copy = pointer_at(call, 1);
  set_sides(event, memory_of_side(call, (const Side *)(copy + to_offset)), memory_of_side(call, (const Side *)(copy + from_offset)));
}

static uint64_t volume(const Extent *extent) { return extent->width * extent->height * extent->depth; }

void describe_copy_2d(const Call *call, Event *event) {
  const uint64_t *size = (const uint64_t *)(call->argument[1] + 112);
  event->bytes = size[0] * size[1];
  describe_sides(call, event, 16, 72);
}

void describe_copy_3d(const Call *call, Event *event) {
  event->bytes = volume((const Extent *)(call->argument[1] + 176));
  describe_sides(call, event, 32, 120);
}

void describe_hip_copy_3d(const Call *call, Event *event) {
  if (call->runtime->version >= HIP_VERSION(6, 0)) {
    event->bytes = volume((const Extent *)(call->argument[1] + 160));
    return describe_sides(call, event, 32, 112);
  }
  const uint32_t *size = (const uint32_t *)(call->argument[1] + 112);
  event->bytes = (uint64_t)size[0] * size[1] * size[2];
  describe_sides(call, event, 16, 72);
}

// Each side is an array, or else a pointer. With an array the extent counts its elements, whose size is not given.
static void describe_arrays_or_pointers(const Call *call, Event *event, const void *const to[2],
                                        const void *const from[2], const Extent *extent) {
  event->bytes = to[0] || from[0] ? 0 : volume(extent);
  set_sides(event, to[0] ? MEMORY_DEVICE : memory_at(call, to[1]), from[0] ? MEMORY_DEVICE : memory_at(call, from[1]));
}

// hipMemcpy3DParms, whose sides take eight words, and hipMemcpy3DPeerParms, whose sides take nine.
static void describe_pitched_sides(const Call *call, Event *event, size_t side_words) {
  const void *const *from = pointer_at(call, 1), *const *to = from + side_words;
  describe_arrays_or_pointers(call, event, (const void *[]){to[0], to[4]}, (const void *[]){from[0], from[4]},
                              (const Extent *)(to + side_words));
}

void describe_hip_pitched_3d(const Call *call, Event *event) { describe_pitched_sides(call, event, 8); }
void describe_hip_peer_3d(const Call *call, Event *event) { describe_pitched_sides(call, event, 9); }

// A batch has a direction if all its copies agree, and is pageable if any of them is.
static void add_to_batch(Event *batch, const Event *copy, size_t index) {
  batch->bytes += copy->bytes;
  batch->direction = !index || batch->direction == copy->direction ? copy->direction : DIRECTION_UNKNOWN;
  if (copy->host_memory && batch->host_memory != HOSTMEMORY_PAGEABLE) batch->host_memory = copy->host_memory;
}

void describe_copy_batch(const Call *call, Event *event) {
  const void *const *to = pointer_at(call, 1), *const *from = pointer_at(call, 2);
  const uint64_t *sizes = pointer_at(call, 3);
  for (size_t index = 0; index < call->argument[4]; index++) {
    Event copy = {.bytes = sizes[index]};
    set_sides(&copy, memory_at(call, to[index]), memory_at(call, from[index]));
    add_to_batch(event, &copy, index);
  }
}

typedef struct { int type; const void *pointer; uint64_t rest[3]; } Operand;
typedef struct { Operand from, to; Extent extent; uint32_t order, flags; } Operation;

static void describe_operations(const Call *call, Event *event, const Operation *operations, size_t count) {
  bool is_size_known = true;
  for (size_t index = 0; index < count; index++) {
    const Operand *to = &operations[index].to, *from = &operations[index].from;
    Event copy = {0};
    describe_arrays_or_pointers(call, &copy, (const void *[]){to->type == OPERAND_POINTER ? NULL : to->pointer, to->pointer},
                                (const void *[]){from->type == OPERAND_POINTER ? NULL : from->pointer, from->pointer},
                                &operations[index].extent);
    is_size_known &= copy.bytes != 0;
    add_to_batch(event, &copy, index);
  }
  if (!is_size_known) event->bytes = 0;
}

void describe_copy_3d_batch(const Call *call, Event *event) {
  describe_operations(call, event, pointer_at(call, 2), call->argument[1]);
}

void describe_copy_3d_single(const Call *call, Event *event) { describe_operations(call, event, pointer_at(call, 1), 1); }

void describe_prefetch_batch(const Call *call, Event *event) {
  const uint64_t *sizes = pointer_at(call, 2);
  for (size_t index = 0; index < call->argument[3]; index++) event->bytes += sizes[index];
}

static void transfer(Call *call, uint8_t kind) {
  const Entry *entry = call->entry;
  Work work = {.event = {.kind = kind, .blocking = !!(entry->flags & BLOCKING), .bytes = call_size_bytes(call)}};
  Event *event = &work.event;
  if (!work_open(call, &work, pointer_at(call, entry->stream))) return work_pass(call, &work);
  if (kind == KIND_COPY && work.stream) describe_from_arguments(call, event);
  bool stays_on_device = kind == KIND_FILL || event->direction == DIRECTION_DEVICE_TO_DEVICE;
  bool is_queued = stays_on_device || (event->host_memory == HOSTMEMORY_PINNED && event->direction != DIRECTION_HOST_TO_HOST);
  work.waits_inside = event->blocking || !is_queued;
  work.ends_inside = event->blocking && !stays_on_device && event->direction != DIRECTION_UNKNOWN;
  work_begin(call, &work);
  work_forward(call, &work);
  if (entry->describe && work.stream && !call_error(call)) entry->describe(call, event);
  work_close(call, &work);
}

void on_copy(Call *call) { transfer(call, KIND_COPY); }
void on_fill(Call *call) { transfer(call, KIND_FILL); }
