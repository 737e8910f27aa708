#include "results.h"

#include <stdlib.h>

#include "activity.h"
#include "sampling.h"
#include "session.h"

// Overlap this small is rounding, even where the work could have overtaken.
#define ROUNDING_NS 5000
#define LATE_MARKER_NS 10000
// How far the tie between the clocks can be off, and how far a record's clock from the host's.
#define MAX_TIE_ERROR_NS 20000000
#define MAX_REPORT_SKEW_NS 1000000000

typedef struct {
  int64_t start_ns, end_ns;
  uint8_t method;
} Interval;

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

static void send(const Timer *timer, Interval interval) {
  if (timer->use.ticket == NO_TICKET) return;
  batch_epoch = timer->use.epoch;
  uint64_t duration_ns = (uint64_t)(interval.end_ns - interval.start_ns);
  batch[batch_count++] = (Result){timer->use.ticket, interval.start_ns, duration_ns, interval.method};
}

void results_give_up(Timer *timer) {
  activity_forget(timer);
  if (make_room(timer)) send(timer, (Interval){0});
}

static Interval from_markers(Timer *timer, int64_t end_ns) {
  Device *device = timer->device;
  Stream *stream = timer->stream;
  int64_t marker_ns = timer->use.is_bound ? 0 : clock_marker_ns(device), before_ns = stream->last_marker_gpu_ns;
  if (!timer->use.is_bound) clock_saw_marker(device, timer->use.call_end_ns, end_ns);
  if (timer->use.has_start) {
    if (clock_read(device, timer->start, &before_ns)) return (Interval){0};
    if (!timer->use.is_bound) clock_saw_marker(device, timer->use.opened_ns, before_ns);
    if (timer->use.is_ordered && stream->last_was_marker)
      clock_saw_adjacent_markers(device, before_ns - stream->last_marker_gpu_ns);
  } else if (before_ns == INT64_MIN && !timer->use.is_bound) {
    return (Interval){0};
  }
  // On a busy stream the work starts after the marker before it. On an idle one it starts when it is submitted,
  // which also leaves out whatever the call did first, such as loading code.
  // A marker submitted at that time would have ended then, and so begun one marker earlier.
  int64_t idle_ns = timer->use.submit_ns - device->clock.host_minus_gpu_ns - marker_ns;
  const Platform *platform = device->runtime->platform;
  int busy_percent = timer->use.kind == KIND_FILL ? platform->busy_fill_gap_percent : platform->busy_gap_percent;
  int64_t start_ns =
    later(before_ns + marker_ns * busy_percent / 100, idle_ns + marker_ns * platform->idle_gap_percent / 100);
  // A marker that came late, and then ran at once, did not wait for the work.
  int64_t waited_ns = end_ns + device->clock.host_minus_gpu_ns - timer->use.marked_ns;
  bool is_late = timer->use.marked_ns - timer->use.call_end_ns > LATE_MARKER_NS && llabs(waited_ns) < ROUNDING_NS;
  // A bound launch comes here when its record did not. Whatever ran unseen before it is then in its time.
  if (timer->use.is_bound) is_late = !timer->use.has_start && (!timer->use.is_chained || before_ns == INT64_MIN);
  // The kernel was shorter than the estimate's error. All that is known is that it lay between these.
  if (timer->use.kind == KIND_KERNEL && start_ns >= end_ns - marker_ns)
    return (Interval){later(before_ns, earlier(idle_ns, end_ns - (marker_ns ?: ROUNDING_NS))), end_ns, METHOD_AT_MOST};
  uint8_t method = is_late ? METHOD_AT_MOST : timer->use.has_start ? METHOD_MARKERS : METHOD_CHAINED;
  return (Interval){start_ns, end_ns - marker_ns, method};
}

// Returns false while there is no reference yet.
static bool from_bound(Timer *timer, int64_t end_ns, Interval *interval) {
  Device *device = timer->device;
  int64_t duration_ns;
  if (!device->bound_reference && timer->use.has_start) {
    // Under the rule that makes this method exact, the distance to a bound event is that event's own duration, even
    // when asked backwards. A runtime that answers with a negative distance does not follow it.
    if (clock_distance(device, timer->end, timer->start, &duration_ns) || duration_ns < 0) {
      device->runtime->binds = false;
    } else {
      device->bound_reference = timer->start;
      timer->start = NULL;
    }
  }
  if (!device->bound_reference || clock_distance(device, device->bound_reference, timer->end, &duration_ns))
    return false;
  *interval = (Interval){end_ns - duration_ns, end_ns, METHOD_BOUND};
  return true;
}

