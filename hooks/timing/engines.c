#include "engines.h"

#include "activity.h"

#define SLOT_BITS 15
#define WAYS 8
#define TIMESTAMP_FREQUENCY 3

typedef struct {
  Word signal;
  uint64_t tag;
} Piece;

// A piece that loses its place to another is missed, and its copy then keeps the record's time.
static Piece pieces[1 << SLOT_BITS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The signal's own place, or else the one with the oldest tag. An empty one has the tag 0.
static Piece *place_of(Word signal) {
  size_t first = signal * GOLDEN_RATIO >> (64 - SLOT_BITS);
  Piece *oldest = &pieces[first];
  for (size_t way = 0; way < WAYS; way++) {
    Piece *piece = &pieces[first ^ way];
    if (piece->signal == signal) return piece;
    if (piece->tag < oldest->tag) oldest = piece;
  }
  return oldest;
}

// Gives the signal a new tag, or none. Returns the one that it had.
static uint64_t exchange_tag(Word signal, uint64_t tag) {
  pthread_mutex_lock(&lock);
  Piece *piece = place_of(signal);
  uint64_t before = piece->signal == signal ? piece->tag : 0;
  if (tag || before) *piece = (Piece){tag ? signal : 0, tag};
  pthread_mutex_unlock(&lock);
  return before;
}

void on_engine_copy(Call *call) {
  uint64_t tag = this_thread.activity.tag;
  // One of these functions may call another, with the same signal.
  if (exchange_tag(call->argument[call->entry->event], tag) != tag && tag) this_thread.activity.piece_count++;
  forward(call);
}

static int64_t ticks_to_ns(const Runtime *hsa, uint64_t ticks) {
  static _Atomic uint64_t known_hertz;
  uint64_t hertz = known_hertz;
  if (!hertz && (!hsa->system_info || hsa->system_info(TIMESTAMP_FREQUENCY, &hertz) || !hertz)) return 0;
  known_hertz = hertz;
  return (int64_t)((__uint128_t)ticks * 1000000000 / hertz);
}

void on_engine_copy_time(Call *call) {
  forward(call);
  uint64_t tag = call_error(call) ? 0 : exchange_tag(call->argument[1], 0);
  if (!tag) return;
  const uint64_t *ticks = pointer_at(call, 2);
  activity_add_piece(tag, ticks_to_ns(call->runtime, ticks[0]), ticks_to_ns(call->runtime, ticks[1]));
}
