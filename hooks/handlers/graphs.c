// Graphs, from the end of their capture to their replays.
#include "../communication/graph_collectives.h"
#include "../core/session.h"
#include "../timing/activity.h"
#include "../timing/reporter.h"
#include "../timing/work.h"
#include "handlers.h"

// A program may pass no place for the result, and some runtimes accept that.
static Word handle_at(const Call *call, int position) {
  const Word *result = pointer_at(call, position);
  return result ? *result : 0;
}

void on_end_capture(Call *call) {
  uint64_t capture_id = capture_id_of(call, stream_argument(call));
  forward_recorded(call);
  if (!call_error(call)) capture_end(call, capture_id, handle_at(call, 2));
}

void on_instantiate(Call *call) {
  devices_break_chains();
  forward_recorded(call);
  if (!call_error(call)) capture_pass_on(call, call->argument[2], handle_at(call, 1));
}

static void replay(Call *call, Work *work) {
  if (!call->is_recorded) return forward(call);
  if (!work_open(call, work, pointer_at(call, call->entry->stream))) return work_pass(call, work);
  // The replays that are timed stand for those of the same graph.
  if (ring->overhead_ppm) work->event.stratum = (uint8_t)(call->argument[1] * GOLDEN_RATIO >> 56);
  work_begin(call, work);
  if (work->is_reported) work->timer->use.capture = capture_of_graph(call, call->argument[1]);
  work_forward(call, work);
  work_close(call, work);
}

// Also while paused, since the graph's collectives must be counted.
void on_replay(Call *call) {
  Word graph = call->argument[1];
  // The runtime submits the nodes one by one, so the first runs before the call returns.
  Work work = {.event.kind = KIND_REPLAY, .waits_inside = true, .communicates = graph_has_collectives(call, graph),
               .ticket = NO_TICKET};
  replay(call, &work);
  if (!work.communicates) return;
  if (work.is_captured || call_error(call)) graph_collectives_lose_count(call, graph);
  else graph_collectives_replay(call, graph, &work.event, work.ticket, work.is_reported);
}

void on_child_graph(Call *call) {
  forward_recorded(call);
  graph_collectives_lose_count(call, call->argument[5]);
}

void on_node_update(Call *call) {
  // Replays that have finished are then reported under the names that they ran with.
  if (activity_may_rename_replays(call)) reporter_catch_up(call->runtime);
  activity_note_graph_update(call);
  forward_recorded(call);
}

void on_graph_update(Call *call) {
  on_node_update(call);
  if (!call_error(call)) capture_pass_on(call, call->argument[2], call->argument[1]);
}

// Before the call, because another thread may be given the same handle before it returns.
void on_graph_destroy(Call *call) {
  capture_pass_on(call, 0, call->argument[1]);
  devices_break_chains();
  forward_recorded(call);
}

void on_executable_destroy(Call *call) {
  activity_note_graph_end(call);
  on_graph_destroy(call);
}