static int by_device_then_start(const void *left, const void *right) {
  const Report *a = left, *b = right;
  return a->device != b->device ? a->device - b->device : (a->start > b->start) - (a->start < b->start);
}

static int64_t host_minus_boottime_ns(int64_t now) {
  static int64_t difference_ns, read_ns;
  if (now - read_ns > 1000000) {
    struct timespec boot;
    clock_gettime(CLOCK_BOOTTIME, &boot);
    read_ns = now_ns();
    difference_ns = read_ns - (boot.tv_sec * 1000000000 + boot.tv_nsec);
  }
  return difference_ns;
}

// The span of the timer's own reports. It has no method if one of them cannot be true.
static Interval span_of_reports(Timer *timer, int64_t now) {
  if (timer->report_count <= timer->use.sibling_count) return (Interval){0};
  if (timer->report_count > 1) qsort(timer->reports, timer->report_count, sizeof *timer->reports, by_device_then_start);
  const Report *first = timer->reports + timer->use.siblings_before;
  const Report *end = timer->use.kind == KIND_KERNEL ? first + 1 : timer->reports + timer->report_count;
  int64_t earliest = timer->use.call_start_ns - host_minus_boottime_ns(now) - MAX_REPORT_SKEW_NS;
  int64_t latest = now - host_minus_boottime_ns(now) + MAX_REPORT_SKEW_NS;
  Interval span = {first->start, first->end, METHOD_ACTIVITY};
  for (const Report *report = first; report < end; report++) {
    if (report->start < earliest || report->end < report->start || report->end > latest) return (Interval){0};
    span.start_ns = earlier(span.start_ns, report->start);
    span.end_ns = later(span.end_ns, report->end);
  }
  return span;
}

// A bound event and its kernel's record end at one instant, so they lie as far apart as the last such pair did.
static bool ends_with_event(Device *device, int64_t report_end_ns, int64_t end_ns, int64_t rounding_ns) {
  int64_t change_ns = end_ns - report_end_ns - device->gpu_minus_report_ns;
  bool is_comparable = device->gpu_minus_report_ns && llabs(end_ns - device->reported_gpu_ns) < MAX_REPORT_SKEW_NS;
  device->gpu_minus_report_ns = end_ns - report_end_ns;
  device->reported_gpu_ns = end_ns;
  return !is_comparable || llabs(change_ns) <= rounding_ns;
}

// Sets what to add to a report's times to put them on the device's timeline.
static Interval from_reports(Timer *timer, int64_t end_ns, int64_t now, int64_t *gpu_minus_report_ns) {
  Interval span = span_of_reports(timer, now);
  if (!span.method) return span;
  Device *device = timer->device;
  // The work lies after its call, and between its events. Their times are floats, counted from the anchor.
  int64_t before_ns = timer->use.is_ordered ? timer->stream->last_marker_gpu_ns : INT64_MIN;
  if (timer->use.has_start && clock_read(device, timer->start, &before_ns)) before_ns = INT64_MIN;
  int64_t called_ns = timer->use.call_start_ns - device->clock.host_minus_gpu_ns - MAX_TIE_ERROR_NS;
  int64_t room_ns = end_ns - later(before_ns, called_ns);
  int64_t rounding_ns = ROUNDING_NS + (llabs(end_ns - device->clock.anchor_gpu_ns) + llabs(room_ns)) / 1000000;
  if (span.end_ns - span.start_ns > room_ns + rounding_ns) return (Interval){0};
  if (timer->use.is_bound && !ends_with_event(device, span.end_ns, end_ns, rounding_ns)) return (Interval){0};

  int64_t shift_ns = host_minus_boottime_ns(now) - device->clock.host_minus_gpu_ns;
  if (before_ns != INT64_MIN) shift_ns = later(shift_ns, before_ns - span.start_ns);
  if (timer->use.is_bound || shift_ns > end_ns - span.end_ns) shift_ns = end_ns - span.end_ns;
  *gpu_minus_report_ns = shift_ns;
  return (Interval){span.start_ns + shift_ns, span.end_ns + shift_ns, METHOD_ACTIVITY};
}

