#include "results.h"

#include "../core/session.h"
#include "activity.h"
#include "graph_work.h"
#include "intervals.h"
#include "sampling.h"

#define MIN_CHECKS 16
#define MAX_UNCHECKED 63
#define MAX_UNCHECKED_NS 20000000
#define LOOK_AHEAD_INTERVAL_NS 10000000
// Records that are merely on their way come sooner than this.
#define PREVIEW_AFTER_NS 100000000

static Result batch[RESULTS_PER_RECORD];
static uint8_t batch_count;
static uint16_t batch_epoch;

bool results_flush(void) {
  // A recorder that has been replaced will not ask for them.
  if (batch_count && batch_epoch == ring->last_epoch &&
      !ring_put(ring, batch_epoch, TYPE_RESULTS, batch_count, batch, sizeof batch) && ring->epoch)
    return false;
  batch_count = 0;
  return true;
}

static bool make_room(const Timer *timer) {
  return (batch_count < RESULTS_PER_RECORD && batch_epoch == timer->use.epoch) || results_flush();
}

static void send(const Timer *timer, Interval interval, bool is_provisional) {
  if (timer->use.ticket == NO_TICKET) return;
  batch_epoch = timer->use.epoch;
  uint64_t duration_ns = (uint64_t)(interval.end_ns - interval.start_ns);
  batch[batch_count++] = (Result){timer->use.ticket, interval.start_ns, duration_ns, is_provisional, interval.method};
}

void results_give_up(Timer *timer) {
  activity_forget(timer);
  if (make_room(timer)) send(timer, (Interval){0}, false);
}

static void begin_after(Predecessor *before, const Timer *timer) {
  if (before->stream_id != timer->use.stream_id) *before = (Predecessor){timer->use.stream_id, INT64_MIN};
}

static void end_with_event(Predecessor *before, const Timer *timer, int64_t event_gpu_ns) {
  before->event_gpu_ns = event_gpu_ns;
  before->was_marker = event_gpu_ns != INT64_MIN && !timer->use.is_bound && timer->use.is_ordered;
}

// Moves an interval to the host's clock, so that the work follows its call and the work before it. Returns by how much
// it had to be pushed for that. A duration is never changed, because it is known better than the clocks' offset.
static int64_t place(const Timer *timer, Predecessor *before, Interval *interval) {
  interval->start_ns = earlier(interval->start_ns, interval->end_ns);
  int64_t offset_ns = timer->device->clock.host_minus_gpu_ns, start_ns = interval->start_ns + offset_ns;
  int64_t earliest_ns = timer->use.call_start_ns;
  if (timer->use.is_ordered || start_ns > before->end_ns - ROUNDING_NS) earliest_ns = later(earliest_ns, before->end_ns);
  int64_t pushed_ns = later(0, earliest_ns - start_ns);
  interval->start_ns += offset_ns + pushed_ns;
  interval->end_ns += offset_ns + pushed_ns;
  before->end_ns = later(before->end_ns, interval->end_ns);
  return pushed_ns;
}

static Interval estimate(Timer *timer, const Predecessor *before, int64_t end_ns) {
  if (!timer->use.has_end) return interval_from_call(timer);
  bool has_own_duration = timer->use.is_bound && !timer->device->runtime->bound_needs_report;
  Interval interval = has_own_duration ? interval_from_bound(timer, end_ns) : (Interval){0};
  return interval.method ? interval : interval_from_markers(timer, before, end_ns);
}

static int read_end(Timer *timer, int64_t *end_ns) {
  return timer->device->clock.anchor ? clock_read(timer->device, timer->end, end_ns) : 1;
}

static void send_final(Timer *timer, Interval interval, bool is_from_records, int64_t gpu_minus_report_ns) {
  if (interval.method) {
    bool is_negative = interval.end_ns < interval.start_ns;
    int64_t pushed_ns = place(timer, &timer->stream->collected, &interval);
    if (is_negative || pushed_ns > ROUNDING_NS) ring->adjusted_times++;
    if (ring->overhead_ppm && interval.method != METHOD_AT_MOST)
      sampling_learn(timer->use.shape, interval.end_ns - interval.start_ns);
    if (is_from_records && timer->use.kind == KIND_REPLAY)
      graph_work_send(timer, gpu_minus_report_ns + timer->device->clock.host_minus_gpu_ns + pushed_ns);
  }
  send(timer, interval, false);
}

