// Calls that end a context, and with it the program's memory and our stream and events.
#include "../timing/collector.h"
#include "../timing/reporter.h"
#include "handlers.h"

#define RELEASE_WAIT_NS 500000

typedef bool Matcher(const Device *, Word);
static bool has_context(const Device *device, Word context) { return device->context == context; }
static bool has_ordinal(const Device *device, Word ordinal) { return device->info.ordinal == (int)ordinal; }
static bool is_any(const Device *device, Word unused) { return device || unused; }

static Device *next_match(Runtime *runtime, size_t *index, Matcher *matches, Word word) {
  for (Device *device; *index < MAX_DEVICES && (device = runtime->devices[(*index)++]);)
    if (device->context && matches(device, word)) return device;
  return NULL;
}

static void forward_ending(Call *call, Matcher *matches, Word word) {
  Event event = {.kind = matches == is_any ? KIND_CALL : KIND_RESET};
  size_t index = 0;
  for (Device *device; (device = next_match(call->runtime, &index, matches, word));) {
    event.device = event.device ?: device->id;
    if (collector_hold(device, MAX_DRAIN_NS)) {
      collector_give_up(device);
      reporter_catch_up(call->runtime);
      timers_destroy_events(device);
      device_forget_context(device);
    }
    collector_release();
  }
  forward_timed(call);
  call_put_finished(call, event);
}

void on_reset_current(Call *call) {
  Runtime *runtime = call->runtime;
  forward_ending(call, has_context, runtime->devices[0] ? runtime->platform->context_of(runtime, NULL) : 0);
}

void on_reset_ordinal(Call *call) { forward_ending(call, has_ordinal, call->argument[1]); }
void on_destroy_context(Call *call) { forward_ending(call, has_context, call->argument[1]); }
void on_destroy_some_context(Call *call) { forward_ending(call, is_any, 0); }

// Only the last release ends the context, and libraries make the others in mid-run, where nothing may wait.
void on_release_ordinal(Call *call) {
  Runtime *runtime = call->runtime;
  if (!runtime->devices[0]) return forward_recorded(call);
  bool is_held = collector_hold(NULL, RELEASE_WAIT_NS);
  forward_timed(call);
  Event event = {.kind = KIND_RESET};
  size_t index = 0;
  if (is_held && !runtime->platform->has_primary_context(runtime, (int)call->argument[1]))
    for (Device *device; (device = next_match(runtime, &index, has_ordinal, call->argument[1]));) {
      event.device = event.device ?: device->id;
      collector_give_up(device);
      device_forget_context(device);
    }
  collector_release();
  call_put_finished(call, event);
}
