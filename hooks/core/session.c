#include "session.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((used)) Ring *ring;  // entry/arrival.S reads it
bool is_silent;
_Thread_local Thread this_thread;
Runtime runtimes[MAX_RUNTIMES];
_Atomic size_t runtime_count;

void session_introduce(Thread *thread, uint16_t epoch) {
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

bool session_start_thread(void *(*run)(void *), void *argument) {
  // The thread inherits a full mask, so that the program's signals go to the program's threads.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  bool has_started = !pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (has_started) pthread_detach(thread);
  return has_started;
}

void session_note(uint16_t epoch, const char *text) {
  ring_put_fact(ring, epoch, (Fact){.what = FACT_NOTE}, text, strlen(text));
}
