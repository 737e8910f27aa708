#include "carriers.h"

#include <pthread.h>
#include <stdlib.h>

#include "../calls/events.h"
#include "graph_collectives.h"

#define LEGACY_STREAM ((void *)1)

_Atomic uint32_t launching_count, deferred_count;
static Pending *launching;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

Pending *carriers_add(Thread *thread, const Pending *pending) {
  Communication *own = &thread->communication;
  Pending *copy = malloc(sizeof *copy);
  if (!copy) return NULL;
  *copy = *pending;
  copy->caller = thread;
  *(own->first ? &own->last->next : &own->first) = copy;
  return own->last = copy;
}

void carriers_await_group(Thread *thread) {
  pthread_mutex_lock(&lock);
  Pending **link = &launching;
  while (*link) link = &(*link)->next;
  for (Pending *each = *link = thread->communication.first; each; each = each->next) {
    // A communicator of one rank makes its copy at once, also in a group.
    each->is_settled = each->launcher;
    launching_count++;
  }
  thread->communication.first = NULL;
  pthread_mutex_unlock(&lock);
}

static bool is_on_stream(const Pending *pending, void *stream, int ordinal) {
  bool is_same = pending->stream == stream || (pending->stream <= LEGACY_STREAM && stream <= LEGACY_STREAM);
  // Each device has a null stream.
  return is_same && (stream > PER_THREAD_STREAM || pending->ordinal < 0 || pending->ordinal == ordinal);
}

// Only a call's result tells whether another thread launches for it, and that thread may be the quicker.
static bool accepts(const Pending *pending, const Thread *launcher, bool is_kernel) {
  if (pending->is_settled) return false;
  bool keeps_kernel = pending->has_kernel && !is_kernel;
  if (launcher != pending->caller) return pending->launcher != pending->caller && !keeps_kernel;
  return !pending->is_deferred && (pending->launcher != launcher || !keeps_kernel);
}

// All of a communicator's go to one of their streams. Where that takes several launches, the last ends them all.
static void offer(Pending *first, const Thread *launcher, void *stream, int ordinal, const Event *work, uint64_t ticket) {
  static uint32_t last_kernel_number;
  uint32_t kernel_number = ++last_kernel_number;
  bool is_kernel = work->kind == KIND_KERNEL;
  for (const Pending *match = first; match; match = match->next) {
    if (match->collective.kernel_number == kernel_number || !is_on_stream(match, stream, ordinal)) continue;
    if (!accepts(match, launcher, is_kernel)) continue;
    for (Pending *each = first; each; each = each->next) {
      if (each->collective.communicator != match->collective.communicator || !accepts(each, launcher, is_kernel)) continue;
      each->launcher = launcher;
      each->has_kernel = is_kernel;
      each->returned.carrier = ticket;
      each->returned.stream = work->stream;
      each->returned.device = work->device;
      each->collective.kernel = is_kernel && each->capture_id ? work->name : 0;
      each->collective.kernel_number = kernel_number;
    }
  }
}

void carriers_note_work(const Call *call, void *stream, int ordinal, const Event *work, uint64_t ticket) {
  Pending *in_call = call->thread->communication.in_call;
  pthread_mutex_lock(&lock);
  offer(in_call ?: launching, call->thread, stream, ordinal, work, ticket);
  pthread_mutex_unlock(&lock);
}

// Takes it off the list, and sends its return.
static void finish(const Call *call, Pending **link, bool is_rehearsal) {
  Pending *pending = *link;
  *link = pending->next;
  launching_count--;
  deferred_count -= pending->is_deferred;
  if (!pending->is_deferred && pending->launcher != pending->caller) {
    pending->returned.carrier = NO_TICKET;
    pending->collective.kernel = 0;
  }
  bool is_current = call->epoch && pending->epoch == call->epoch;
  if (call_error(call) || is_rehearsal) communicator_lose_count(pending->collective.communicator);
  else if (pending->capture_id && is_current) graph_collectives_add(call, pending->capture_id, &pending->collective);
  pending->returned.gave_up = is_rehearsal;
  if (is_current) call_put_return(call, pending->returned);
  free(pending);
}

void carriers_end_group(const Call *call, bool is_rehearsal) {
  pthread_mutex_lock(&lock);
  for (Pending **link = &launching, *each; (each = *link);) {
    if (each->caller != call->thread || each->is_deferred) link = &each->next;
    else if (call_error(call) == IN_PROGRESS) each->is_deferred = true, deferred_count++;
    else finish(call, link, is_rehearsal);
  }
  pthread_mutex_unlock(&lock);
}

void carriers_end_deferred(const Call *call, uint32_t communicator, int result) {
  if (!deferred_count) return;
  Call ended = *call;
  ended.result = (Word)result;
  pthread_mutex_lock(&lock);
  for (Pending **link = &launching, *each; (each = *link);) {
    if (each->is_deferred && each->collective.communicator == communicator) finish(&ended, link, false);
    else link = &each->next;
  }
  pthread_mutex_unlock(&lock);
}
