#include "work.h"

#include <errno.h>
#include <string.h>

#include "activity.h"
#include "collector.h"
#include "sampling.h"
#include "session.h"

// After a longer silence a start marker costs nothing that matters, and guards against work that no hook saw.
#define MAX_CHAIN_AGE_NS 5000000
// A launch can block on a full queue. Other threads then go on without the lock, and are timed by a pair.
#define MAX_LOCK_WAIT_NS 20000000

bool work_open(Call *call, Work *work, void *passed_stream) {
  work->handle = stream_handle(call, passed_stream);
  work->stream = stream_of(call, work->handle);
  if (stream_is_capturing(call, work->stream, work->handle)) return false;
  if (!ring_has_room(ring)) {
    ring_count_drop(ring, work->event.kind, now_ns());
    devices_break_chains();
    return false;
  }
  stream_describe(work->stream, &work->event);
  return true;
}

static uint8_t planned_status(const Call *call, Work *work) {
  uint32_t name = work->event.name;
  if (ring->no_timing || !work->stream || !call->runtime->elapsed_ms || !collector_is_running() ||
      (ring->filters && name && ring->skip[name % RING_SKIP_SLOTS] == name))
    return STATUS_UNTIMED;
  bool is_picked = !ring->overhead_ppm || sampling_picks(call->thread, &work->event, work->stream->device);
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
    device_return_timer(work->timer);
  }
  work->timer = NULL;
  work->event.status = STATUS_UNTIMED;
}

void work_begin(Call *call, Work *work) {
  work->event.status = planned_status(call, work);
  if (work->event.status != STATUS_UNFINISHED) return;
  Stream *stream = work->stream;
  Device *device = stream->device;
  bool is_bound = work->can_bind && call->runtime->binds;
  work->holds_lock = !work->waits_inside && lock_stream(stream);
  bool is_chained = work->holds_lock && device->chained_stream == stream, needs_start;
  if (!is_bound) needs_start = !is_chained || now_ns() - stream->last_submit_ns > MAX_CHAIN_AGE_NS;
  else if (call->runtime->bound_needs_report) needs_start = false;
  else needs_start = !device->bound_reference && (!work->holds_lock || stream->bound_id != stream->id);

  Timer *timer = work->timer = device_take_timer(call, device, needs_start);
  if (!timer) return work_abandon_timer(work);
  timer->stream = stream;
  timer->was_on_stream |= !is_bound;
  timer->use = (typeof(timer->use)){
    .stream_id = stream->id, .epoch = call->epoch, .shape = sampling_shape(&work->event), .kind = work->event.kind,
    .is_bound = is_bound, .is_chained = is_chained,
    .has_start = needs_start, .is_ordered = work->holds_lock && !work->may_overtake};
  if (!needs_start || is_bound) return;
  timer->use.opened_ns = now_ns();
  if (!succeeded(call, call->runtime->record_event(timer->start, work->handle))) work_abandon_timer(work);
}

void work_end(Call *call, Work *work) {
  Timer *timer = work->timer;
  if (call_error(call)) {
    // Any further call on this thread could overwrite the error that the program is about to ask for.
    work_abandon_timer(work);
    work->event.status = STATUS_FAILED;
  } else if (timer && !timer->use.is_bound) {
    activity_untag_thread(timer);
    int status = call->runtime->record_event(timer->end, work->handle);
    timer->use.call_end_ns = call->end_ns;
    timer->use.marked_ns = now_ns();
    if (!succeeded(call, status)) work_abandon_timer(work);
  }
}

void work_close(Call *call, Work *work) {
  Timer *timer = work->timer;
  Stream *stream = work->stream;
  uint64_t ticket = call_put_event(call, &work->event);
  if (timer) {
    timer->use.ticket = ticket;
    timer->use.call_start_ns = call->start_ns;
    timer->use.submit_ns = work->waits_inside || call->runtime->launches_block
                             ? call->start_ns
                             : later(call->start_ns, call->end_ns - call->runtime->platform->after_submit_ns);
    if (work->holds_lock) {
      stream->last_submit_ns = call->end_ns;
      if (timer->use.is_bound) stream->bound_id = stream->id;
    }
    if (!timer->use.is_bound) stream->marker_count += 1 + timer->use.has_start;
    Stream *chained = timer->use.is_ordered ? stream : NULL;
    if (stream->device->chained_stream != chained) stream->device->chained_stream = chained;
    collector_submit(timer);
  } else {
    stream_break_chain(stream);
  }
  if (work->holds_lock) pthread_mutex_unlock(&stream->lock);
}