// Reading an event pulls it out of the launching core's cache, which costs the next launch more than all the rest.
// So once records are proved, a bound launch whose record has come is checked against its event only now and then.
static bool collect_by_record(Timer *timer, int64_t now) {
  Device *device = timer->device;
  if (!timer->use.is_bound || !timer->tag || device->runtime->agreed_count < MIN_CHECKS ||
      device->unchecked_count >= MAX_UNCHECKED || now - device->checked_ns > MAX_UNCHECKED_NS)
    return false;
  int64_t gpu_minus_report_ns;
  Interval interval = activity_take_report(timer) ? interval_from_records_alone(timer, now, &gpu_minus_report_ns) : (Interval){0};
  if (!interval.method) return false;
  device->unchecked_count++;
  begin_after(&timer->stream->collected, timer);
  end_with_event(&timer->stream->collected, timer, interval.end_ns);
  send_final(timer, interval, true, gpu_minus_report_ns);
  return true;
}

Outcome results_collect(Timer *timer, int64_t now, bool is_last) {
  Device *device = timer->device;
  Predecessor *before = &timer->stream->collected;
  if (!make_room(timer)) return STILL_RUNNING;
  if (collect_by_record(timer, now)) return COLLECTED;
  bool has_end = timer->use.has_end, was_tagged = timer->tag;
  if (was_tagged && !device->runtime->proving_since_ns) device->runtime->proving_since_ns = now_ns();
  int64_t end_ns = 0, gpu_minus_report_ns = 0;
  int status = has_end ? read_end(timer, &end_ns) : 0;
  if (status == NOT_READY) return STILL_RUNNING;
  if (!status && was_tagged && !activity_is_settled(timer, has_end ? end_ns + device->clock.host_minus_gpu_ns : 0, now, is_last))
    return AWAITS_RECORDS;
  activity_forget(timer);
  begin_after(before, timer);

  Interval interval = {0};
  if (!has_end) {
    interval = interval_from_records_alone(timer, now, &gpu_minus_report_ns);
  } else if (!status && was_tagged) {
    interval = interval_from_records(timer, before, end_ns, now, &gpu_minus_report_ns);
    activity_judge(timer, interval.method);
    if (interval.method && timer->use.is_bound) device->unchecked_count = 0, device->checked_ns = now;
  }
  bool is_from_records = interval.method;
  if (!status && !interval.method) interval = estimate(timer, before, end_ns);
  if (has_end) end_with_event(before, timer, status ? INT64_MIN : end_ns);
  else before->was_marker = false;
  send_final(timer, interval, is_from_records, gpu_minus_report_ns);
  return COLLECTED;
}

void results_look_ahead(Stream *stream, int64_t now) {
  if (now - stream->looked_ahead_ns < LOOK_AHEAD_INTERVAL_NS) return;
  stream->looked_ahead_ns = now;
  if (!stream->last_previewed) stream->previewed = stream->collected;
  const Timer *first = stream->first;
  for (Timer *timer = stream->last_previewed ? stream->last_previewed->next : stream->first; timer; timer = timer->next) {
    if (timer->use.stream_id != first->use.stream_id) return;
    bool has_end = timer->use.has_end;
    if (!has_end && !timer->use.ends_inside) continue;
    int64_t offset_ns = timer->device->clock.host_minus_gpu_ns, end_ns = timer->use.call_end_ns - offset_ns;
    if (has_end && read_end(timer, &end_ns)) return;
    stream->ended_call_ns = timer->use.call_start_ns;
    if (now - end_ns - offset_ns < PREVIEW_AFTER_NS || !make_room(timer)) return;
    begin_after(&stream->previewed, timer);
    Interval interval = estimate(timer, &stream->previewed, end_ns);
    if (interval.method) {
      place(timer, &stream->previewed, &interval);
      send(timer, interval, true);
    }
    if (has_end) end_with_event(&stream->previewed, timer, end_ns);
    stream->last_previewed = timer;
  }
}
