#include "devices.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "collector.h"
#include "reporter.h"
#include "session.h"
#include "streams.h"

#define MAX_TIMERS (1u << 18)
#define LARGE_BACKLOG 500
#define RELEASE_WAIT_NS 500000

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static Device *find_device(Runtime *runtime, uintptr_t context) {
  Device *device;
  for (size_t index = 0; index < MAX_DEVICES && (device = runtime->devices[index]); index++)
    if (device->context == context) return device;
  return NULL;
}

// An id stays with its GPU, because the recorder may not yet have read the events that carry it.
static Device *free_device(Runtime *runtime, int ordinal) {
  static uint8_t last_id;
  Device *device = NULL;
  for (size_t index = 0; !device && index < MAX_DEVICES && runtime->devices[index]; index++)
    if (!runtime->devices[index]->context && runtime->devices[index]->info.ordinal == ordinal)
      device = runtime->devices[index];
  for (size_t index = 0; !device && index < MAX_DEVICES && last_id < UINT8_MAX; index++) {
    if (runtime->devices[index]) continue;
    if (!(device = calloc(1, sizeof *device))) break;
    device->runtime = runtime;
    device->id = ++last_id;
    pthread_mutex_init(&device->pool_lock, NULL);
    runtime->devices[index] = device;
    collector_stop_at_exit();
  }
  return device;
}

static Device *add_device(Runtime *runtime, uintptr_t context) {
  DeviceInfo info = {0};
  runtime->platform->describe_device(runtime, context, &info);
  pthread_mutex_lock(&table_lock);
  Device *device = find_device(runtime, context);
  if (!device && (device = free_device(runtime, info.ordinal))) {
    device->info = info;
    device->announced_edition = 0;
    device->context = context;
  }
  pthread_mutex_unlock(&table_lock);
  return device;
}

void device_announce(Device *device, uint16_t epoch) {
  uint32_t edition = session_edition(epoch);
  if (device->announced_edition == edition) return;
  const DeviceInfo *info = &device->info;
  char text[sizeof info->name + sizeof info->architecture];
  int bytes = snprintf(text, sizeof text, "%s%c%s", info->name, 0, info->architecture);
  Fact fact = {FACT_DEVICE, .numbers = {device->id, info->ordinal, info->compute_units, info->wave_size}};
  if (ring_put_fact(ring, epoch, fact, text, (size_t)bytes)) device->announced_edition = edition;
}

Device *device_of(const Call *call, void *stream) {
  Runtime *runtime = call->runtime;
  uintptr_t context = runtime->platform->context_of(runtime, stream);
  if (!context) return NULL;
  Device *device = find_device(runtime, context) ?: add_device(runtime, context);
  if (device) device_announce(device, call->epoch);
  return device;
}

// An event belongs to the context that is current when it is made.
static bool create_event(const Call *call, Device *device, GpuEvent *event) {
  Runtime *runtime = device->runtime;
  uintptr_t before = runtime->platform->switch_context(runtime, device->context);
  bool created = succeeded(call, runtime->create_event(event, runtime->event_flags));
  runtime->platform->switch_context(runtime, before);
  return created;
}

// The collector was the last to touch a pooled timer and its event, so they lie in another core's cache. The timer
// that is next was fetched a launch ago, which makes its event and the timer after it known.
static void prefetch(const Timer *next) {
  if (!next) return;
  for (size_t offset = 0; offset < 192; offset += 64) {
    __builtin_prefetch((const void *)((uintptr_t)next->end + offset), 1);
    __builtin_prefetch((const void *)((uintptr_t)next->next + offset), 1);
  }
}

Timer *device_take_timer(const Call *call, Device *device, bool needs_start) {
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
  if (timer->life != device->life) timer->start = timer->end = NULL;  // they ended with their context
  timer->life = device->life;
  if ((timer->end || create_event(call, device, &timer->end)) &&
      (!needs_start || timer->start || create_event(call, device, &timer->start)))
    return timer;
  device_return_timer(timer);
  return NULL;
}

