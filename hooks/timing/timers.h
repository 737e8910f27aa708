// What times one piece of GPU work, from its launch until the collector has read it. Each device has a pool of these.
#pragma once
#include "captures.h"
#include "devices.h"

typedef struct Report Report;

struct Timer {
  Timer *next;
  Device *device;
  Stream *stream;
  GpuEvent end, start, flusher;  // the last two are made when first needed
  bool was_on_stream;            // one of them was recorded on a stream of the program's
  uint32_t life;                 // of the device when the events were made
  struct {
    uint64_t ticket;
    int64_t call_start_ns, call_end_ns;
    int64_t submit_ns;             // when the GPU could begin, as far as that can be told
    int64_t opened_ns, marked_ns;  // just before the start marker was submitted, and just after the end marker
    uint32_t stream_id;
    uint16_t epoch, shape;
    uint8_t kind, stratum;
    uint8_t sibling_count, siblings_before;  // the other kernels of its call, and those on lower devices
    bool is_bound, has_start, is_ordered;
    bool has_end;      // without an end event, only the runtime's records time it
    bool is_chained;   // nothing untimed lies between it and the work before it
    bool is_staged;    // a copy that the host may carry through a buffer
    bool ends_inside;  // it has finished when its call returns
    bool was_cold;     // the runtime's first launch
    bool was_held_up;  // its thread may have stood still inside the call, before or after submitting
    bool had_company;  // another thread submitted meanwhile, maybe between its markers
    bool has_task_reported, is_scrambled;
    uint32_t stack;
    Capture capture;
    uint16_t graph_updates, graph_lives;
    uint32_t question_count, promise_count, reported_commands, graph_slot;
    uint32_t piece_count, timed_piece_count;  // of a copy, on the copy engines: see engines.c
    int64_t pieces_ns, pieces_start_ns, pieces_end_ns;
  } use;
  // What the runtime's activity callback tells of it: see activity.c.
  Timer *next_tagged;
  uint64_t tag;
  Report *reports;
  uint32_t report_count, report_room;
  int64_t reported_ns;
};

// NULL if too much work is in flight, or no event can be made.
Timer *timer_take(const Call *call, Device *device, bool needs_start);
// Takes a list of one device's timers. Each return undoes what launches have prefetched, so the collector makes few.
void timers_return(Timer *first, Timer *last, uint32_t count);
static inline void timer_return(Timer *timer) { timers_return(timer, timer, 1); }
// Frees the timers that went unused since the last call, or all. For the collector.
void timers_trim_pools(bool all);
// Before the device's context ends.
void timers_destroy_events(Device *device);
