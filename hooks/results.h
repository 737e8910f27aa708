// Turns a timer whose work is done into GPU times on the host's clock, and sends them.
#pragma once
#include "streams.h"

// False if the work or its report is still to come, or the ring has no room. Timers of a stream come in order.
bool results_collect(Timer *timer, int64_t now);
// For work whose events can no longer be read.
void results_give_up(Timer *timer);
bool results_flush(void);