void device_return_timer(Timer *timer) {
  Device *device = timer->device;
  pthread_mutex_lock(&device->pool_lock);
  timer->next = device->pool;
  device->pool = timer;
  device->pooled_count++;
  pthread_mutex_unlock(&device->pool_lock);
}

static void free_timer(Timer *timer) {
  Device *device = timer->device;
  GpuEvent events[] = {timer->start, timer->end};
  for (int index = 0; index < 2 && timer->life == device->life; index++) {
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

#define FOR_EACH_DEVICE(device) \
  for (size_t each = 0, index; index = 0, runtime_at(each); each++) \
    for (Device *device; index < MAX_DEVICES && (device = runtime_at(each)->devices[index]); index++)

void devices_trim_pools(bool all) { FOR_EACH_DEVICE(device) trim_pool(device, all); }
void devices_break_chains(void) { FOR_EACH_DEVICE(device) device->chained_stream = NULL; }

static void destroy_events(Device *device) {
  Runtime *runtime = device->runtime;
  pthread_mutex_lock(&device->pool_lock);
  for (Timer *timer = device->pool; timer; timer = timer->next) {
    if (timer->life != device->life) continue;
    if (timer->start) runtime->destroy_event(timer->start);
    if (timer->end) runtime->destroy_event(timer->end);
    timer->start = timer->end = NULL;
  }
  pthread_mutex_unlock(&device->pool_lock);
  if (device->bound_reference) runtime->destroy_event(device->bound_reference);
  clock_release(device);
}

static void forget(Device *device) {
  device->life++;
  device->bound_reference = NULL;
  device->clock = (Clock){0};
  device->gpu_minus_report_ns = 0;
  device->chained_stream = NULL;
  device->context = 0;
}

typedef bool Matcher(const Device *, Word);
static bool has_context(const Device *device, Word context) { return device->context == context; }
static bool has_ordinal(const Device *device, Word ordinal) { return device->info.ordinal == (int)ordinal; }
static bool is_any(const Device *device, Word unused) { return device || unused; }

static Device *next_match(Runtime *runtime, size_t *index, Matcher *matches, Word word) {
  for (Device *device; *index < MAX_DEVICES && (device = runtime->devices[(*index)++]);)
    if (device->context && matches(device, word)) return device;
  return NULL;
}

// The program is about to end a context, and our stream and events with it.
static void forward_ending(Call *call, Matcher *matches, Word word) {
  size_t index = 0;
  for (Device *device; (device = next_match(call->runtime, &index, matches, word));) {
    if (collector_hold(device, MAX_DRAIN_NS)) {
      collector_give_up(device);
      reporter_catch_up(call->runtime);
      destroy_events(device);
      forget(device);
    }
    collector_release();
  }
  forward(call);
}

void on_reset_current(Call *call) {
  Runtime *runtime = call->runtime;
  forward_ending(call, has_context, runtime->devices[0] ? runtime->platform->context_of(runtime, NULL) : 0);
}

void on_reset_ordinal(Call *call) { forward_ending(call, has_ordinal, call->argument[1]); }
void on_destroy_context(Call *call) { forward_ending(call, has_context, call->argument[1]); }
void on_destroy_some_context(Call *call) { forward_ending(call, is_any, 0); }

// Only the last release ends the context, and libraries make the others in mid-run, where nothing may wait.
void on_release_ordinal(Call *call) {
  Runtime *runtime = call->runtime;
  if (!runtime->devices[0]) return forward(call);
  bool is_held = collector_hold(NULL, RELEASE_WAIT_NS);
  forward(call);
  size_t index = 0;
  if (is_held && !runtime->platform->has_primary_context(runtime, (int)call->argument[1]))
    for (Device *device; (device = next_match(runtime, &index, has_ordinal, call->argument[1]));) {
      collector_give_up(device);
      forget(device);
    }
  collector_release();
}
