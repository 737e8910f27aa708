#include "work.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#include "../calls/events.h"
#include "../communication/carriers.h"
#include "../core/session.h"
#include "activity.h"
#include "collector.h"
#include "idle_sampler.h"
#include "intervals.h"
#include "sampling.h"

// After a longer silence a start marker costs nothing that matters, and guards against work that no hook saw.
#define MAX_CHAIN_AGE_NS 5000000
// A launch can block on a full queue. Other threads then go on without the lock, and are timed by a pair.
#define MAX_LOCK_WAIT_NS 20000000
// Transfers and replays get markers until a record has been proved. A burst that outruns the proof is spared them after
// so many, until the collector has had so long for it. If the proof then fails, those few go untimed.
#define MAX_PROOFS 12
#define MAX_TRUST_AHEAD_NS 50000000
// A call that takes longer may have lost its CPU, even on a platform whose calls are slow anyway.
#define STALLED_CALL_NS 200000
// A runtime's first launch pages in the code that follows its submission, so it returns tens of microseconds late.
#define MAX_COLD_RETURN_NS 100000
#define FIRST_CALIBRATING_MARKER 16

bool work_open(Call *call, Work *work, void *passed_stream) {
  work->handle = stream_handle(call, passed_stream);
  work->stream = stream_of(call, work->handle);
  if ((work->is_captured = stream_is_capturing(call, work->stream, work->handle))) return false;
  if (!ring_has_room(ring)) {
    ring_count_drop(ring, work->event.kind, now_ns());
    devices_break_chains();
    return false;
  }
  stream_describe(work->stream, &work->event);
  return true;
}

void work_pass(Call *call, const Work *work) {
  if (work->is_captured) forward_recorded(call);
  else forward(call);
}

void work_offer(const Call *call, const Work *work, uint64_t ticket) {
  if (may_carry(call->thread) && work->stream && !call_error(call))
    carriers_note_work(call, work->handle, work->stream->device->info.ordinal, &work->event, ticket);
}

// A collective's time is mostly waiting for other ranks, so no sample of the others can stand for it.
static bool may_communicate(const Call *call, const Work *work) {
  return work->communicates || call->thread->communication.visit || deferred_count;
}

static uint8_t planned_status(const Call *call, Work *work) {
  uint32_t name = work->event.name;
  if (ring->no_timing || !work->stream || !call->runtime->elapsed_ms || !is_collecting ||
      (ring->filters && name && ring->skip[name % RING_SKIP_SLOTS] == name))
    return STATUS_UNTIMED;
  bool is_picked = !ring->overhead_ppm || may_communicate(call, work) ||
                   sampling_picks(call->thread, &work->event, work->stream->device);
  return is_picked ? STATUS_UNFINISHED : STATUS_SAMPLED_OUT;
}

static bool lock_stream(Stream *stream) {
  if (!pthread_mutex_trylock(&stream->lock)) return true;
  struct timespec deadline = deadline_in(MAX_LOCK_WAIT_NS);
  // This thread holds it already if a signal handler left its last call by longjmp.
  int status = pthread_mutex_clocklock(&stream->lock, CLOCK_MONOTONIC, &deadline);
  return !status || status == EDEADLK;
}

void work_abandon_timer(Work *work) {
  if (work->timer) {
    activity_forget(work->timer);
    timer_return(work->timer);
  }
  work->timer = NULL;
  work->is_reported = false;
  work->event.status = STATUS_UNTIMED;
}

// Whether the thread has lost its CPU since this was last asked.
static bool was_preempted(Thread *thread) {
  struct rusage usage = {0};
  getrusage(RUSAGE_THREAD, &usage);
  bool has_changed = usage.ru_nivcsw != thread->preemption_count;
  thread->preemption_count = usage.ru_nivcsw;
  return has_changed;
}

