#include "devices.h"

#include <stdio.h>
#include <stdlib.h>

#include "collector.h"
#include "session.h"
#include "streams.h"

#define MAX_TIMERS (1u << 18)

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static Device *find_device(Runtime *runtime, uintptr_t context) {
  Device *device;
  for (size_t index = 0; index < MAX_DEVICES && (device = runtime->devices[index]); index++)
    if (device->context == context) return device;
  return NULL;
}

static Device *free_device(Runtime *runtime) {
  static uint8_t last_id;
  Device *device = find_device(runtime, 0);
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
  if (!device && (device = free_device(runtime))) {
    device->info = info;
    device->announced_epoch = 0;
    device->context = context;
  }
  pthread_mutex_unlock(&table_lock);
  return device;
}

void device_announce(Device *device, uint16_t epoch) {
  if (device->announced_epoch == epoch) return;
  const DeviceInfo *info = &device->info;
  char text[sizeof info->name + sizeof info->architecture];
  int bytes = snprintf(text, sizeof text, "%s%c%s", info->name, 0, info->architecture);
  Fact fact = {FACT_DEVICE, .numbers = {device->id, info->ordinal, info->compute_units, info->wave_size}};
  if (ring_put_fact(ring, epoch, fact, text, (size_t)bytes)) device->announced_epoch = epoch;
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

Timer *device_take_timer(const Call *call, Device *device, bool needs_start) {
  pthread_mutex_lock(&device->pool_lock);
  Timer *timer = device->pool;
  if (timer) device->pool = timer->next;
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

// Events are kept, not destroyed: hipEventDestroy reads the stream last recorded on, which the program may be
// destroying at that moment.
void device_return_timer(Timer *timer) {
  Device *device = timer->device;
  pthread_mutex_lock(&device->pool_lock);
  timer->next = device->pool;
  device->pool = timer;
  pthread_mutex_unlock(&device->pool_lock);
}

void devices_break_chains(void) {
  Device *device;
  for (size_t each = 0; runtime_at(each); each++)
    for (size_t index = 0; index < MAX_DEVICES && (device = runtime_at(each)->devices[index]); index++)
      device->chained_stream = NULL;
}

static void retire(Device *device) {
  Runtime *runtime = device->runtime;
  pthread_mutex_lock(&device->pool_lock);
  for (Timer *timer = device->pool; timer; timer = timer->next) {
    if (timer->life != device->life) continue;
    if (timer->start) runtime->destroy_event(timer->start);
    if (timer->end) runtime->destroy_event(timer->end);
  }
  device->life++;
  pthread_mutex_unlock(&device->pool_lock);
  GpuEvent reference = atomic_exchange(&device->bound_reference, NULL);
  if (reference) runtime->destroy_event(reference);
  clock_release(device);
  device->chained_stream = NULL;
  device->context = 0;
}

// The program is about to end a context, and our stream and events with it. Either may be given as -1 or 0.
static void forward_ending(Call *call, int ordinal, uintptr_t context) {
  Device *device;
  for (size_t index = 0; index < MAX_DEVICES && (device = call->runtime->devices[index]); index++) {
    if (!device->context || (device->context != context && device->info.ordinal != ordinal)) continue;
    if (collector_hold(device)) retire(device);
    collector_release();
  }
  forward(call);
}

void on_reset_current(Call *call) {
  Runtime *runtime = call->runtime;
  forward_ending(call, -1, runtime->devices[0] ? runtime->platform->context_of(runtime, NULL) : 0);
}

void on_reset_ordinal(Call *call) { forward_ending(call, (int)call->argument[1], 0); }
void on_destroy_context(Call *call) { forward_ending(call, -1, call->argument[1]); }
