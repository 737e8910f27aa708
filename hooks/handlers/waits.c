// Calls that record an event, wait for the GPU, or make a stream wait.
#include "../timing/streams.h"
#include "handlers.h"

static void wait_as(Call *call, Event event) {
  event.kind = KIND_WAIT;
  call->start_ns = now_ns();
  uint64_t ticket = call_put_open(call, event);
  forward(call);
  call_put_return(call, (Return){.ticket = ticket, .end_ns = now_ns()});
}

void on_wait(Call *call) {
  Event event = {0};
  if (call->entry->stream) {
    stream_describe(stream_of(call, stream_argument(call)), &event);
  } else {
    Device *device = device_of(call, NULL);
    event.device = device ? device->id : 0;
  }
  wait_as(call, event);
}

void on_event_wait(Call *call) { wait_as(call, (Event){.link = call->argument[call->entry->event]}); }

// The call names an event, and a stream or else a whole context.
static void forward_with_event(Call *call, uint8_t kind) {
  Event event = {.kind = kind, .link = call->argument[call->entry->event]};
  if (!call->entry->stream) {
    devices_break_chains();
    forward_timed(call);
    return call_put_finished(call, event);
  }
  void *handle = stream_argument(call);
  Stream *stream = stream_of(call, handle);
  stream_break_chain(stream);
  forward_timed(call);
  if (stream && kind == KIND_STREAM_WAIT) stream->may_be_capturing = true;  // a captured event joins it to its capture
  // In a capture the call only builds a graph.
  if (call_error(call) || !stream_is_capturing(call, stream, handle)) stream_describe(stream, &event);
  else if (kind == KIND_STREAM_WAIT) event.kind = KIND_CALL;
  call_put_finished(call, event);
}

void on_event_record(Call *call) { forward_with_event(call, KIND_EVENT_RECORD); }
void on_stream_wait(Call *call) { forward_with_event(call, KIND_STREAM_WAIT); }
