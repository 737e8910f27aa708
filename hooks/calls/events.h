// Sends calls to the recorder.
#pragma once
#include "../core/call.h"

// What stands in the trace where no function of the runtime's was called.
extern Hook short_calls_hook, host_function_hook, launch_event_hook;

// Adds what all events of a call share, and sends it. Returns its ticket.
uint64_t call_put_event(Call *call, Event *event);
// The same for a call that has returned and made no GPU work. It sets the status.
void call_put_finished(Call *call, Event event);
// Sent before a call that may hang, so that the trace shows where. Returns the ticket for call_put_return.
uint64_t call_put_open(Call *call, Event event);
void call_put_return(const Call *call, Return returned);
// Makes the call, and sends it as one of which nothing more is known.
void forward_recorded(Call *call);
// The product of the arguments that the entry names as sizes.
uint64_t call_size_bytes(const Call *call);
