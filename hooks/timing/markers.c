// Intervals from events, or failing those from the call.
#include <stdlib.h>

#include "intervals.h"

// An end marker that came late, and then ran at once, did not wait for the work.
static bool may_have_missed_the_end(const Timer *timer, int64_t end_ns) {
  int64_t host_end_ns = end_ns + timer->device->clock.host_minus_gpu_ns;
  return earlier(host_end_ns, timer->use.marked_ns) - timer->use.call_end_ns > MAX_DOUBT_NS &&
         host_end_ns < timer->use.marked_ns + ROUNDING_NS;
}

Interval interval_from_markers(Timer *timer, const Predecessor *before, int64_t end_ns) {
  Device *device = timer->device;
  bool is_bound = timer->use.is_bound;
  int64_t marker_ns = is_bound ? 0 : clock_marker_ns(device), before_ns = before->event_gpu_ns;
  if (!is_bound) clock_saw_marker(device, timer->use.call_end_ns, end_ns);
  if (timer->use.has_start) {
    if (clock_read(device, timer->start, &before_ns)) return (Interval){0};
    if (!is_bound) clock_saw_marker(device, timer->use.opened_ns, before_ns);
    if (timer->use.is_ordered && before->was_marker) clock_saw_adjacent_markers(device, before_ns - before->event_gpu_ns);
  } else if (before_ns == INT64_MIN && !is_bound) {
    return (Interval){0};
  }
  // On a busy stream the work starts after the marker before it. On an idle one it starts when it is submitted,
  // which also leaves out whatever the call did first, such as loading code.
  // A marker submitted at that time would have ended then, and so begun one marker earlier.
  int64_t to_gpu_ns = -device->clock.host_minus_gpu_ns - marker_ns;
  int64_t idle_ns = timer->use.submit_ns + to_gpu_ns, earliest_ns = later(before_ns, timer->use.call_start_ns + to_gpu_ns);
  const Platform *platform = device->runtime->platform;
  int busy_percent = timer->use.kind == KIND_FILL ? platform->busy_fill_gap_percent : platform->busy_gap_percent;
  int64_t start_ns =
    later(before_ns + marker_ns * busy_percent / 100, idle_ns + marker_ns * platform->idle_gap_percent / 100);
  if (timer->use.was_held_up && idle_ns - earliest_ns > MAX_DOUBT_NS)
    return (Interval){earlier(earliest_ns, end_ns - marker_ns - 1), end_ns - marker_ns, METHOD_AT_MOST};
  // The kernel was shorter than the estimate's error. All that is known is that it lay between these.
  if (timer->use.kind == KIND_KERNEL && start_ns >= end_ns - marker_ns)
    return (Interval){later(before_ns, earlier(idle_ns, end_ns - (marker_ns ?: ROUNDING_NS))), end_ns, METHOD_AT_MOST};
  // A bound launch comes here when its record did not. Whatever ran unseen before it is then in its time.
  bool holds_host = timer->use.is_staged || timer->use.ends_inside || timer->use.was_cold;
  bool is_upper_bound = is_bound ? !timer->use.has_start && (!timer->use.is_chained || before_ns == INT64_MIN)
                                 : holds_host || timer->use.had_company || may_have_missed_the_end(timer, end_ns);
  uint8_t method = is_upper_bound ? METHOD_AT_MOST : timer->use.has_start ? METHOD_MARKERS : METHOD_CHAINED;
  return (Interval){start_ns, end_ns - marker_ns, method};
}

Interval interval_from_bound(Timer *timer, int64_t end_ns) {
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
      timer->use.has_start = false;
    }
  }
  if (!device->bound_reference || clock_distance(device, device->bound_reference, timer->end, &duration_ns))
    return (Interval){0};
  return (Interval){end_ns - duration_ns, end_ns, METHOD_BOUND};
}

Interval interval_from_call(const Timer *timer) {
  int64_t offset_ns = timer->device->clock.host_minus_gpu_ns;
  if (!timer->use.ends_inside) return (Interval){0};
  return (Interval){timer->use.call_start_ns - offset_ns, timer->use.call_end_ns - offset_ns, METHOD_AT_MOST};
}
