#include "events.h"

#include <string.h>

#include "../core/names.h"
#include "../core/session.h"
#include "../stacks/stacks.h"

Hook short_calls_hook = {.id = MAX_HOOKS + 1, .name = "(short calls)"};
Hook host_function_hook = {.id = MAX_HOOKS + 2, .name = "(host function)"};
Hook launch_event_hook = {.id = MAX_HOOKS + 3, .name = "(implied event record)"};

static uint16_t api_id(Hook *hook, uint16_t epoch) {
  uint32_t edition = session_edition(epoch);
  if (atomic_load_explicit(&hook->announced_edition, memory_order_acquire) != edition &&
      ring_put_fact(ring, epoch, (Fact){FACT_TEXT, .numbers = {hook->id}}, hook->name, strlen(hook->name)))
    hook->announced_edition = edition;
  return hook->id;
}

uint64_t call_put_event(Call *call, Event *event) {
  const Platform *platform = call->runtime->platform;
  event->tid = call->thread->tid;
  event->start_ns = call->thread->setup_ns ?: call->start_ns;
  event->end_ns = call->end_ns;
  // With no room, the facts that the event would need must not use up the reserve.
  if (ring_has_room(ring)) {
    event->origin = call->stack = call->hook == &host_function_hook ? site_id(call->epoch, call->site) : stack_id(call);
    // Libraries of ranges have no errors, and their functions are not shown.
    if (platform->error_name) event->api = api_id(call->hook, call->epoch);
    if (event->status == STATUS_FAILED) event->error = error_id(call);
  }
  return ring_put_event(ring, call->epoch, event);
}

void call_put_finished(Call *call, Event event) {
  event.status = call_error(call) ? STATUS_FAILED : STATUS_DONE;
  // Libraries tidy up from their destructors, when the runtime is already gone and there is nothing left to do.
  bool is_after_shutdown = call_error(call) == DEINITIALIZED && event.kind >= KIND_CALL;
  if (call->is_recorded && !is_after_shutdown) call_put_event(call, &event);
}

uint64_t call_put_open(Call *call, Event event) {
  event.status = STATUS_UNFINISHED;
  call->end_ns = call->thread->setup_ns ?: call->start_ns;
  return call_put_event(call, &event);
}

void call_put_return(const Call *call, Return returned) {
  if (returned.ticket == NO_TICKET) return;
  if (call_error(call)) returned.error = error_id(call);
  ring_put(ring, call->epoch, TYPE_RETURN, 0, &returned, sizeof returned);
}

void forward_recorded(Call *call) {
  forward_timed(call);
  call_put_finished(call, (Event){.kind = KIND_CALL});
}

uint64_t call_size_bytes(const Call *call) {
  const Entry *entry = call->entry;
  uint64_t bytes = entry->size[0] ? entry->unit_bytes ?: 1 : 0;
  for (int axis = 0; axis < 3 && entry->size[axis]; axis++) bytes *= call->argument[entry->size[axis]];
  return bytes;
}
