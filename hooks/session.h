// The life of the tracer in a process: it stays for good, and recordings come and go.
#pragma once
#include "call.h"

extern Ring *ring;
// In a child forked before the GPU was used, until its first call has asked the recorder to follow it.
extern _Atomic bool seeks_recorder;
// In a child forked after the GPU was used, where the runtime must be left alone.
extern bool is_silent;

void session_seek_recorder(void);
// At a thread's first call in a recording.
void session_join(Thread *thread, uint16_t epoch);
// Ends the recording if its recorder has died.
void session_check_recorder(void);
void session_note(uint16_t epoch, const char *text);