static void send_graph_work(const Timer *timer, int64_t host_minus_report_ns) {
  for (const Report *report = timer->reports; report < timer->reports + timer->report_count; report++) {
    uint32_t branch = BRANCH_STREAM | (uint32_t)timer->device->id << 20 | (report->queue & 0xfffff);
    Event event = {.kind = report->kind, .status = STATUS_TIMED, .direction = report->direction,
                   .device = timer->device->id, .name = report->name,
                   .stream = report->queue == timer->reports->queue ? timer->use.stream_id : branch,
                   .bytes = report->bytes, .link = timer->use.ticket,
                   .start_ns = report->start + host_minus_report_ns,
                   .end_ns = later(report->start, report->end) + host_minus_report_ns};
    ring_put_event(ring, timer->use.epoch, &event);
  }
}

// Returns what to add to the device's times so that the work follows its call and the work before it. A duration
// is never changed for this, because it is known better than the tie between the clocks.
static int64_t place(Timer *timer, Interval *interval) {
  Stream *stream = timer->stream;
  bool is_negative = interval->end_ns < interval->start_ns;
  if (is_negative) interval->start_ns = interval->end_ns;
  int64_t start_ns = interval->start_ns + timer->device->clock.host_minus_gpu_ns;
  int64_t earliest_ns = timer->use.call_start_ns;
  if (timer->use.is_ordered || start_ns > stream->last_end_ns - ROUNDING_NS)
    earliest_ns = later(earliest_ns, stream->last_end_ns);
  int64_t moved_ns = later(0, earliest_ns - start_ns);
  if (is_negative || moved_ns > ROUNDING_NS) ring->adjusted_times++;
  int64_t shift_ns = timer->device->clock.host_minus_gpu_ns + moved_ns;
  interval->start_ns += shift_ns;
  interval->end_ns += shift_ns;
  stream->last_end_ns = later(stream->last_end_ns, interval->end_ns);
  return shift_ns;
}

bool results_collect(Timer *timer, int64_t now) {
  Device *device = timer->device;
  Stream *stream = timer->stream;
  if (!make_room(timer)) return false;
  int64_t end_ns = 0;
  int status = device->clock.anchor ? clock_read(device, timer->end, &end_ns) : 1;
  if (status == NOT_READY) return false;
  if (!status && timer->tag && !activity_is_complete(timer, end_ns + device->clock.host_minus_gpu_ns, now))
    return false;
  if (stream->collected_id != timer->use.stream_id) {
    stream->collected_id = timer->use.stream_id;
    stream->last_marker_gpu_ns = INT64_MIN;
    stream->last_end_ns = 0;
    stream->last_was_marker = false;
  }
  bool was_tagged = timer->tag;
  activity_forget(timer);

  Interval interval = {0};
  int64_t gpu_minus_report_ns = 0;
  if (!status && was_tagged) {
    interval = from_reports(timer, end_ns, now, &gpu_minus_report_ns);
    activity_judge(timer, interval.method);
    // HIP 7 ends such a record only once the host has done its part.
    if (interval.method && timer->use.is_staged && device->runtime->bound_needs_report) interval.method = METHOD_AT_MOST;
  }
  bool has_own_duration = timer->use.is_bound && !device->runtime->bound_needs_report;
  if (!status && !interval.method && !(has_own_duration && from_bound(timer, end_ns, &interval)))
    interval = from_markers(timer, end_ns);
  if (interval.method) {
    int64_t shift_ns = place(timer, &interval);
    if (ring->overhead_ppm && interval.method != METHOD_AT_MOST)
      sampling_learn(timer->use.shape, interval.end_ns - interval.start_ns);
    if (interval.method == METHOD_ACTIVITY && timer->use.kind == KIND_REPLAY)
      send_graph_work(timer, gpu_minus_report_ns + shift_ns);
  }
  stream->last_marker_gpu_ns = status ? INT64_MIN : end_ns;
  stream->last_was_marker = !status && !timer->use.is_bound && timer->use.is_ordered;
  send(timer, interval);
  return true;
}
