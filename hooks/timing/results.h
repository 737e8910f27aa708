// Turns finished timers into results for the recorder. For the collector.
#pragma once
#include "streams.h"

typedef enum {
  COLLECTED,
  STILL_RUNNING,   // or the ring has no room
  AWAITS_RECORDS,
} Outcome;

// With is_last, the program is waiting to end, or to reset the device.
Outcome results_collect(Timer *timer, int64_t now, bool is_last);
// While a stream's first timer awaits its records: sends estimates for the work that has long ended behind it. The
// live view then has them in time, and a program that hangs or dies has lost only their exactness.
void results_look_ahead(Stream *stream, int64_t now);
void results_give_up(Timer *timer);
// False if the ring has no room for them yet.
bool results_flush(void);
