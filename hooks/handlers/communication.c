// The calls of RCCL and NCCL. They are handled with no recording on, too, so that their counts stay right.
#include <string.h>
#include <unistd.h>

#include "../communication/carriers.h"
#include "../core/names.h"
#include "../timing/streams.h"
#include "handlers.h"

#define UNIQUE_ID_BYTES 128
#define NO_COLOR -1

_Static_assert(UNIQUE_ID_BYTES <= 8 * STACK_ARGUMENT_WORDS, "an id is passed whole, on the stack");

static int int_at(const Call *call, int position) { return (int)call->argument[position]; }
static bool has_failed(const Call *call) { return call_error(call) && call_error(call) != IN_PROGRESS; }

// Not forward, which passes on too few words for an id.
static void forward_whole(Call *call) {
  Frame frame = {.caller = call->caller};
  memcpy(frame.integers, call->argument + 1, sizeof frame.integers);
  frame_call(call->hook->original, &frame);
  call->result = frame.rax;
}

static Return put_open(Call *call, Event event) {
  call->start_ns = now_ns();
  return (Return){.ticket = call->is_recorded ? call_put_open(call, event) : NO_TICKET, .carrier = NO_TICKET};
}

static void put_return(const Call *call, Return returned) {
  Call judged = *call;
  if (!has_failed(call)) judged.result = 0;
  returned.end_ns = now_ns();
  call_put_return(&judged, returned);
}

// For a call that may wait for other ranks.
void on_blocking_call(Call *call) {
  Return returned = put_open(call, (Event){.kind = KIND_CALL});
  forward_whole(call);
  put_return(call, returned);
}

// Only a stream that the runtime's hooks have met can be in a capture, and only they know which runtime it is of.
static uint64_t capture_id_at(const Call *call, Stream *stream, void *handle) {
  if (!stream) return 0;
  Call own = *call;
  own.runtime = stream->device->runtime;
  call->thread->is_ours = true;
  uint64_t capture_id = stream_is_capturing(&own, stream, handle) ? capture_id_of(&own, handle) : 0;
  call->thread->is_ours = false;
  return capture_id;
}

static uint64_t sum(const size_t *counts, int size) {
  uint64_t total = 0;
  while (counts && size-- > 0) total += counts[size];
  return total;
}

static Collective read_collective(const Call *call, Communicator communicator) {
  const Entry *entry = call->entry;
  Collective collective = {entry->operation, communicator.id, entry->series, int_at(call, entry->data_type),
                           entry->peer ? int_at(call, entry->peer) : -1};
  if (entry->flags & COUNT_LISTS) {
    uint64_t sent = sum(pointer_at(call, entry->size[0]), communicator.size);
    uint64_t received = sum(pointer_at(call, entry->size[1]), communicator.size);
    collective.buffer_count = sent > received ? sent : received;
  } else {
    collective.count = call->argument[entry->size[0]];
    collective.buffer_count = collective.count * (entry->flags & COUNT_OF_EACH_RANK ? (uint64_t)later(communicator.size, 0) : 1);
  }
  return collective;
}

void on_collective(Call *call) {
  Communication *own = &call->thread->communication;
  Communicator communicator = communicator_of(call, pointer_at(call, call->entry->communicator));
  // A program must let one call end before it makes the next, even if it was not seen to ask.
  carriers_end_deferred(call, communicator.id, 0);
  Pending pending = {.collective = read_collective(call, communicator), .stream = pointer_at(call, call->entry->stream),
                     .ordinal = communicator.ordinal, .epoch = call->epoch};
  Stream *stream = call->epoch ? stream_known_as(pending.stream) : NULL;
  pending.capture_id = capture_id_at(call, stream, pending.stream);
  // In a capture the call only builds a graph.
  Event event = pending.capture_id ? (Event){.kind = KIND_CALL} : collective_next_event(call, &pending.collective);
  if (pending.capture_id) communicator_note_capture(call, communicator.id);
  else stream_describe(stream, &event);
  pending.returned = put_open(call, event);
  if (pending.capture_id) pending.collective.captured_stack = call->stack;

  Pending *added = carriers_add(call->thread, &pending);
  if (own->group_depth) own->in_call = added;
  else carriers_await_group(call->thread);
  forward_whole(call);
  own->in_call = NULL;
  if (has_failed(call) || !added) communicator_lose_count(communicator.id);
  if (!added) return put_return(call, pending.returned);
  added->returned.end_ns = now_ns();
  if (has_failed(call) && call->is_recorded) added->returned.error = error_id(call);
  if (!own->group_depth) carriers_end_group(call, false);
}

void on_group_start(Call *call) {
  forward_whole(call);
  call->thread->communication.group_depth += !call_error(call);
}

static void end_group(Call *call, bool is_rehearsal) {
  Communication *own = &call->thread->communication;
  // With no depth, the group began before the attach.
  if (own->group_depth && --own->group_depth) return forward_whole(call);
  carriers_await_group(call->thread);
  on_blocking_call(call);
  carriers_end_group(call, is_rehearsal);
  communicators_settle_expected(call);
}

void on_group_end(Call *call) { end_group(call, false); }
void on_group_rehearsal(Call *call) { end_group(call, true); }

void on_state_query(Call *call) {
  const int *state = pointer_at(call, 2);
  forward_whole(call);
  if (deferred_count && !call_error(call) && *state != IN_PROGRESS)
    carriers_end_deferred(call, communicator_id(pointer_at(call, 1)), *state);
}

// Makes the call, which stores so many new handles in a row. They all get the key.
static void create(Call *call, void **places, int count, uint64_t key) {
  on_blocking_call(call);
  for (int index = 0; !has_failed(call) && index < count; index++) communicator_expect(call, &places[index], key);
  if (!call->thread->communication.group_depth) communicators_settle_expected(call);
}

// An id holds an address at which its job listens, so only a hash of it leaves the process.
static uint64_t key_of_id(const void *id) { return id ? hash_text(id, UNIQUE_ID_BYTES) : 0; }

void on_init_rank(Call *call) { create(call, pointer_at(call, 1), 1, key_of_id(call->caller + 1)); }

void on_init_scalable(Call *call) {
  create(call, pointer_at(call, 1), 1, key_of_id(int_at(call, 4) > 0 ? pointer_at(call, 5) : NULL));
}

// All its ranks are in this process, so any key will do that no other has.
void on_init_all(Call *call) {
  create(call, pointer_at(call, 1), int_at(call, 2), mix(mix(0, (uint64_t)getpid()), (uint64_t)now_ns()));
}

void on_split(Call *call) {
  int color = int_at(call, 2);
  uint64_t key = communicator_child_key(pointer_at(call, 1), SERIES_SPLITS, 0, (uint64_t)color);
  create(call, pointer_at(call, 4), color != NO_COLOR, key);
}

// The ranks that are left out do not call, so shrinks are counted apart for each set of those, in whatever order.
void on_shrink(Call *call) {
  const int *excluded = pointer_at(call, 2);
  uint64_t set = 0;
  for (int index = 0; excluded && index < int_at(call, 3); index++) set += mix(0, (uint64_t)excluded[index]);
  create(call, pointer_at(call, 4), 1, communicator_child_key(pointer_at(call, 1), SERIES_SHRINKS, set, set));
}

// Before the call, because another thread may be given the same handle before it returns.
void on_destroy_communicator(Call *call) {
  carriers_end_deferred(call, communicator_id(pointer_at(call, 1)), 0);
  communicator_forget(pointer_at(call, 1));
  on_blocking_call(call);
}
