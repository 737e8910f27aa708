// The life of the tracer in a process: it stays for good, and recordings come and go.
#pragma once
#include "call.h"

extern Ring *ring;
// In a child that was forked after the GPU was used, where the runtime must be left alone.
extern bool is_silent;

// Facts are sent once for each edition: each recording, and each recorder that joins it.
static inline uint32_t session_edition(uint16_t epoch) {
  return atomic_load_explicit(&ring->joins, memory_order_relaxed) << 16 | epoch;
}

void session_introduce(Thread *thread, uint16_t epoch);

// Before a thread's events: tells the recorder of the thread, once in each edition.
static inline void session_join(Thread *thread, uint16_t epoch) {
  if (thread->edition != session_edition(epoch)) session_introduce(thread, epoch);
}

// Ends the recording if its recorders have died.
void session_check_recorder(void);
bool session_start_thread(void *(*run)(void *), void *argument);
void session_note(uint16_t epoch, const char *text);

// The C library's own, behind C++'s thread_local. Handlers run newest first, also for the thread that calls exit.
int __cxa_thread_atexit_impl(void (*handler)(void *), void *argument, void *library);
extern void *__dso_handle;
