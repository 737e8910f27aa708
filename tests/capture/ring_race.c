// Four writers and a reader on one ring, for ThreadSanitizer. Prints how many events arrived and were dropped.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>

#include "core/ring.h"

enum { WRITERS = 4, EACH = 300000 };
static Ring *ring;
static _Atomic int finished;

static void *write_events(void *tid) {
  for (int64_t n = 1; n <= EACH; n++)
    ring_put_event(ring, 1, &(Event){.tid = (uint32_t)(uintptr_t)tid, .start_ns = n, .end_ns = -n});
  finished++;
  return NULL;
}

int main(void) {
  ring = ring_map(NULL, -1);
  pthread_t writers[WRITERS];
  for (uintptr_t tid = 0; tid < WRITERS; tid++) pthread_create(&writers[tid], NULL, write_events, (void *)tid);
  while (!ring->dropped_launches) continue;  // the ring must fill once, and then wrap
  int64_t last[WRITERS] = {0};
  uint64_t tail = 0;
  while (finished < WRITERS || tail < ring->head) {
    Record *record = &ring->records[tail % RING_SLOTS];
    if (record->stamp != (uint32_t)tail + 1) continue;
    assert(record->event.start_ns == -record->event.end_ns && record->event.start_ns > last[record->event.tid]);
    last[record->event.tid] = record->event.start_ns;
    ring->tail = ++tail;
  }
  for (int tid = 0; tid < WRITERS; tid++) pthread_join(writers[tid], NULL);
  printf("%lu %lu\n", tail, ring->dropped_launches);
}
