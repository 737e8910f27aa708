// What the tracer keeps for each context.
#pragma once
#include <pthread.h>

#include "../core/call.h"
#include "clock.h"

typedef struct Stream Stream;
typedef struct Timer Timer;

struct Device {
  Runtime *runtime;
  _Atomic uintptr_t context;  // 0 while there is none, and then the slot is free for the same GPU's next
  _Atomic uint32_t life;      // counts the ends of contexts
  _Atomic uint32_t announced_edition;
  uint8_t id;
  DeviceInfo info;
  // Whose marker ended the latest work here. Streams share hardware queues and wait for the null stream, so only
  // that stream can do without a start marker.
  _Atomic(Stream *) chained_stream;
  _Atomic uint64_t begun_count, ended_count;  // of the calls that put markers around their work
  pthread_mutex_t pool_lock;
  Timer *pool;
  uint32_t pooled_count, spare_count;  // spare: the least that were pooled since the last trim
  _Atomic uint32_t timer_count;
  // Any completed event that an Ext launch bound: measured from it, a bound event gives its kernel's own duration.
  _Atomic(GpuEvent) bound_reference;
  _Atomic bool has_blocking_streams, has_exit_handler;
  // The collector's, on cache lines that launches do not touch.
  // Of the last bound launch that was checked: its event's time less that of its record, the former, and when that was.
  _Alignas(64) int64_t gpu_minus_report_ns;
  int64_t reported_gpu_ns, checked_ns;
  uint32_t unchecked_count;  // since then
  Clock clock;
};

// Whether the collector runs, without which nothing may be timed.
extern _Atomic bool is_collecting;

#define FOR_EACH_DEVICE(device) \
  for (size_t each = 0, index; index = 0, each < runtime_count; each++) \
    for (Device *device; index < MAX_DEVICES && (device = runtimes[each].devices[index]); index++)

// The device of a stream, or the thread's current one for the null and per-thread streams. NULL if there is none.
Device *device_of(const Call *call, void *stream);
// For memory that is placed on a GPU, where the program may have no context.
Device *device_at_ordinal(const Call *call, int ordinal);
void device_announce(Device *device, uint16_t epoch);
void device_forget_context(Device *device);
void devices_break_chains(void);
