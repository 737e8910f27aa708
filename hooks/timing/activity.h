// Exact times from HIP's activity callback: of work inside graphs, of copies and fills, and of launches whose bound
// event does not give them. It is installed when first needed, and never takes the slot from another profiler.
//
// None of this is a public interface. So records are read with care, and none is used, until one has agreed with its
// events. Later ones are checked against theirs too, and a runtime whose records keep failing is timed by events alone.
#pragma once
#include "streams.h"

struct Report {
  uint8_t kind, direction;
  bool is_renamed;  // its graph was updated while it ran, so the name that came with it is another's
  int device;
  uint32_t name;
  uint64_t queue, bytes;
  int64_t start, end;  // on CLOCK_BOOTTIME
};

void activity_prepare(Runtime *runtime);
// Whether the next call's work can be reported.
bool activity_is_available(Runtime *runtime, uint16_t epoch);
// After a recording: gives the callback's slot back, unless a graph still needs it.
void activity_rest(void);

// Before every graph launch, recorded or not.
void activity_enter_replay(const Call *call);
// Before the executable graph that is the call's first argument is updated or destroyed.
bool activity_may_rename_replays(const Call *call);
void activity_note_graph_update(const Call *call);
void activity_note_graph_end(const Call *call);

// Has what this thread submits next reported to the timer. Timers of one call name a leader.
void activity_tag(Timer *timer, const Timer *leader);
void activity_untag_thread(Timer *timer);
// What a copy engine took over one piece of the copy with this tag.
void activity_add_piece(uint64_t tag, int64_t start, int64_t end);
// Whether no more reports are to be awaited. They come from another thread, some time after the work's end, and
// nothing says which is the last. end_ns is 0 for a timer with no end event.
bool activity_is_settled(Timer *timer, int64_t end_ns, int64_t now, bool is_last);
// For a launch: if its report has come, forgets the timer and returns true.
bool activity_take_report(Timer *timer);
// Stops reports to the timer. Those that it has stay until it is tagged again.
void activity_forget(Timer *timer);
// Takes note of whether the timer's reports came, and agreed with its events. For the collector.
void activity_judge(const Timer *timer, bool has_agreed);
