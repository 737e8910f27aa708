// Copies, fills, allocations and frees.
#include "activity.h"
#include "work.h"

static Memory memory_at(const Call *call, int position) {
  // Older runtimes answer for pageable memory with an error, which would replace one that is pending.
  if (!position || call->error_was_pending) return MEMORY_UNKNOWN;
  return call->runtime->platform->memory_at(call->runtime, pointer_at(call, position));
}

static void describe_copy(const Call *call, Event *event) {
  static const uint8_t of_kind[] = {DIRECTION_HOST_TO_HOST, DIRECTION_HOST_TO_DEVICE, DIRECTION_DEVICE_TO_HOST,
                                    DIRECTION_DEVICE_TO_DEVICE};
  const Entry *entry = call->entry;
  uint32_t kind = entry->copy_kind ? (uint32_t)call->argument[entry->copy_kind] : UINT32_MAX;
  event->direction = kind < sizeof of_kind ? of_kind[kind] : entry->direction;
  if (event->direction == DIRECTION_DEVICE_TO_DEVICE) return;
  // A side with no pointer is a symbol or an array, which are on the device.
  Memory to = event->direction == DIRECTION_HOST_TO_DEVICE || !entry->to ? MEMORY_DEVICE : memory_at(call, entry->to);
  Memory from =
    event->direction == DIRECTION_DEVICE_TO_HOST || !entry->from ? MEMORY_DEVICE : memory_at(call, entry->from);
  if (!to || !from || (!entry->to && !entry->from)) return;
  if (to == MEMORY_DEVICE) event->direction = from == MEMORY_DEVICE ? DIRECTION_DEVICE_TO_DEVICE : DIRECTION_HOST_TO_DEVICE;
  else event->direction = from == MEMORY_DEVICE ? DIRECTION_DEVICE_TO_HOST : DIRECTION_HOST_TO_HOST;
  if (to == MEMORY_PAGEABLE || from == MEMORY_PAGEABLE) event->host_memory = HOSTMEMORY_PAGEABLE;
  else if (to == MEMORY_PINNED || from == MEMORY_PINNED) event->host_memory = HOSTMEMORY_PINNED;
}

static void transfer(Call *call, uint8_t kind) {
  Work work = {.event = {.kind = kind, .blocking = !!(call->entry->flags & BLOCKING)}};
  Event *event = &work.event;
  if (!work_open(call, &work, pointer_at(call, call->entry->stream))) return forward(call);
  if (kind == KIND_COPY && work.stream) describe_copy(call, event);
  bool is_queued = kind == KIND_FILL || event->direction == DIRECTION_DEVICE_TO_DEVICE ||
                   (event->host_memory == HOSTMEMORY_PINNED && event->direction != DIRECTION_HOST_TO_HOST);
  work.waits_inside = event->blocking || !is_queued;
  call->result = 1;  // not accepted yet, so only sizes that are plain arguments are read
  event->bytes = call_size_bytes(call);
  work_begin(call, &work);
  if (work.timer) work.timer->use.is_staged = event->host_memory == HOSTMEMORY_PAGEABLE;
  activity_tag(work.timer, NULL);
  forward_timed(call);
  work_end(call, &work);
  event->bytes = call_size_bytes(call);
  work_close(call, &work);
}

void on_copy(Call *call) { transfer(call, KIND_COPY); }
void on_fill(Call *call) { transfer(call, KIND_FILL); }

static void change_memory(Call *call, uint8_t kind) {
  const Entry *entry = call->entry;
  Event event = {.kind = kind};
  if (entry->stream) {
    void *handle = stream_handle(call, pointer_at(call, entry->stream));
    Stream *stream = stream_of(call, handle);
    if (stream_is_capturing(call, stream, handle)) return forward(call);
    stream_break_chain(stream);
    stream_describe(stream, &event);
  }
  forward_timed(call);
  event.status = call_error(call) ? STATUS_FAILED : STATUS_DONE;
  event.bytes = call_size_bytes(call);
  if (!call_error(call)) {
    event.link = kind == KIND_ALLOC ? *(const Word *)call->argument[1] : call->argument[1];
    if (!event.link) event.kind = KIND_CALL;  // freeing NULL is the usual way to start the runtime
    // Asked only now, so that the time to start the runtime shows in the call that caused it.
    Device *device = event.kind != KIND_ALLOC || event.device || entry->flags & PINNED ? NULL : device_of(call, NULL);
    if (device) event.device = device->id;
  }
  call_put_event(call, &event);
}

void on_alloc(Call *call) { change_memory(call, KIND_ALLOC); }
void on_free(Call *call) { change_memory(call, KIND_FREE); }
