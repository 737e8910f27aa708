// The runtime reports finished work from a thread of its own, and reads the work's stream to do so. HIP 7 lets a wait
// return before that, and then frees a stream without waiting for it. So while hiptrace holds the activity callback,
// whatever ends a stream first lets that thread catch up.
#pragma once
#include "devices.h"

void reporter_before_destroy(const Call *call, void *stream);
void reporter_catch_up(Runtime *runtime);
// The calling thread is the one that reports.
void reporter_is_this_thread(void);
// At exit, HIP 7 frees what that thread may still be using. Timed work keeps it busy for longer, so wait until it sleeps.
void reporter_await_sleep(void);
// The calling thread uses its per-thread stream, which ends with it.
void reporter_before_thread_exit(Runtime *runtime);