// It may have lost its CPU, or waited for a lock whose holder had.
static bool was_held_up(const Call *call, const Work *work) {
  int64_t call_ns = call->end_ns - call->start_ns;
  if (call_ns <= MAX_DOUBT_NS) return false;
  bool is_explained = work->may_load_code || (call->runtime->platform->submits_last && call_ns < STALLED_CALL_NS);
  return !is_explained || was_preempted(call->thread);
}

static bool wants_records(const Runtime *runtime, const Work *work) {
  // Where the other kernels' durations are exact, that of one which cannot be bound should be too.
  return work->event.kind != KIND_KERNEL || (runtime->binds && (!work->can_bind || runtime->bound_needs_report));
}

// Replays count apart, since they are few and long, and each one that went untimed would be a large loss.
static _Atomic uint32_t *proofs_of(Runtime *runtime, const Work *work) {
  return work->event.kind == KIND_REPLAY ? &runtime->replay_proofs : &runtime->other_proofs;
}

static bool expects_true_records(Runtime *runtime, const Work *work) {
  if (runtime->agreed_count) return true;
  int64_t since_ns = runtime->proving_since_ns;
  return *proofs_of(runtime, work) >= MAX_PROOFS && (!since_ns || now_ns() - since_ns < MAX_TRUST_AHEAD_NS);
}

static bool can_do_without_events(Runtime *runtime, const Work *work) {
  // Records come in batches, so they alone could not tell which kernel hangs.
  if (work->event.kind == KIND_KERNEL) return false;
  // Where a replay is the first profiled command of its batch, HIP 6.3 can give its kernels each other's times.
  if (work->event.kind == KIND_REPLAY && !runtime->bound_needs_report) return false;
  return work->is_reported && (work->ends_inside || stream_can_be_flushed(work->stream)) &&
         expects_true_records(runtime, work);
}

// A slow host cannot send two markers as close together as the GPU runs them, unless they queue behind work. So a start
// marker that is not needed is added now and then, ever more rarely, to stand right after the last end marker.
static bool is_time_to_calibrate(Stream *stream) {
  uint64_t count = ++stream->chained_count;
  return count >= FIRST_CALIBRATING_MARKER && !(count & (count - 1));
}

void work_begin(Call *call, Work *work) {
  work->event.status = planned_status(call, work);
  if (work->event.status != STATUS_UNFINISHED) return;
  Runtime *runtime = call->runtime;
  Stream *stream = work->stream;
  Device *device = stream->device;
  work->is_reported = wants_records(runtime, work) && activity_is_available(runtime, call->epoch);
  bool is_bound = work->can_bind && runtime->binds && (work->is_reported || !runtime->bound_needs_report);
  bool has_end = !can_do_without_events(runtime, work);
  work->holds_lock = !work->waits_inside && lock_stream(stream);
  bool had_company = false;
  if (has_end && !is_bound && runtime->platform->shares_queues) {
    uint64_t ended_count = device->ended_count;
    work->turn = ++device->begun_count;
    had_company = ended_count != work->turn - 1;
  }
  bool is_chained = work->holds_lock && device->chained_stream == stream, needs_start;
  if (!has_end || (is_bound && runtime->bound_needs_report)) needs_start = false;
  else if (!is_bound)
    needs_start = !is_chained || now_ns() - stream->last_submit_ns > MAX_CHAIN_AGE_NS || is_time_to_calibrate(stream);
  else needs_start = !device->bound_reference && (!work->holds_lock || stream->bound_id != stream->id);

  Timer *timer = work->timer = timer_take(call, device, needs_start);
  if (!timer) return work_abandon_timer(work);
  if (!device->has_exit_handler && !atomic_exchange(&device->has_exit_handler, true)) collector_stop_at_exit();
  timer->stream = stream;
  timer->was_on_stream |= has_end && !is_bound;
  timer->use = (typeof(timer->use)){
    .stream_id = stream->id, .epoch = call->epoch, .shape = sampling_shape(&work->event), .kind = work->event.kind,
    .is_bound = is_bound, .is_chained = is_chained, .has_start = needs_start, .has_end = has_end,
    .stratum = work->event.stratum, .had_company = had_company, .is_ordered = work->holds_lock && !work->may_overtake};
  if (work->may_load_code) was_preempted(call->thread);
  if (!needs_start || is_bound) return;
  timer->use.opened_ns = now_ns();
  if (!SUCCEEDS(call, runtime->record_event(timer->start, work->handle))) work_abandon_timer(work);
}

