#include "collector.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "../core/names.h"
#include "../core/session.h"
#include "activity.h"
#include "captures.h"
#include "reporter.h"
#include "results.h"

#define TIMERS_PER_POLL 256
#define MIN_POLL_NS 400000
#define BUSY_POLL_NS 1000000
#define IDLE_POLL_NS 5000000
#define LEFTOVER_POLL_NS 50000000
#define CHORE_INTERVAL_NS 500000000
// At exit or reset, work in flight is awaited while it makes progress, but not for ever.
#define MAX_STALL_NS 1000000000
#define QUICK_EXIT_NS 100000000
#define MAX_FORK_WAIT_NS 200000000
#define FORK_POLL_US 100

// On a cache line of its own, since every launch writes it.
static struct { _Alignas(64) _Atomic(Timer *) newest; } submitted;
static Stream *busy_streams;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // held for each round
static sem_t alarm_bell;
static bool was_started, has_stopped;
static uint64_t collected_count;
static pid_t owner;
static _Atomic int forks_under_way, waiting_holders;
static _Atomic bool has_pending, is_in_round;

void collector_submit(Timer *timer) {
  timer->next = atomic_load_explicit(&submitted.newest, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(&submitted.newest, &timer->next, timer)) continue;
}

bool collector_has_pending(void) { return submitted.newest || has_pending; }

static void take_submitted(void) {
  if (!submitted.newest) return;
  has_pending = true;
  Timer *oldest = NULL;
  for (Timer *timer = atomic_exchange(&submitted.newest, NULL), *next; timer; timer = next) {
    next = timer->next;
    timer->next = oldest;
    oldest = timer;
  }
  for (Timer *timer = oldest, *next; timer; timer = next) {
    next = timer->next;
    timer->next = NULL;
    Stream *stream = timer->stream;
    if (stream->first) {
      stream->last->next = timer;
    } else {
      stream->first = timer;
      stream->next_busy = busy_streams;
      busy_streams = stream;
    }
    stream->last = timer;
  }
}

// Once for each runtime: keeps this thread's calls out of every capture.
static void adopt(Runtime *runtime) {
  if (runtime->is_adopted) return;
  runtime->is_adopted = true;
  if (runtime->exchange_capture_mode) runtime->exchange_capture_mode(&(int){RELAXED_CAPTURE});
}

// False if the timer must wait for a later round.
static bool collect_timer(Timer *timer, int64_t now, const Device *ending) {
  if (timer->life != timer->device->life || timer->device == ending) return results_give_up(timer), true;
  if (ending) return false;
  adopt(timer->device->runtime);
  if (!clock_is_ready(timer->device, now)) return false;
  Outcome outcome = results_collect(timer, now, waiting_holders);
  if (outcome == AWAITS_RECORDS) results_look_ahead(timer->stream, now);
  return outcome == COLLECTED;
}

static void collect_stream(Stream *stream, int64_t now, const Device *ending) {
  Timer *first_done = NULL, *last_done = NULL;
  uint32_t done_count = 0;
  for (Timer *timer; (timer = stream->first) && collect_timer(timer, now, ending); collected_count++) {
    stream->first = timer->next;
    if (stream->last_previewed == timer) stream->last_previewed = NULL;
    if (done_count && (first_done->device != timer->device || done_count == TIMERS_PER_POLL)) {
      timers_return(first_done, last_done, done_count);
      done_count = 0;
    }
    if (!done_count++) first_done = timer;
    last_done = timer;
  }
  if (done_count) timers_return(first_done, last_done, done_count);
}

// Given a device that is ending, it only gives up on that device's work, which any thread may do.
static void run_round(const Device *ending) {
  take_submitted();
  int64_t now = now_ns();
  for (Stream **link = &busy_streams, *stream; (stream = *link);) {
    collect_stream(stream, now, ending);
    if (stream->first) link = &stream->next_busy;
    else *link = stream->next_busy;
  }
  results_flush();
}

static void sleep_ns(int64_t duration_ns) {
  struct timespec until = deadline_in(duration_ns);
  sem_clockwait(&alarm_bell, CLOCK_MONOTONIC, &until);
}

// Timers that come back soon are still in the cache, so a high launch rate is polled more often.
static int64_t poll_interval_ns(uint64_t collected, int64_t last_interval_ns) {
  int64_t wanted_ns = collected ? last_interval_ns * TIMERS_PER_POLL / (int64_t)collected : 2 * last_interval_ns;
  return later(MIN_POLL_NS, earlier(wanted_ns, collected || has_pending ? BUSY_POLL_NS : IDLE_POLL_NS));
}

