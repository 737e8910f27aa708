#include "devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/session.h"

_Atomic bool is_collecting;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static Device *find_device(Runtime *runtime, uintptr_t context) {
  Device *device;
  for (size_t index = 0; index < MAX_DEVICES && (device = runtime->devices[index]); index++)
    if (device->context == context) return device;
  return NULL;
}

// An id stays with its GPU, because the recorder may not yet have read the events that carry it.
static Device *take_slot(Runtime *runtime, int ordinal) {
  static uint8_t last_id;
  size_t index = 0;
  for (Device *device; index < MAX_DEVICES && (device = runtime->devices[index]); index++)
    if (!device->context && device->info.ordinal == ordinal) return device;
  Device *device = index < MAX_DEVICES && last_id < UINT8_MAX ? aligned_alloc(_Alignof(Device), sizeof *device) : NULL;
  if (!device) return NULL;
  memset(device, 0, sizeof *device);
  device->runtime = runtime;
  device->id = ++last_id;
  device->info.ordinal = ordinal;
  pthread_mutex_init(&device->pool_lock, NULL);
  return runtime->devices[index] = device;
}

// The context may be 0.
static Device *add_device(const Call *call, int ordinal, uintptr_t context) {
  Runtime *runtime = call->runtime;
  DeviceInfo info = {.ordinal = ordinal};
  runtime->platform->describe_device(runtime, ordinal, &info);
  pthread_mutex_lock(&table_lock);
  Device *device = context ? find_device(runtime, context) : NULL;
  if (!device && (device = take_slot(runtime, ordinal))) {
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
  char text[sizeof *info];
  int bytes = snprintf(text, sizeof text, "%s%c%s%c%s%c%s", info->name, 0, info->architecture, 0, info->bus_id, 0, info->uuid);
  Fact fact = {FACT_DEVICE, .numbers = {device->id, info->ordinal, info->compute_units, info->wave_size}};
  if (ring_put_fact(ring, epoch, fact, text, (size_t)bytes)) device->announced_edition = edition;
}

Device *device_of(const Call *call, void *stream) {
  Runtime *runtime = call->runtime;
  uintptr_t context = runtime->platform->context_of(runtime, stream);
  if (!context) return NULL;
  Device *device = find_device(runtime, context) ?: add_device(call, runtime->platform->ordinal_of(runtime, context), context);
  if (device) device_announce(device, call->epoch);
  return device;
}

Device *device_at_ordinal(const Call *call, int ordinal) {
  Device *device = NULL;
  for (size_t index = 0; index < MAX_DEVICES && call->runtime->devices[index] && !device; index++)
    if (call->runtime->devices[index]->info.ordinal == ordinal) device = call->runtime->devices[index];
  if ((device = device ?: add_device(call, ordinal, 0))) device_announce(device, call->epoch);
  return device;
}

void device_forget_context(Device *device) {
  device->life++;
  device->bound_reference = NULL;
  device->clock = (Clock){0};
  device->gpu_minus_report_ns = device->checked_ns = 0;
  device->chained_stream = NULL;
  device->context = 0;
}

void devices_break_chains(void) {
  FOR_EACH_DEVICE(device)
    if (device->chained_stream) device->chained_stream = NULL;
}
