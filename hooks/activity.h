// Exact times from HIP's activity callback: of work inside graphs, of copies and fills, and of launches whose bound
// event does not give them. It is installed when first needed, and never takes the slot from another profiler.
//
// None of this is a public interface. So records are read with care until one has agreed with its events, each is
// checked against them, and a runtime whose records keep failing is timed by events alone.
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
// Whether the next call's work can be reported.
bool activity_is_available(Runtime *runtime, uint16_t epoch);
// Whether the runtime may report work after its stream is gone. Those before HIP 7 keep the stream until then.
bool activity_may_be_reported(const Runtime *runtime);
// After a recording: gives the callback's slot back, unless a graph still needs it.
void activity_rest(void);
// Before every graph launch, recorded or not.
void activity_enter_replay(const Call *call);
// Has what this thread submits next reported to the timer, if that can be done. Timers of one call name a leader.
void activity_tag(Timer *timer, const Timer *leader);
void activity_untag_thread(Timer *timer);
// Reports come from another thread, some time after the work's end, and nothing says which is the last.
bool activity_is_complete(Timer *timer, int64_t end_ns, int64_t now);
// Stops reports to the timer. Those that it has stay until it is tagged again.
void activity_forget(Timer *timer);
// Takes note of whether the timer's reports came, and agreed with its events. For the collector.
void activity_judge(const Timer *timer, bool has_agreed);
