// Follows a collective from its call to the GPU work that carries it. The library launches that when the outermost
// group ends: on the same thread or, for a communicator that does not block, on one of its own.
//
// A collective is sent as open when its call begins, since it may hang there. Its return is sent with its carrier.
#pragma once
#include "collectives.h"

#define IN_PROGRESS 7  // what a communicator that does not block returns, and no failure

struct Pending {
  Pending *next;
  Collective collective;
  void *stream;
  int ordinal;          // of its communicator's device, or -1
  uint64_t capture_id;  // 0 unless its stream is being captured
  uint16_t epoch;
  Return returned;
  // Set here.
  const Thread *caller, *launcher;  // the second is NULL while it has no carrier
  bool has_kernel, is_settled, is_deferred;
};

// Of all threads: those whose group is ending, and those among them whose call has returned IN_PROGRESS.
extern _Atomic uint32_t launching_count, deferred_count;

// Whether GPU work that this thread submits now must be shown to carriers_note_work.
static inline bool may_carry(const Thread *thread) {
  return thread->communication.in_call || atomic_load_explicit(&launching_count, memory_order_relaxed);
}

// Adds a copy to the thread's group, and returns it, or NULL with no memory.
Pending *carriers_add(Thread *thread, const Pending *pending);
// Before and after the call that ends the thread's outermost group. A rehearsal launches nothing.
void carriers_await_group(Thread *thread);
void carriers_end_group(const Call *call, bool is_rehearsal);
// The work has no ticket if it was captured.
void carriers_note_work(const Call *call, void *stream, int ordinal, const Event *work, uint64_t ticket);
// The library's own thread has ended its work for the communicator, with this result.
void carriers_end_deferred(const Call *call, uint32_t communicator, int result);