void work_end(Call *call, Work *work) {
  Timer *timer = work->timer;
  Runtime *runtime = call->runtime;
  if (call_error(call)) {
    // Any further call on this thread could overwrite the error that the program is about to ask for.
    work_abandon_timer(work);
    work->event.status = STATUS_FAILED;
    return;
  }
  if (!timer) return;
  activity_untag_thread(timer);
  if (timer->use.has_end) {
    bool is_marked = SUCCEEDS(call, runtime->record_event(timer->end, work->handle));
    timer->use.marked_ns = now_ns();
    if (timer->use.question_count && *proofs_of(runtime, work) < MAX_PROOFS) ++*proofs_of(runtime, work);
    if (!is_marked) work_abandon_timer(work);
  } else if (!timer->use.question_count) {
    // The runtime made no command of it, as with a copy between two places on the host.
    work_abandon_timer(work);
    if (runtime->agreed_count && is_reporting_to_us(runtime)) work->event.status = STATUS_DONE;
  }
}

void work_forward(Call *call, Work *work) {
  if (work->is_reported) activity_tag(work->timer, NULL);
  forward_timed(call);
  work_end(call, work);
}

static void describe_call(const Call *call, const Work *work, Timer *timer) {
  Runtime *runtime = call->runtime;
  bool starts_at_once = work->waits_inside || runtime->launches_block;
  timer->use.was_cold = work->may_load_code && !timer->use.is_bound && !runtime->platform->submits_last &&
                        !atomic_exchange(&runtime->has_launched, true);
  int64_t return_ns = timer->use.was_cold ? MAX_COLD_RETURN_NS : runtime->platform->after_submit_ns;
  timer->use.call_start_ns = call->start_ns;
  timer->use.call_end_ns = call->end_ns;
  timer->use.submit_ns = starts_at_once ? call->start_ns : later(call->start_ns, call->end_ns - return_ns);
  timer->use.was_held_up = !starts_at_once && was_held_up(call, work);
  timer->use.is_staged = work->event.kind == KIND_COPY && work->event.host_memory == HOSTMEMORY_PAGEABLE;
  timer->use.ends_inside = work->ends_inside;
}

void work_close(Call *call, Work *work) {
  Timer *timer = work->timer;
  Stream *stream = work->stream;
  if (work->turn && timer) timer->use.had_company |= stream->device->begun_count != work->turn;
  work->ticket = call_put_event(call, &work->event);
  if (timer) {
    timer->use.ticket = work->ticket;
    timer->use.stack = work->event.origin;
    describe_call(call, work, timer);
    if (work->holds_lock) {
      stream->last_submit_ns = call->end_ns;
      if (timer->use.is_bound) stream->bound_id = stream->id;
    }
    if (!timer->use.is_bound) stream->marker_count += timer->use.has_end + timer->use.has_start;
    Stream *chained = timer->use.is_ordered && timer->use.has_end && !timer->use.had_company ? stream : NULL;
    if (stream->device->chained_stream != chained) stream->device->chained_stream = chained;
    collector_submit(timer);
  } else {
    stream_break_chain(stream);
  }
  if (work->turn) stream->device->ended_count++;
  if (work->holds_lock) pthread_mutex_unlock(&stream->lock);
  work_offer(call, work, work->ticket);
  idle_sampler_note_work(call);
}
