// Queries of streams and events. A loop of them is one wait, from the first that is not ready to the one that is.
#include <sys/resource.h>

#include "../core/session.h"
#include "../stacks/stacks.h"
#include "../timing/streams.h"
#include "handlers.h"

// The most that may lie between two queries of one loop: any code, or a sleep.
#define MAX_SPIN_GAP_NS 50000
#define MAX_SLEEP_GAP_NS 50000000
// Queries that find their work done wait for nothing, and count as one call only if they follow this closely.
#define MAX_REPEAT_GAP_NS 2000
// A loop that lasts longer may never end, so the trace gets it as a wait that is still open.
#define OPEN_AFTER_NS 100000000

static ThreadUsage read_usage(int64_t now) {
  struct timespec time;
  struct rusage usage;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  getrusage(RUSAGE_THREAD, &usage);
  return (ThreadUsage){.read_ns = now, .cpu_ns = time.tv_sec * 1000000000 + time.tv_nsec, .sleeps = usage.ru_nvcsw};
}

// Whether the thread has only spun or slept since its last query. One that computed did not wait.
static bool has_only_waited(Poll *poll) {
  int64_t now = now_ns(), gap_ns = now - poll->end_ns;
  // An interrupt looks like code of the thread's own, so a loop that has spun for long is allowed longer gaps.
  int64_t spun_ns = earlier(poll->end_ns - poll->start_ns, poll->queries * MAX_SPIN_GAP_NS);
  if (gap_ns < later(MAX_SPIN_GAP_NS, spun_ns / 8)) return true;
  ThreadUsage before = poll->usage;
  poll->usage = read_usage(now);
  // Until the gap, it is known to have spun.
  int64_t computed_ns = poll->usage.cpu_ns - before.cpu_ns - (poll->end_ns - before.read_ns);
  // On a busy machine a thread also loses its CPU against its will, which says nothing of what it was doing.
  bool has_slept = poll->usage.sleeps != before.sleeps;
  return gap_ns < MAX_SLEEP_GAP_NS && computed_ns < later(MAX_SPIN_GAP_NS, has_slept ? gap_ns / 2 : 0);
}

static bool continues(const Poll *poll, const Call *call, bool has_waited) {
  if (poll->epoch != call->epoch || (call_error(call) && call_error(call) != NOT_READY)) return false;
  if (poll->began_unready) return has_waited;
  return !call_error(call) && call->start_ns - poll->end_ns < MAX_REPEAT_GAP_NS;
}

static Call as_one_call(Thread *thread) {
  const Poll *poll = &thread->poll;
  return (Call){.hook = poll->hook, .runtime = poll->hook->runtime, .thread = thread, .stack = poll->stack,
                .epoch = poll->epoch, .is_recorded = true, .start_ns = poll->start_ns, .end_ns = poll->end_ns};
}

static void send(Thread *thread, bool gave_up) {
  Poll *poll = &thread->poll;
  Call call = as_one_call(thread);
  int64_t setup_ns = thread->setup_ns;
  thread->setup_ns = 0;
  poll->hook = NULL;
  if (poll->epoch == ring->epoch && poll->is_open)
    call_put_return(&call, (Return){.ticket = poll->ticket, .end_ns = poll->end_ns, .gave_up = gave_up});
  else if (poll->epoch == ring->epoch)
    call_put_finished(&call, poll->event);
  thread->setup_ns = setup_ns;
}

void poll_end(Thread *thread) { send(thread, true); }

static void end_at_thread_exit(void *thread) {
  if (((Thread *)thread)->poll.hook && !is_silent) poll_end(thread);
}

static void begin(Call *call, Event event, Word awaited) {
  Poll *poll = &call->thread->poll;
  if (!poll->has_exit_handler) __cxa_thread_atexit_impl(end_at_thread_exit, call->thread, &__dso_handle);
  *poll = (Poll){.hook = call->hook, .stack = stack_id(call), .awaited = awaited, .event = event, .epoch = call->epoch,
                 .began_unready = call_error(call), .has_exit_handler = true,
                 .start_ns = call->thread->setup_ns ?: call->start_ns, .end_ns = call->end_ns, .queries = 1};
  if (poll->began_unready) poll->usage = read_usage(call->end_ns);
}

static void extend(Call *call, Word awaited) {
  Poll *poll = &call->thread->poll;
  poll->end_ns = call->end_ns;
  poll->queries++;
  if (!poll->began_unready) return;
  poll->event.kind = KIND_WAIT;
  if (!call_error(call) && awaited == poll->awaited) return send(call->thread, false);
  if (poll->is_open || poll->end_ns - poll->start_ns < OPEN_AFTER_NS) return;
  Call whole = as_one_call(call->thread);
  poll->ticket = call_put_open(&whole, poll->event);
  poll->is_open = true;
}

void on_query(Call *call) {
  Poll *poll = &call->thread->poll;
  Word awaited = call->argument[1];
  Event event = {.kind = KIND_CALL, .link = call->argument[call->entry->event]};
  bool has_waited = poll->hook && poll->began_unready && has_only_waited(poll);
  if (call->entry->stream) {
    stream_describe(stream_of(call, stream_argument(call)), &event);
    streams_hold_flushes();
  }
  forward_timed(call);
  if (call->entry->stream) streams_allow_flushes();
  if (poll->hook && continues(poll, call, has_waited)) return extend(call, awaited);
  if (poll->hook) poll_end(call->thread);
  bool is_repeat = !call_error(call) && call->start_ns - poll->end_ns < MAX_REPEAT_GAP_NS;
  if (call_error(call) == NOT_READY || is_repeat) return begin(call, event, awaited);
  poll->end_ns = call->end_ns;
  call_put_finished(call, event);
}
