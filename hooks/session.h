// The life of the tracer in a process: it stays for good, and recordings come and go.
#pragma once
#include "call.h"

extern Ring *ring;
// In a child forked before the GPU was used, until its first call has asked the recorder to follow it.
extern _Atomic bool seeks_recorder;
// Set before the first of our calls into a runtime.
extern _Atomic bool gpu_was_used;
// In a child forked after that, where the runtime must be left alone.
extern bool is_silent;

// Facts are sent once for each edition: each recording, and each recorder that joins it.
static inline uint32_t session_edition(uint16_t epoch) {
  return atomic_load_explicit(&ring->joins, memory_order_relaxed) << 16 | epoch;
}

// Sets errno if it fails.
bool session_open_ring(int fd);
// At a thread's first call in an edition.
void session_join(Thread *thread, uint16_t epoch);
// Ends the recording if its recorders have died.
void session_check_recorder(void);
void session_note(uint16_t epoch, const char *text);
