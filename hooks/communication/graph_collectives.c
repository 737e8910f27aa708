#include "graph_collectives.h"

#include <pthread.h>
#include <string.h>

#include "../calls/events.h"
#include "../core/session.h"
#include "tree.h"

typedef struct {
  uint64_t key;
  uint16_t epoch;  // A handle of an earlier recording may have been reused unseen.
  size_t count;
  Collective *collectives;
} Graph;

static void *graphs;
static _Atomic bool has_any;  // spares all other programs the lock
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static Graph *find(const Call *call, uint64_t key) {
  Graph *graph = tree_find(&graphs, key);
  return graph && graph->epoch == call->epoch ? graph : NULL;
}

static void drop(uint64_t key) {
  Graph *graph = tree_find(&graphs, key);
  if (!graph) return;
  tdelete(graph, &graphs, tree_compare);
  free(graph->collectives);
  free(graph);
}

static void lose_counts(const Collective *collectives, size_t count) {
  while (count--) communicator_lose_count(collectives[count].communicator);
}

static void append(const Call *call, uint64_t key, const Collective *collectives, size_t count) {
  if (!find(call, key)) drop(key);
  Graph *graph = find(call, key) ?: tree_add(&graphs, key, sizeof *graph);
  Collective *all = graph ? reallocarray(graph->collectives, graph->count + count, sizeof *all) : NULL;
  if (!all) return lose_counts(collectives, count);
  memcpy(all + graph->count, collectives, count * sizeof *all);
  *graph = (Graph){key, call->epoch, graph->count + count, all};
  has_any = true;
}

void graph_collectives_add(const Call *call, uint64_t capture_id, const Collective *collective) {
  pthread_mutex_lock(&lock);
  append(call, ~capture_id, collective, 1);
  pthread_mutex_unlock(&lock);
}

void graph_collectives_copy(const Call *call, uint64_t from_key, uint64_t to_key, bool is_last_use) {
  if (!has_any || from_key == to_key) return;
  pthread_mutex_lock(&lock);
  const Graph *from = find(call, from_key);
  drop(to_key);
  if (from && to_key) append(call, to_key, from->collectives, from->count);
  if (is_last_use) drop(from_key);
  pthread_mutex_unlock(&lock);
}

bool graph_has_collectives(const Call *call, uint64_t graph) {
  if (!has_any) return false;
  pthread_mutex_lock(&lock);
  bool is_found = find(call, graph);
  pthread_mutex_unlock(&lock);
  return is_found;
}

void graph_collectives_replay(Call *call, uint64_t key, const Event *replay, uint64_t ticket, bool has_inside) {
  pthread_mutex_lock(&lock);
  const Graph *graph = find(call, key);
  for (size_t index = 0; graph && index < graph->count; index++) {
    const Collective *collective = &graph->collectives[index];
    Event event = collective_next_event(call, collective);
    event.status = STATUS_DONE;
    event.stream = replay->stream;
    event.device = replay->device;
    event.link = ticket;
    event.kernel_number = has_inside && collective->kernel ? collective->kernel_number : 0;
    if (ticket != NO_TICKET) call_put_event(call, &event);
    else if (call->is_recorded) ring_count_drop(ring, KIND_COLLECTIVE, now_ns());
  }
  pthread_mutex_unlock(&lock);
}

void graph_collectives_lose_count(const Call *call, uint64_t key) {
  pthread_mutex_lock(&lock);
  const Graph *graph = find(call, key);
  if (graph) lose_counts(graph->collectives, graph->count);
  pthread_mutex_unlock(&lock);
}
