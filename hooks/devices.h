// What the tracer keeps for each context: a pool of timers, and a clock.
#pragma once
#include <pthread.h>

#include "call.h"
#include "clock.h"

typedef struct Stream Stream;
typedef struct Report Report;

// The events that time one piece of GPU work, from its launch until the collector has read them.
typedef struct Timer {
  struct Timer *next;
  Device *device;
  Stream *stream;
  GpuEvent start, end;  // start is made when first needed
  bool was_on_stream;   // one of them was recorded on a stream of the program's
  uint32_t life;        // of the device when the events were made
  struct {
    uint64_t ticket;
    int64_t call_start_ns;
    int64_t submit_ns;  // the GPU cannot have begun before this
    int64_t opened_ns;               // just before the start marker
    int64_t call_end_ns, marked_ns;  // marked: when the end marker had been submitted
    uint32_t stream_id;
    uint16_t epoch, shape;
    uint8_t kind;
    uint8_t sibling_count, siblings_before;  // the other kernels of its call, and those on lower devices
    bool is_bound, has_start, is_ordered;
    bool is_chained;  // nothing untimed lies between it and the work before it
    bool has_task_reported;
    bool is_staged;  // a copy that the host may carry through a buffer
    uint16_t graph_updates;
    uint32_t question_count, promise_count, reported_commands, graph_slot;
  } use;
  // What the runtime's activity callback tells of it: see activity.c.
  struct Timer *next_tagged;
  uint64_t tag;
  Report *reports;
  uint32_t report_count, report_room;
  int64_t reported_ns;
} Timer;

struct Device {
  Runtime *runtime;
  _Atomic uintptr_t context;  // 0 once the context is gone, and then the slot is free for the same GPU's next
  _Atomic uint32_t life;      // counts those ends
  _Atomic uint32_t announced_edition;
  uint8_t id;
  DeviceInfo info;
  // Whose marker ended the latest work here. Streams share hardware queues and wait for the null stream, so only
  // that stream can do without a start marker.
  _Atomic(Stream *) chained_stream;
  pthread_mutex_t pool_lock;
  Timer *pool;
  uint32_t pooled_count, spare_count;  // spare: the least that were pooled since the last trim
  _Atomic uint32_t timer_count;
  // Any completed event that an Ext launch bound: measured from it, a bound event gives its kernel's own duration.
  _Atomic(GpuEvent) bound_reference;
  _Atomic bool has_blocking_streams;
  // The last bound event's time less that of its record, and the former.
  int64_t gpu_minus_report_ns, reported_gpu_ns;
  Clock clock;
};

// The device of a stream, or the thread's current one for the null and per-thread streams. NULL if there is none.
Device *device_of(const Call *call, void *stream);
void device_announce(Device *device, uint16_t epoch);
// NULL if too much work is in flight, or no event can be made.
Timer *device_take_timer(const Call *call, Device *device, bool needs_start);
void device_return_timer(Timer *timer);
// Frees the timers that went unused since the last call, or all. For the collector.
void devices_trim_pools(bool all);
void devices_break_chains(void);
