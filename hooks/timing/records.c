// Intervals from the runtime's activity records.
#include <stdlib.h>

#include "activity.h"
#include "intervals.h"

// How far the tie between the clocks can be off, and how far a record's clock from the host's.
#define MAX_TIE_ERROR_NS 20000000
#define MAX_REPORT_SKEW_NS 1000000000
// With no pieces to go by, a copy up to this size has too little staging to matter.
#define MAX_UNSTAGED_BYTES 65536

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
  if (timer->report_count <= timer->use.sibling_count || timer->use.is_scrambled) return (Interval){0};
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

// What the copy engines took, with the gaps between a copy's pieces closed. It has no method unless they all lie
// between these times.
static Interval span_of_pieces(const Timer *timer, int64_t earliest, int64_t latest) {
  int64_t start = timer->use.pieces_start_ns, end = timer->use.pieces_end_ns;
  bool is_whole = timer->use.kind == KIND_COPY && timer->use.piece_count &&
                  timer->use.timed_piece_count == timer->use.piece_count && timer->use.pieces_ns > 0;
  if (!is_whole || start < earliest || end > latest) return (Interval){0};
  return (Interval){later(start, end - timer->use.pieces_ns), end, METHOD_ACTIVITY};
}

// A copy's record runs from its first packet to its last, whatever the host did between them.
static Interval labelled_if_staged(const Timer *timer, Interval span) {
  if (span.method && timer->use.is_staged && timer->reports->bytes > MAX_UNSTAGED_BYTES) span.method = METHOD_AT_MOST;
  return span;
}

static Interval shifted(Interval interval, int64_t shift_ns) {
  return (Interval){interval.start_ns + shift_ns, interval.end_ns + shift_ns, interval.method};
}

Interval interval_from_records(Timer *timer, const Predecessor *before, int64_t end_ns, int64_t now,
                               int64_t *gpu_minus_report_ns) {
  Interval span = span_of_reports(timer, now);
  if (!span.method) return span;
  Device *device = timer->device;
  // The work lies after its call, and between its events. Their times are floats, counted from the anchor.
  int64_t before_ns = timer->use.is_ordered ? before->event_gpu_ns : INT64_MIN;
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
  Interval pieces = span_of_pieces(timer, span.start_ns - ROUNDING_NS, span.end_ns + ROUNDING_NS);
  return shifted(pieces.method ? pieces : labelled_if_staged(timer, span), shift_ns);
}

Interval interval_from_records_alone(Timer *timer, int64_t now, int64_t *gpu_minus_report_ns) {
  Device *device = timer->device;
  // Pieces go first also because HIP 7.2 now and then ends a copy's record at the barrier before it.
  int64_t to_report_ns = -host_minus_boottime_ns(now);
  Interval span = span_of_pieces(timer, timer->use.call_start_ns + to_report_ns - MAX_REPORT_SKEW_NS,
                                 now + to_report_ns + MAX_REPORT_SKEW_NS);
  if (!span.method) span = labelled_if_staged(timer, span_of_reports(timer, now));
  bool is_trusted = device->runtime->agreed_count && !device->runtime->distrusts_activity;
  if (!span.method || !is_trusted || span.end_ns - span.start_ns > now - timer->use.call_start_ns + MAX_TIE_ERROR_NS)
    return (Interval){0};
  // A recent bound launch gives the distance between the two clocks exactly, and the host's clock roughly.
  int64_t exact_ns = device->gpu_minus_report_ns;
  bool is_recent = exact_ns && llabs(span.end_ns + exact_ns - device->reported_gpu_ns) < MAX_REPORT_SKEW_NS;
  *gpu_minus_report_ns = is_recent ? exact_ns : -to_report_ns - device->clock.host_minus_gpu_ns;
  return shifted(span, *gpu_minus_report_ns);
}
