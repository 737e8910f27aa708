#include "graph_work.h"

#include <stdlib.h>
#include <string.h>

#include "../core/names.h"
#include "../core/session.h"
#include "activity.h"

#define REMEMBERED_GRAPHS 64

// The last replay of a graph that came with its own names. Those after it that an update renamed ran the same work.
typedef struct {
  uint32_t graph_slot, report_count;
  uint16_t epoch, graph_updates, graph_lives;
  Report *reports;
} NamedReplay;

static NamedReplay named_replays[REMEMBERED_GRAPHS];

static int by_queue_then_start(const void *left, const void *right) {
  const Report *a = left, *b = right;
  if (a->queue != b->queue) return a->queue < b->queue ? -1 : 1;
  return (a->start > b->start) - (a->start < b->start);
}

static bool ran_the_same(const NamedReplay *named, const Timer *replay) {
  bool is_same = named->graph_slot == replay->use.graph_slot && named->epoch == replay->use.epoch &&
                 named->graph_updates == replay->use.graph_updates && named->graph_lives == replay->use.graph_lives &&
                 named->report_count == replay->report_count;
  for (uint32_t index = 0; is_same && index < named->report_count; index++)
    is_same = named->reports[index].queue == replay->reports[index].queue;
  return is_same;
}

static void remember(NamedReplay *named, const Timer *replay) {
  Report *reports = reallocarray(named->reports, replay->report_count, sizeof *reports);
  if (!reports) return;
  memcpy(reports, replay->reports, replay->report_count * sizeof *reports);
  *named = (NamedReplay){replay->use.graph_slot, replay->report_count, replay->use.epoch, replay->use.graph_updates,
                         replay->use.graph_lives, reports};
}

static void restore_names(Timer *replay) {
  qsort(replay->reports, replay->report_count, sizeof *replay->reports, by_queue_then_start);
  NamedReplay *named = &named_replays[replay->use.graph_slot % REMEMBERED_GRAPHS];
  bool is_known = ran_the_same(named, replay), is_named = true;
  for (uint32_t index = 0; index < replay->report_count; index++) {
    Report *report = &replay->reports[index];
    if (!report->is_renamed) continue;
    is_named = false;
    report->kind = is_known ? named->reports[index].kind : KIND_KERNEL;
    report->name = is_known ? named->reports[index].name : named_kernel_id(replay->use.epoch, "");
  }
  if (is_named && !is_known) remember(named, replay);
}

// A graph that was edited after its capture, or holds another, has other kernels.
static bool is_as_captured(const Timer *replay) {
  uint32_t kernel_count = 0;
  for (uint32_t index = 0; index < replay->report_count; index++) kernel_count += replay->reports[index].kind == KIND_KERNEL;
  return kernel_count == replay->use.capture.kernel_count;
}

void graph_work_send(Timer *replay, int64_t host_minus_report_ns) {
  uint64_t own_queue = replay->reports->queue;  // of the first to start
  if (replay->use.promise_count) restore_names(replay);
  uint32_t capture_id = is_as_captured(replay) ? replay->use.capture.id : 0, kernel_count = 0;
  for (const Report *report = replay->reports; report < replay->reports + replay->report_count; report++) {
    uint32_t branch = BRANCH_STREAM | (uint32_t)replay->device->id << 20 | (report->queue & 0xfffff);
    Event event = {.kind = report->kind, .status = STATUS_TIMED, .direction = report->direction,
                   .device = replay->device->id, .name = report->name, .origin = replay->use.stack,
                   .stream = report->queue == own_queue ? replay->use.stream_id : branch,
                   .bytes = report->bytes, .link = replay->use.ticket,
                   .start_ns = report->start + host_minus_report_ns,
                   .end_ns = later(report->start, report->end) + host_minus_report_ns};
    if (report->kind == KIND_KERNEL) {
      // A kernel may be in several graphs, whose replays are sampled at different rates.
      event.stratum = replay->use.stratum;
      event.capture = capture_id;
      event.place_in_capture = capture_id && !replay->use.capture.is_branched ? ++kernel_count : 0;
    }
    ring_put_event(ring, replay->use.epoch, &event);
  }
}
