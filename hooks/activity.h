// Exact times of the kernels inside a graph, and of launches that cannot take a bound event, from HIP's activity
// callback. It is on only while such work is in flight, and never takes the slot from another profiler.
#pragma once
#include "devices.h"

#define REPORT_END_MARKER 0xff

struct Report {
  uint8_t kind, direction;  // a KIND_, or REPORT_END_MARKER
  int device;
  uint32_t name;
  uint64_t queue, bytes;
  int64_t start, end;  // on the runtime's own clock
};

void activity_prepare(Runtime *runtime);
// Has what this thread submits next reported to the timer, if that can be done. Timers of one call name a leader.
void activity_tag(Timer *timer, const Timer *leader);
// The end marker's report says that all others are in, and ties the runtime's clock to ours.
void activity_tag_end_marker(const Timer *timer);
void activity_untag_thread(const Timer *timer);
bool activity_is_complete(Timer *timer);
// Stops reports to the timer. Those that it has stay until it is tagged again.
void activity_forget(Timer *timer);
// Gives the slot back once nothing has been tagged for a while, or at once.
void activity_retire(Runtime *runtime, int64_t now, bool at_once);
