// What hiptrace reads of this library from outside, and how the program's own threads wait for a visit.
#pragma once
#include <link.h>

#include "../core/runtime.h"
#include "mailbox.h"

enum {
  STATE_UNANNOUNCED,  // hiptrace must find this process by itself
  STATE_WILL_CALL,    // it comes to the gate when it first uses a GPU
  STATE_SILENT,       // it was forked after the GPU was used, and must be left alone
};

typedef struct {
  uint64_t magic, ring_bytes;
  const struct r_debug *libraries;
  _Atomic uint32_t state;
  _Atomic uint32_t wants_hooks;  // a runtime was loaded since hiptrace last looked
  _Atomic uint32_t waiting_threads;  // of the program's own
  Mailbox mailbox;
} Resident;

EXPORT extern Resident hiptrace_resident;
// In a child that was forked before the GPU was used, until its first call has asked the recorder to follow it.
extern _Atomic bool seeks_recorder;
// Set before the first of our calls into a runtime.
extern _Atomic bool gpu_was_used;
extern const Platform loader_platform;

// Holds the calling thread, which is the program's, until hiptrace has visited or falls silent.
void resident_await_visit(void);
// How many GPU runtimes and range libraries are loaded.
int resident_count_runtimes(void);
// An empty memory file for hiptrace to make a ring of. Returns -errno on failure.
EXPORT int hiptrace_offer_ring(void);
void resident_withdraw_ring(void);

// Under `hiptrace run`, holds a process that is about to use a GPU until it is hooked. Once for each process.
void gate_pass(void);
