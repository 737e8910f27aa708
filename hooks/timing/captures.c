#include "captures.h"

#include <pthread.h>
#include <sys/mman.h>

#include "../communication/graph_collectives.h"
#include "../core/careful.h"
#include "../core/names.h"
#include "../core/session.h"

#define TABLE_SLOTS (1 << 12)
#define WAYS 4

// The key is a graph's handle or, while it goes on, the complement of a capture's id.
typedef struct {
  uint64_t key;
  uint32_t edition;
  void *stream;
  Capture capture;
} Slot;

static Slot table[TABLE_SLOTS][WAYS] __attribute__((aligned(PAGE_BYTES)));
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// Its slot, or else an emptied one. The lock must be held.
static Slot *claim(const Call *call, uint64_t key) {
  static uint32_t evictions;
  uint32_t edition = session_edition(call->epoch);
  Slot *ways = table[mix(0, key) % TABLE_SLOTS], *spare = &ways[evictions++ % WAYS];
  for (Slot *slot = ways; slot < ways + WAYS; slot++) {
    if (slot->key == key && slot->edition == edition) return slot;
    if (!slot->capture.id || slot->edition != edition) spare = slot;
  }
  *spare = (Slot){key, edition};
  return spare;
}

uint64_t capture_id_of(const Call *call, void *stream) {
  int status = 0;
  unsigned long long id = 0;
  const Runtime *runtime = call->runtime;
  // Plus one, since the first capture's may be 0.
  return stream && runtime->capture_info && SUCCEEDS(call, runtime->capture_info(stream, &status, &id)) && status ? id + 1 : 0;
}

void capture_add_kernel(const Call *call, void *stream, uint32_t kernel_id, uint32_t stack_id) {
  static uint32_t last_id;
  uint64_t runtimes_id = capture_id_of(call, stream);
  if (!runtimes_id) return;
  pthread_mutex_lock(&lock);
  Slot *slot = claim(call, ~runtimes_id);
  Capture *capture = &slot->capture;
  if (!capture->id) capture->id = ++last_id, slot->stream = stream;
  capture->is_branched |= slot->stream != stream;
  // One that the recorder is not told of is not counted, and the count then fits no replay.
  Fact fact = {FACT_CAPTURED, .numbers = {capture->id, kernel_id, stack_id}};
  capture->kernel_count += ring_put_fact(ring, call->epoch, fact, NULL, 0);
  pthread_mutex_unlock(&lock);
}

static void copy(const Call *call, uint64_t from_key, uint64_t to_key, bool is_last_use) {
  pthread_mutex_lock(&lock);
  Slot *from = claim(call, from_key);
  Capture capture = from->capture;
  if (is_last_use) from->capture.id = 0;
  claim(call, to_key)->capture = capture;
  pthread_mutex_unlock(&lock);
  graph_collectives_copy(call, from_key, to_key, is_last_use);
}

void capture_end(const Call *call, uint64_t capture_id, Word graph) { copy(call, ~capture_id, graph, true); }
void capture_pass_on(const Call *call, Word from_graph, Word to_graph) { copy(call, from_graph, to_graph, false); }

Capture capture_of_graph(const Call *call, Word graph) {
  pthread_mutex_lock(&lock);
  Capture capture = claim(call, graph)->capture;
  pthread_mutex_unlock(&lock);
  return capture;
}

void captures_rest(void) {
  pthread_mutex_lock(&lock);
  madvise(table, sizeof table, MADV_DONTNEED);
  pthread_mutex_unlock(&lock);
}