static void begin_round(void) {
  for (is_in_round = true; forks_under_way; is_in_round = true) {
    is_in_round = false;
    usleep(FORK_POLL_US);
  }
}

static void *collect(void *unused) {
  this_thread.is_ours = true;
  pthread_setname_np(pthread_self(), "hiptrace");
  for (int64_t chores_ns = 0, recording_ns = 0, interval_ns = BUSY_POLL_NS;;) {
    pthread_mutex_lock(&lock);
    if (has_stopped) break;
    begin_round();
    uint64_t collected_before = collected_count;
    run_round(NULL);
    has_pending = busy_streams;
    interval_ns = poll_interval_ns(collected_count - collected_before, interval_ns);
    int64_t now = now_ns();
    if (ring->epoch) recording_ns = now;
    // For a while after a recording, its recorder still waits for the last results.
    bool is_over = now - recording_ns > MAX_STALL_NS || (!ring->epoch && !ring_live_seat(ring));
    if (now > chores_ns || is_over) {
      chores_ns = now + CHORE_INTERVAL_NS;
      session_check_recorder();
      timers_trim_pools(is_over);
      if (is_over) activity_rest(), names_rest(), captures_rest();
    }
    is_in_round = false;
    pthread_mutex_unlock(&lock);
    ring_prepare_pages(ring);
    if (!is_over) sleep_ns(interval_ns);
    else if (collector_has_pending()) sleep_ns(LEFTOVER_POLL_NS);
    else sem_wait(&alarm_bell);
  }
  pthread_mutex_unlock(&lock);
  return unused;
}

static bool has_work(const Device *device) {
  take_submitted();
  for (Stream *stream = busy_streams; stream; stream = stream->next_busy)
    if (!device || stream->first->device == device || stream->last->device == device) return true;
  return false;
}

bool collector_hold(const Device *device, int64_t max_wait_ns) {
  int64_t start_ns = now_ns(), progress_ns = start_ns;
  waiting_holders++;
  pthread_mutex_lock(&lock);
  for (uint64_t seen = collected_count; !has_stopped && ring->epoch && has_work(device); seen = collected_count) {
    pthread_mutex_unlock(&lock);
    sem_post(&alarm_bell);
    usleep(200);
    pthread_mutex_lock(&lock);
    int64_t now = now_ns();
    if (collected_count != seen) progress_ns = now;
    if (now - progress_ns > MAX_STALL_NS || now - start_ns > max_wait_ns) break;
  }
  waiting_holders--;
  return !has_stopped;
}

void collector_give_up(const Device *device) { run_round(device); }

void collector_release(void) { pthread_mutex_unlock(&lock); }

static void stop_at_exit(void) {
  if (!atomic_exchange(&is_collecting, false)) return;
  collector_hold(NULL, MAX_DRAIN_NS);
  has_stopped = true;
  pthread_mutex_unlock(&lock);
  reporter_await_sleep();
}

// Forked workers end this way. It can run in a signal handler, or in a vfork child that shares our memory, so it
// takes no lock, and only gives the collector a moment for what has already finished.
void on_quick_exit(Call *call) {
  int64_t deadline_ns = now_ns() + QUICK_EXIT_NS;
  while (is_collecting && ring->epoch && collector_has_pending() && getpid() == owner && now_ns() < deadline_ns) {
    sem_post(&alarm_bell);
    usleep(200);
  }
  if (was_started && getpid() == owner) ring->exit_status = EXITED | (uint8_t)call->argument[1];
  forward(call);
}

void collector_before_fork(void) {
  forks_under_way++;
  for (int64_t deadline_ns = now_ns() + MAX_FORK_WAIT_NS; is_in_round && now_ns() < deadline_ns;) usleep(FORK_POLL_US);
}

void collector_after_fork_in_parent(void) { forks_under_way--; }

void collector_after_fork_in_child(void) {
  forks_under_way = 0;
  is_collecting = is_in_round = false;
}

void collector_wake(void) {
  if (was_started) return (void)sem_post(&alarm_bell);
  was_started = true;
  owner = getpid();
  sem_init(&alarm_bell, 0, 0);
  is_collecting = session_start_thread(collect, NULL);
}

void collector_stop_at_exit(void) { atexit(stop_at_exit); }
