// The one thread of ours that calls the runtime: it polls the timers, so that the program's threads never wait.
#pragma once
#include "timers.h"

#define MAX_DRAIN_NS 10000000000

// Starts the thread, or rouses it from its sleep between recordings.
void collector_wake(void);
// Call once the runtime is initialised, so that the collector stops before the runtime's own destructors run.
void collector_stop_at_exit(void);
void collector_submit(Timer *timer);
// Whether timed work may still be running.
bool collector_has_pending(void);
// Gives the collector time for what the device, or any, has in flight, and then keeps it out until released.
// False if the process is exiting, and the runtime must be left alone.
bool collector_hold(const Device *device, int64_t max_wait_ns);
// While it is held: reports the device's remaining work as untimed.
void collector_give_up(const Device *device);
void collector_release(void);
// A child must not inherit one of the runtime's locks from a thread that the program does not know of.
void collector_before_fork(void);
void collector_after_fork_in_parent(void);
void collector_after_fork_in_child(void);
// The handler of _exit.
void on_quick_exit(Call *call);
