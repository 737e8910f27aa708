// Times one piece of GPU work around the call that submits it: a launch, a copy, a fill or a replay.
#pragma once
#include "streams.h"

typedef struct {
  Event event;
  void *handle;
  bool can_bind;
  bool waits_inside;  // the GPU may start, and even finish, before the call returns
  bool ends_inside;   // it has finished when the call returns
  bool may_overtake;  // it need not run in its stream's order
  bool may_load_code; // it is a kernel's first launch
  bool communicates;  // it is a replay with collectives
  // Set here.
  uint64_t ticket;  // once it is closed
  Stream *stream;
  Timer *timer;  // NULL if it is not timed
  bool is_captured, holds_lock;
  uint64_t turn;     // its place among the calls that Device counts, or 0
  bool is_reported;  // the runtime is to send records of it
} Work;

// Finds the stream. False if there is nothing to record, because the work is captured, or is dropped and counted.
bool work_open(Call *call, Work *work, void *passed_stream);
// Makes the call of work that did not open.
void work_pass(Call *call, const Work *work);
// Shows it to the collectives that wait for their carrier.
void work_offer(const Call *call, const Work *work, uint64_t ticket);
// Takes a timer, unless the work is not to be timed, and submits its start marker if it needs one.
void work_begin(Call *call, Work *work);
// Makes the call, and submits the end marker.
void work_forward(Call *call, Work *work);
// For a call that the caller made itself, right after it. On an idle stream, any delay counts as GPU time.
void work_end(Call *call, Work *work);
// Hands the event to the recorder and the timer to the collector.
void work_close(Call *call, Work *work);
// Gives back the timer of work that turned out not to be timeable.
void work_abandon_timer(Work *work);
