#include "timers.h"

#include <malloc.h>
#include <stdlib.h>

#define MAX_TIMERS (1u << 18)
#define LARGE_BACKLOG 500
#define EVENT_BYTES 192

// An event belongs to the context that is current when it is made.
static bool create_event(const Call *call, Device *device, GpuEvent *event) {
  Runtime *runtime = device->runtime;
  uintptr_t before = runtime->platform->switch_context(runtime, device->context);
  bool created = SUCCEEDS(call, runtime->create_event(event, runtime->event_flags));
  runtime->platform->switch_context(runtime, before);
  return created;
}

// The collector was the last to touch a pooled timer and its event, so they lie in another core's cache. The timer
// that is next was fetched a launch ago, which makes its event and the timer after it known.
static void prefetch(const Timer *next) {
  if (!next) return;
  for (size_t offset = 0; offset < EVENT_BYTES; offset += 64) __builtin_prefetch((const void *)((uintptr_t)next->end + offset), 1);
  for (size_t offset = 0; offset < sizeof *next + 48; offset += 64)
    __builtin_prefetch((const void *)((uintptr_t)next->next + offset), 1);
}

Timer *timer_take(const Call *call, Device *device, bool needs_start) {
  pthread_mutex_lock(&device->pool_lock);
  Timer *timer = device->pool;
  if (timer) {
    device->pool = timer->next;
    if (--device->pooled_count < device->spare_count) device->spare_count = device->pooled_count;
  }
  prefetch(device->pool);
  pthread_mutex_unlock(&device->pool_lock);
  if (!timer) {
    if (device->timer_count >= MAX_TIMERS || !(timer = calloc(1, sizeof *timer))) return NULL;
    device->timer_count++;
    timer->device = device;
  }
  if (timer->life != device->life) timer->start = timer->end = timer->flusher = NULL;  // they ended with their context
  timer->life = device->life;
  if ((timer->end || create_event(call, device, &timer->end)) &&
      (!needs_start || timer->start || create_event(call, device, &timer->start)))
    return timer;
  timer_return(timer);
  return NULL;
}

void timers_return(Timer *first, Timer *last, uint32_t count) {
  Device *device = first->device;
  pthread_mutex_lock(&device->pool_lock);
  last->next = device->pool;
  device->pool = first;
  device->pooled_count += count;
  pthread_mutex_unlock(&device->pool_lock);
}

static void free_timer(Timer *timer) {
  Device *device = timer->device;
  GpuEvent events[] = {timer->start, timer->end, timer->flusher};
  for (int index = 0; index < 3 && timer->life == device->life; index++) {
    // hipEventDestroy reads the stream last recorded on, which the program may be destroying at that moment.
    if (events[index] && (!timer->was_on_stream || clock_take_over(device, events[index])))
      device->runtime->destroy_event(events[index]);
  }
  device->timer_count--;
  free(timer->reports);
  free(timer);
}

// An idle event keeps its last command alive, and with it a signal and a whole block of the runtime's commands.
static void trim_pool(Device *device, bool all) {
  pthread_mutex_lock(&device->pool_lock);
  device->pooled_count = all ? 0 : device->pooled_count - device->spare_count;
  device->spare_count = device->pooled_count;
  Timer **link = &device->pool;
  for (uint32_t kept = 0; kept < device->pooled_count; kept++) link = &(*link)->next;
  Timer *spare = *link;
  *link = NULL;
  pthread_mutex_unlock(&device->pool_lock);
  static uint64_t freed_count;
  for (Timer *next; spare; spare = next, freed_count++) {
    next = spare->next;
    free_timer(spare);
  }
  clock_free_markers(device);
  // A backlog takes kilobytes a launch from the heap, which would otherwise keep them after the recording.
  if (all && freed_count > LARGE_BACKLOG) malloc_trim(0);
  if (all) freed_count = 0;
}

void timers_trim_pools(bool all) { FOR_EACH_DEVICE(device) trim_pool(device, all); }

void timers_destroy_events(Device *device) {
  Runtime *runtime = device->runtime;
  pthread_mutex_lock(&device->pool_lock);
  for (Timer *timer = device->pool; timer; timer = timer->next) {
    if (timer->life != device->life) continue;
    if (timer->start) runtime->destroy_event(timer->start);
    if (timer->end) runtime->destroy_event(timer->end);
    if (timer->flusher) runtime->destroy_event(timer->flusher);
    timer->start = timer->end = timer->flusher = NULL;
  }
  pthread_mutex_unlock(&device->pool_lock);
  if (device->bound_reference) runtime->destroy_event(device->bound_reference);
  clock_release(device);
}
