// What the program says about itself: ROCTx's marks, ranges and names, and requests to pause.
#include <stdlib.h>
#include <string.h>

#include "../core/names.h"
#include "../core/session.h"
#include "../timing/devices.h"
#include "handlers.h"

static void set_paused(Call *call, bool paused) {
  if (atomic_exchange(&ring->paused, paused) != paused) {
    devices_break_chains();
    ring_put_fact(ring, call->epoch, (Fact){FACT_PAUSE, .numbers = {paused, now_ns()}}, NULL, 0);
  }
  forward(call);
}

void on_pause(Call *call) { set_paused(call, true); }
void on_resume(Call *call) { set_paused(call, false); }

static uint64_t put_text(Call *call, const char *text, Event event) {
  if (ring->paused) return NO_TICKET;
  event.name = text_id(call->epoch, text ?: "");
  call->caller = NULL;
  call->start_ns = call->end_ns = now_ns();
  return call_put_event(call, &event);
}

static void close_range(const Call *call, Return closed) {
  closed.end_ns = now_ns();
  ring_put(ring, call->epoch, TYPE_RETURN, 0, &closed, sizeof closed);
}

void range_mark(Call *call, const char *text, UNUSED uint64_t id) {
  put_text(call, text, (Event){.kind = KIND_MARK, .status = STATUS_DONE});
}

// Where the ticket of the thread's range at this depth is kept. NULL if there is no memory for it.
static uint64_t *ticket_at(Thread *thread, uint32_t depth) {
  if (depth < SHALLOW_RANGES) return &thread->range_tickets[depth];
  uint32_t index = depth - SHALLOW_RANGES;
  return index < thread->deep_range_room ? &thread->deep_range_tickets[index] : NULL;
}

static void set_deep_room(Thread *thread, uint32_t room) {
  uint64_t *tickets = reallocarray(thread->deep_range_tickets, room, sizeof *tickets);
  if (room && !tickets) return;
  thread->deep_range_tickets = tickets;
  thread->deep_range_room = room;
}

void range_push(Call *call, const char *text, UNUSED uint64_t id) {
  Thread *thread = call->thread;
  uint32_t depth = thread->range_depth++;
  if (depth == SHALLOW_RANGES + thread->deep_range_room) set_deep_room(thread, 2 * depth);
  uint64_t *ticket = ticket_at(thread, depth);
  if (ticket) *ticket = put_text(call, text, (Event){.kind = KIND_RANGE, .status = STATUS_UNFINISHED});
  else ring_count_drop(ring, KIND_RANGE, now_ns());
}

void range_pop(Call *call, UNUSED const char *text, UNUSED uint64_t id) {
  Thread *thread = call->thread;
  // With no depth, the range was pushed before the recording began, or never.
  const uint64_t *ticket = thread->range_depth ? ticket_at(thread, --thread->range_depth) : NULL;
  // The ends of dropped ranges must not use up the room that is kept for the ends of recorded ones.
  if (ticket && *ticket != NO_TICKET) close_range(call, (Return){.ticket = *ticket});
  if (!thread->range_depth && thread->deep_range_room) set_deep_room(thread, 0);
}

void range_start(Call *call, const char *text, uint64_t id) {
  put_text(call, text, (Event){.kind = KIND_RANGE, .status = STATUS_UNFINISHED, .link = id + 1});
}

void range_stop(Call *call, UNUSED const char *text, uint64_t id) { close_range(call, (Return){.ticket = id + 1, .by_id = true}); }

void on_mark(Call *call) { forward(call), range_mark(call, pointer_at(call, 1), 0); }
void on_push(Call *call) { forward(call), range_push(call, pointer_at(call, 1), 0); }
void on_start(Call *call) { forward(call), range_start(call, pointer_at(call, 1), call->result); }
void on_pop(Call *call) { range_pop(call, NULL, 0), forward(call); }
void on_stop(Call *call) { range_stop(call, NULL, call->argument[1]), forward(call); }

static void put_name(Call *call, uint32_t what, int64_t owner) {
  const char *name = pointer_at(call, 1) ?: "";
  ring_put_fact(ring, call->epoch, (Fact){what, .numbers = {owner}}, name, strnlen(name, 1024));
  forward(call);
}

void on_name_stream(Call *call) { put_name(call, FACT_STREAM_NAME, (int64_t)call->argument[2]); }
void on_name_thread(Call *call) { put_name(call, FACT_THREAD, call->thread->tid); }
