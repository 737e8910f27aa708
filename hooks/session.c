#include "session.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "collector.h"
#include "entry/resident.h"
#include "names.h"

Ring *ring;
_Atomic bool seeks_recorder, gpu_was_used;
bool is_silent;
_Thread_local Thread this_thread;

// A signal handler may fork, so the three fork handlers take no lock and touch no thread-local storage.
static void after_fork_in_child(void) {
  is_silent = gpu_was_used;
  seeks_recorder = !is_silent;
  ring_map(ring, -1);
  collector_after_fork_in_child();
  names_after_fork();
  resident_after_fork(is_silent);
}

bool session_open_ring(int fd) {
  Ring *mapped = ring_map(ring, fd);
  if (!mapped || ring) return mapped;
  ring = mapped;
  pthread_atfork(collector_before_fork, collector_after_fork_in_parent, after_fork_in_child);
  return true;
}

// Where the ring can be opened, as pid << 32 | descriptor, or 0 if no recorder has it.
EXPORT uint64_t hiptrace_find_recorder(void) {
  const Seat *seat = ring ? ring_live_seat(ring) : NULL;
  return seat ? (uint64_t)seat->pid << 32 | seat->fd : 0;
}

void session_join(Thread *thread, uint16_t epoch) {
  if ((uint16_t)thread->edition != epoch) {
    thread->tid = (uint32_t)gettid();
    thread->range_depth = 0;
    thread->launch_site = NULL;
    thread->is_configured = false;
  }
  thread->edition = session_edition(epoch);
  char name[16] = "";
  prctl(PR_GET_NAME, name);
  ring_put_fact(ring, epoch, (Fact){FACT_THREAD, .numbers = {thread->tid}}, name, strlen(name));
}

void session_check_recorder(void) {
  // A recorder takes its seat before it sets the epoch.
  uint32_t epoch = ring->epoch;
  if (epoch && !ring_live_seat(ring) && atomic_compare_exchange_strong(&ring->epoch, &epoch, 0))
    madvise(ring->records, sizeof ring->records, MADV_REMOVE);
}

void session_note(uint16_t epoch, const char *text) {
  ring_put_fact(ring, epoch, (Fact){.what = FACT_NOTE}, text, strlen(text));
}
