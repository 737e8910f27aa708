// What every hooked call goes through.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "activity.h"
#include "collector.h"
#include "names.h"
#include "session.h"

static void start_runtime(Runtime *runtime, uint16_t epoch) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  if (!runtime->started) {
    runtime->platform->start(runtime);
    activity_prepare(runtime);
    runtime->started = true;
  }
  if (runtime->announced_epoch != epoch) {
    ring_put_fact(ring, epoch, (Fact){.what = FACT_RUNTIME}, runtime->title, strlen(runtime->title));
    collector_wake();
    runtime->announced_epoch = epoch;
  }
  pthread_mutex_unlock(&lock);
}

void call_dispatch(Hook *hook, Call *call) {
  Thread *thread = &this_thread;
  Runtime *runtime = hook->runtime;
  call->hook = hook;
  call->result = 0;
  // At a forked child's exit this call would wait for our stream, which nothing there can finish.
  if (is_silent && hook->entry->handle == on_unregister_binary) return;
  if (is_silent) return forward(call);
  thread->inside = true;
  bool is_always = hook->entry->flags & ALWAYS;
  if (seeks_recorder && !is_always) session_seek_recorder();
  call->entry = hook->entry;
  call->runtime = runtime;
  call->thread = thread;
  call->epoch = (uint16_t)atomic_load_explicit(&ring->epoch, memory_order_acquire);
  call->error_was_pending = false;
  if (call->epoch && thread->epoch != call->epoch && !is_always) session_join(thread, call->epoch);
  if (hook->entry->flags & REPLAYS) activity_enter_replay(call);

  if (is_always) {
    hook->entry->handle(call);
  } else if (!call->epoch || (ring->paused && !(hook->entry->flags & TRACKS))) {
    thread->launch_site = NULL;
    forward(call);
  } else {
    if (runtime->announced_epoch != call->epoch && runtime->platform->start) start_runtime(runtime, call->epoch);
    call->error_was_pending = runtime->has_sticky_errors && runtime->peek_error();
    hook->entry->handle(call);
  }
  thread->replay.is_inside = thread->inside = false;
}

static uint16_t api_id(Hook *hook, uint16_t epoch) {
  uint16_t id = (uint16_t)(hook_index(hook) + 1);
  if (atomic_load_explicit(&hook->announced_epoch, memory_order_acquire) != epoch) {
    char name[256];
    int bytes = snprintf(name, sizeof name, "%s%s", hook->entry->shown_as ?: hook->entry->name, hook->suffix);
    if (ring_put_fact(ring, epoch, (Fact){FACT_TEXT, .numbers = {id}}, name, (size_t)bytes))
      hook->announced_epoch = epoch;
  }
  return id;
}

uint64_t call_put_event(Call *call, Event *event) {
  const Platform *platform = call->runtime->platform;
  event->tid = call->thread->tid;
  event->start_ns = call->start_ns;
  event->end_ns = call->end_ns;
  // With no room, the facts that the event would need must not use up the reserve.
  if (ring_has_room(ring)) {
    if (platform->has_call_sites) event->site = site_id(call->epoch, call->site);
    if (platform->start) event->api = api_id(call->hook, call->epoch);
    if (event->status == STATUS_FAILED) event->error = error_id(call);
  }
  return ring_put_event(ring, call->epoch, event);
}

uint64_t call_size_bytes(const Call *call) {
  const Entry *entry = call->entry;
  // Memory that an argument points to is read only once the runtime has accepted it.
  if (call_error(call) && (entry->extent_rank || entry->flags & PITCHED)) return 0;
  uint64_t bytes = entry->size[0] || entry->extent_rank ? entry->unit_bytes ?: 1 : 0;
  for (int axis = 0; axis < entry->extent_rank; axis++)
    bytes *= ((const uint64_t *)(call->argument[1] + entry->extent_offset))[axis];
  for (int axis = 0; axis < 3 && entry->size[axis]; axis++) {
    Word word = call->argument[entry->size[axis]];
    bytes *= !axis && entry->flags & PITCHED ? *(const uint64_t *)word : word;
  }
  return bytes;
}
