// Many threads write, one other process reads, and no writer ever waits.
#include "ring.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>

#define EVENT_SLOTS (RING_SLOTS / 4 * 3)
#define TEXT_BYTES sizeof(((Record *)0)->text)
#define PREPARED_SLOTS 2048  // whole pages
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#define relaxed memory_order_relaxed

Ring *ring_map(Ring *old, int fd) {
  int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  // The new ring goes on from the old one, since caches tell recordings apart by their number. It leaves a gap for
  // the threads that are still writing to the old one.
  uint32_t last_epoch = old ? old->last_epoch : 0;
  uint64_t head = old ? old->head + RING_SLOTS / 2 : 0;
  if (old && fd >= 0) old->epoch = 0;
  Ring *ring = mmap(old, sizeof(Ring), PROT_READ | PROT_WRITE, flags | (old ? MAP_FIXED : 0), fd, 0);
  if (ring == MAP_FAILED) return NULL;
  madvise(ring, sizeof(Ring), MADV_DONTDUMP);
  ring->magic = RING_MAGIC;
  ring->last_epoch = last_epoch;
  ring->tail = ring->head = head;
  return ring;
}

const Seat *ring_live_seat(const Ring *ring) {
  for (const Seat *seat = ring->seats; seat < ring->seats + RING_SEATS; seat++)
    if (seat->holder & FUTEX_TID_MASK) return seat;
  return NULL;
}

void ring_prepare_pages(Ring *ring) {
  static uint64_t prepared, last_head, first;
  static uint32_t prepared_epoch;
  uint32_t epoch = ring->epoch;
  uint64_t head = ring->head;
  // A recorder gives the pages back when it leaves.
  if (epoch != prepared_epoch) first = prepared = last_head = head;
  prepared_epoch = epoch;
  uint64_t wanted = head + 2 * PREPARED_SLOTS + 4 * (head - last_head);
  last_head = head;
  for (; epoch && prepared < wanted && prepared - first < RING_SLOTS; prepared += PREPARED_SLOTS) {
    Record *records = &ring->records[prepared % RING_SLOTS / PREPARED_SLOTS * PREPARED_SLOTS];
    madvise(records, PREPARED_SLOTS * sizeof *records, MADV_POPULATE_WRITE);
  }
}

static uint64_t reserve(Ring *ring, uint64_t count, uint64_t limit) {
  for (;;) {
    // In this order the tail cannot have passed the head.
    uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
    uint64_t head = atomic_load_explicit(&ring->head, relaxed);
    if (head + count - tail > limit) return NO_TICKET;
    if (atomic_compare_exchange_weak_explicit(&ring->head, &head, head + count, relaxed, relaxed)) return head;
  }
}

static inline void commit(Ring *ring, uint64_t position, uint16_t epoch, uint8_t type, uint8_t count,
                          const void *body, size_t bytes) {
  Record *record = &ring->records[position % RING_SLOTS];
  record->type = type;
  record->count = count;
  record->epoch = epoch;
  memcpy(record->text, body, bytes);
  atomic_store_explicit(&record->stamp, (uint32_t)position + 1, memory_order_release);
  __builtin_prefetch(&ring->records[(position + 2) % RING_SLOTS], 1);
}

bool ring_has_room(Ring *ring) {
  uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
  return atomic_load_explicit(&ring->head, relaxed) - tail < EVENT_SLOTS;
}

void ring_count_drop(Ring *ring, uint8_t kind, int64_t now_ns) {
  if (!ring->first_drop_ns) ring->first_drop_ns = now_ns;
  atomic_store_explicit(&ring->last_drop_ns, now_ns, relaxed);
  atomic_fetch_add(kind == KIND_KERNEL ? &ring->dropped_launches : &ring->dropped_others, 1);
}

uint64_t ring_put_event(Ring *ring, uint16_t epoch, const Event *event) {
  uint64_t position = reserve(ring, 1, EVENT_SLOTS);
  if (position == NO_TICKET) ring_count_drop(ring, event->kind, event->start_ns);
  else commit(ring, position, epoch, TYPE_EVENT, 0, event, sizeof *event);
  return position;
}

bool ring_put(Ring *ring, uint16_t epoch, uint8_t type, uint8_t count, const void *body, size_t bytes) {
  uint64_t position = reserve(ring, 1, RING_SLOTS);
  if (position != NO_TICKET) commit(ring, position, epoch, type, count, body, bytes);
  return position != NO_TICKET;
}

bool ring_put_fact(Ring *ring, uint16_t epoch, Fact fact, const void *text, size_t text_bytes) {
  uint64_t text_slots = (text_bytes + TEXT_BYTES - 1) / TEXT_BYTES;
  uint64_t position = reserve(ring, 1 + text_slots, fact.what == FACT_IMAGE ? RING_SLOTS / 2 : RING_SLOTS);
  if (position == NO_TICKET) return false;
  for (uint64_t slot = 0; slot < text_slots; slot++) {
    size_t done = slot * TEXT_BYTES, rest = text_bytes - done;
    commit(ring, position + 1 + slot, epoch, TYPE_TEXT, 0, (const char *)text + done,
           rest < TEXT_BYTES ? rest : TEXT_BYTES);
  }
  // Last, so that the reader finds the fact whole or not at all.
  fact.text_bytes = (uint32_t)text_bytes;
  commit(ring, position, epoch, TYPE_FACT, 0, &fact, sizeof fact);
  return true;
}
