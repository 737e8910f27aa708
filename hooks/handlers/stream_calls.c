// Calls that give a stream something other than GPU work, begin its capture, or end it.
#include <stdlib.h>

#include "../core/session.h"
#include "../timing/reporter.h"
#include "../timing/streams.h"
#include "handlers.h"

// Stands in for the program's own function and argument, until the runtime calls it.
typedef struct {
  void *function;
  Word argument;
  Runtime *runtime;
  uint16_t epoch;
  Event event;
} HostFunction;

void on_stream_work(Call *call) {
  Event event = {.kind = KIND_CALL};
  Stream *stream = stream_of(call, stream_argument(call));
  stream_break_chain(stream);
  stream_describe(stream, &event);
  forward_timed(call);
  call_put_finished(call, event);
}

static void run(HostFunction *given, Word first, Word second, Word third) {
  HostFunction host = *given;
  free(given);
  // A site is a return address, which lies behind the code that it stands for.
  Call call = {.hook = &host_function_hook, .runtime = host.runtime, .thread = &this_thread,
               .site = (char *)host.function + 1, .epoch = host.epoch};
  uint64_t ticket = NO_TICKET;
  if (ring->epoch == host.epoch) {
    session_join(call.thread, call.epoch);
    call.start_ns = now_ns();
    ticket = call_put_open(&call, host.event);
  }
  ((void (*)(Word, Word, Word))host.function)(first, second, third);
  call_put_return(&call, (Return){.ticket = ticket, .end_ns = now_ns()});
}

static void run_host_function(HostFunction *host) { run(host, host->argument, 0, 0); }
static void run_stream_callback(Word stream, Word status, HostFunction *host) { run(host, stream, status, host->argument); }

// The stream stands still while the function runs, which would otherwise look like a slow GPU.
static void forward_wrapped(Call *call, void *wrapper) {
  void *handle = stream_argument(call);
  Stream *stream = stream_of(call, handle);
  // A graph would keep the wrapper, and show it to the program.
  bool can_wrap = stream && call->argument[2] && !stream_is_capturing(call, stream, handle);
  HostFunction *host = can_wrap ? malloc(sizeof *host) : NULL;
  if (host) {
    *host = (HostFunction){pointer_at(call, 2), call->argument[3], call->runtime, call->epoch, {.kind = KIND_CALL}};
    stream_describe(stream, &host->event);
    call->argument[2] = (Word)wrapper;
    call->argument[3] = (Word)host;
  }
  on_stream_work(call);  // If that fails it may still have queued the function, so the memory is not freed.
}

void on_host_function(Call *call) { forward_wrapped(call, run_host_function); }
void on_stream_callback(Call *call) { forward_wrapped(call, run_stream_callback); }

void on_begin_capture(Call *call) {
  void *handle = stream_argument(call);
  Stream *stream = handle ? stream_of(call, handle) : NULL;
  forward_recorded(call);
  if (stream) stream->may_be_capturing = true;
}

// Also with no recording on, since the collector flushes the last one's streams for a little longer.
void on_destroy_stream(Call *call) {
  void *handle = pointer_at(call, 1);
  const Platform *platform = call->runtime->platform;
  call->start_ns = now_ns();
  reporter_before_destroy(call, handle);
  streams_hold_flushes();
  Stream *stream = stream_known_as(handle);
  if (call->epoch && stream && stream->marker_count && platform->release_markers && !stream_is_capturing(call, stream, handle))
    platform->release_markers(call, stream->device, handle, stream->marker_count);
  // Before the call, because another thread may be given the same handle before it returns.
  if (stream) stream->epoch = 0;
  streams_allow_flushes();
  if (call->epoch) ring_put_fact(ring, call->epoch, (Fact){FACT_STREAM_END, .numbers = {(intptr_t)handle}}, NULL, 0);
  forward(call);
  call->end_ns = now_ns();
  call_put_finished(call, (Event){.kind = KIND_CALL});
}
