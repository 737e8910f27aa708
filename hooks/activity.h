// Exact times of the kernels inside a graph, and of launches that cannot take a bound event, from HIP's activity
// callback. It is installed when first needed, and never takes the slot from another profiler.
#pragma once
#include "devices.h"

struct Report {
  uint8_t kind, direction;
  int device;
  uint32_t name;
  uint64_t queue, bytes;
  int64_t start, end;  // on CLOCK_BOOTTIME
};

void activity_prepare(Runtime *runtime);
// Before every graph launch, recorded or not.
void activity_enter_replay(const Call *call);
// Has what this thread submits next reported to the timer, if that can be done. Timers of one call name a leader.
void activity_tag(Timer *timer, const Timer *leader);
void activity_untag_thread(Timer *timer);
// Reports come from another thread, some time after the end marker, and nothing says which is the last.
bool activity_is_complete(Timer *timer, int64_t end_ns, int64_t now);
// Stops reports to the timer. Those that it has stay until it is tagged again.
void activity_forget(Timer *timer);
