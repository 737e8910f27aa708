// The one thread of ours that calls the runtime: it polls the timers, so that the program's threads never wait.
#pragma once
#include "devices.h"

// Starts the thread, or rouses it from its sleep between recordings.
void collector_wake(void);
// Call once the runtime is initialised, so that the collector stops before the runtime's own destructors run.
void collector_stop_at_exit(void);
bool collector_is_running(void);
void collector_submit(Timer *timer);
// Collects what the device has in flight, gives up on the rest, and keeps the collector out until released.
// False if the process is exiting, and the runtime must be left alone.
bool collector_hold(Device *device);
void collector_release(void);
void collector_after_fork(void);
