// The ways to find when a piece of work ran, on its device's timeline. docs/timing.md explains each.
#pragma once
#include "streams.h"

// How uncertain an estimate's start or end may be without its being labelled an upper bound. Doubt about the start can
// only shorten it, and doubt about the end only lengthen it. The rest of the stated 20 us is for the tie of the clocks.
#define MAX_DOUBT_NS 16000

// Overlap this small is rounding, even where the work could have overtaken.
#define ROUNDING_NS 5000

typedef struct {
  int64_t start_ns, end_ns;
  uint8_t method;  // METHOD_NONE if it could not be found
} Interval;

// markers.c
Interval interval_from_markers(Timer *timer, const Predecessor *before, int64_t end_ns);
// It has no method while there is no reference yet.
Interval interval_from_bound(Timer *timer, int64_t end_ns);
// For work with no events whose record has not come. It has no method unless the call waited for the work.
Interval interval_from_call(const Timer *timer);

// records.c. Both set what to add to a report's times to put them on the device's timeline.
Interval interval_from_records(Timer *timer, const Predecessor *before, int64_t end_ns, int64_t now,
                               int64_t *gpu_minus_report_ns);
Interval interval_from_records_alone(Timer *timer, int64_t now, int64_t *gpu_minus_report_ns);
