#include "communicators.h"

#include <pthread.h>

#include "../core/careful.h"
#include "../core/names.h"
#include "../core/session.h"
#include "tree.h"

typedef struct {
  uint64_t key;
  uint32_t count;
} Counter;

typedef struct Known {
  struct Known *next;
  void *handle;  // NULL until the library has stored it at the place
  void **place;
  const Thread *maker;
  uint64_t key;
  Communicator facts;
  int rank;
  bool is_counted;
  uint32_t unseen_capture_count, announced_edition;
  uint16_t captured_epoch;
  void *counters;
} Known;

_Atomic uint32_t unseen_capture_count;
static Known *newest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // never held across a call of the library

#define FIRST_WHERE(condition) ({ Known *each = newest; while (each && !(condition)) each = each->next; each; })

static Known *add(void) {
  static uint32_t last_id;
  Known *known = malloc(sizeof *known);
  if (!known) return NULL;
  *known = (Known){newest, .facts = {++last_id, -1, -1}, .rank = -1, .unseen_capture_count = unseen_capture_count};
  return newest = known;
}

static void drop(Known *known) {
  if (!known) return;
  Known **link = &newest;
  while (*link != known) link = &(*link)->next;
  *link = known->next;
  tdestroy(known->counters, free);
  free(known);
}

// The place may have been on a stack that has ended since.
static void *handle_at(void **place) {
  void *handle = NULL;
  read_with_care(&handle, place, sizeof handle);
  return handle;
}

static void adopt(Known *known, void *handle) {
  drop(FIRST_WHERE(each->handle == handle));
  known->handle = handle;
}

static uint32_t count(Known *known, uint8_t series, uint64_t detail) {
  uint64_t key = mix(mix(0, series), detail);
  Counter *counter = tree_find(&known->counters, key) ?: tree_add(&known->counters, key, sizeof *counter);
  if (!counter) known->is_counted = false;
  return counter ? ++counter->count : 0;
}

static void announce(const Call *call, Known *known) {
  uint32_t edition = session_edition(call->epoch);
  if (!call->is_recorded || known->announced_edition == edition) return;
  Fact fact = {FACT_COMMUNICATOR, .numbers = {known->facts.id, (int64_t)known->key, known->facts.size, known->rank}};
  if (ring_put_fact(ring, call->epoch, fact, NULL, 0)) known->announced_edition = edition;
}

// These calls make the checks that the program's own next call makes, and then read a field.
static void ask(const Call *call, void *handle) {
  const Questions *questions = call->runtime->own;
  int size, rank, ordinal = -1;
  if (!questions || !questions->size || !questions->rank) return;
  call->thread->is_ours = true;
  bool has_answered = !questions->size(handle, &size) && !questions->rank(handle, &rank);
  if (has_answered && questions->ordinal) questions->ordinal(handle, &ordinal);
  call->thread->is_ours = false;
  pthread_mutex_lock(&lock);
  Known *known = has_answered ? FIRST_WHERE(each->handle == handle) : NULL;
  if (known) {
    known->facts = (Communicator){known->facts.id, size, ordinal};
    known->rank = rank;
    known->announced_edition = 0;
  }
  pthread_mutex_unlock(&lock);
}

// One that does not block is made on another thread, so its handle may first be met when the program uses it.
static Known *find_or_add(void *handle) {
  Known *known = FIRST_WHERE(each->handle == handle);
  if (known) return known;
  known = FIRST_WHERE(!each->handle && handle_at(each->place) == handle) ?: add();
  if (known) known->handle = handle;
  return known;
}

static Communicator look_up(const Call *call, void *handle) {
  pthread_mutex_lock(&lock);
  Known *known = handle ? find_or_add(handle) : NULL;
  if (known) announce(call, known);
  Communicator facts = known ? known->facts : (Communicator){0, -1, -1};
  pthread_mutex_unlock(&lock);
  return facts;
}

Communicator communicator_of(const Call *call, void *handle) {
  Communicator facts = look_up(call, handle);
  if (!facts.id || facts.size >= 0 || !call->is_recorded) return facts;
  ask(call, handle);
  return look_up(call, handle);
}

void communicator_expect(const Call *call, void **place, uint64_t key) {
  pthread_mutex_lock(&lock);
  drop(FIRST_WHERE(!each->handle && each->place == place));
  Known *known = add();
  if (known) {
    known->place = place;
    known->maker = call->thread;
    known->key = key;
    known->is_counted = true;
    if (*place) adopt(known, *place);
  }
  pthread_mutex_unlock(&lock);
}

void communicators_settle_expected(const Call *call) {
  for (;;) {
    pthread_mutex_lock(&lock);
    Known *known = FIRST_WHERE(each->maker == call->thread);
    void *handle = !known || call_error(call) ? NULL : known->handle ?: handle_at(known->place);
    if (known) known->maker = NULL;
    if (known && !known->handle && handle) adopt(known, handle);
    pthread_mutex_unlock(&lock);
    if (!known) return;
    communicator_of(call, handle);
  }
}

uint64_t communicator_child_key(void *parent, uint8_t series, uint64_t counted_detail, uint64_t detail) {
  pthread_mutex_lock(&lock);
  Known *known = parent ? find_or_add(parent) : NULL;
  uint32_t number = known && known->key ? count(known, series, counted_detail) : 0;
  uint64_t key = number ? mix(mix(mix(known->key, series), number), detail) : 0;
  pthread_mutex_unlock(&lock);
  return key;
}

uint32_t communicator_count(const Call *call, uint32_t id, uint8_t series, int peer) {
  uint32_t number = 0;
  pthread_mutex_lock(&lock);
  Known *known = FIRST_WHERE(each->facts.id == id);
  if (known) {
    announce(call, known);
    bool may_have_missed_replays = known->unseen_capture_count != unseen_capture_count ||
                                   (known->captured_epoch && known->captured_epoch != call->epoch);
    if (may_have_missed_replays) known->is_counted = false;
    if (known->is_counted) number = count(known, series, series == SERIES_COLLECTIVES ? 0 : (uint64_t)peer);
  }
  pthread_mutex_unlock(&lock);
  return number;
}

void communicator_note_capture(const Call *call, uint32_t id) {
  pthread_mutex_lock(&lock);
  Known *known = FIRST_WHERE(each->facts.id == id);
  if (known && !known->captured_epoch) known->captured_epoch = call->epoch;
  pthread_mutex_unlock(&lock);
}

void communicator_lose_count(uint32_t id) {
  pthread_mutex_lock(&lock);
  Known *known = FIRST_WHERE(each->facts.id == id);
  if (known) known->is_counted = false;
  pthread_mutex_unlock(&lock);
}

uint32_t communicator_id(void *handle) {
  pthread_mutex_lock(&lock);
  Known *known = handle ? FIRST_WHERE(each->handle == handle) : NULL;
  uint32_t id = known ? known->facts.id : 0;
  pthread_mutex_unlock(&lock);
  return id;
}

void communicator_forget(void *handle) {
  pthread_mutex_lock(&lock);
  if (handle) drop(find_or_add(handle));
  pthread_mutex_unlock(&lock);
}
