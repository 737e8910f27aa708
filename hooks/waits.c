// Calls that wait for the GPU, or make a stream wait.
#include "names.h"
#include "session.h"
#include "streams.h"

// Sent before the call, so that a program that hangs in it shows where.
static void wait_as(Call *call, Event event) {
  event.kind = KIND_WAIT;
  event.status = STATUS_UNFINISHED;
  call->start_ns = call->end_ns = now_ns();
  Return returned = {.ticket = call_put_event(call, &event)};
  forward(call);
  returned.end_ns = now_ns();
  if (returned.ticket == NO_TICKET) return;
  if (call_error(call)) returned.error = error_id(call);
  ring_put(ring, call->epoch, TYPE_RETURN, 0, &returned, sizeof returned);
}

void on_wait(Call *call) {
  Event event = {0};
  if (call->entry->stream) {
    stream_describe(stream_of(call, stream_handle(call, pointer_at(call, call->entry->stream))), &event);
  } else {
    Device *device = device_of(call, NULL);
    event.device = device ? device->id : 0;
  }
  wait_as(call, event);
}

void on_event_wait(Call *call) { wait_as(call, (Event){0}); }

void on_stream_wait(Call *call) {
  void *handle = stream_handle(call, pointer_at(call, call->entry->stream));
  Stream *stream = stream_of(call, handle);
  forward_timed(call);
  stream_break_chain(stream);
  if (stream) stream->may_be_capturing = true;  // waiting for a captured event joins its capture
  if (ring->paused || (!call_error(call) && stream_is_capturing(call, stream, handle))) return;
  Event event = {.kind = KIND_STREAM_WAIT, .status = call_error(call) ? STATUS_FAILED : STATUS_DONE};
  stream_describe(stream, &event);
  call_put_event(call, &event);
}
