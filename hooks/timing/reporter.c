#include "reporter.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../core/session.h"

#define POLL_US 20
#define MAX_WAIT_NS 2000000000
#define SLEEP_POLL_US 200
#define MAX_EXIT_WAIT_NS 100000000
// The runtime's thread takes what is due in no fixed order, so only the second host function is surely behind it all.
#define ROUNDS 2

static _Atomic uintptr_t last_sent, last_reached;
static _Atomic uint32_t reporter_tid;

static void reach(void *number) {
  if ((uintptr_t)number > last_reached) last_reached = (uintptr_t)number;
}

// A device with which to reach the runtime's thread, or NULL if there is no need to.
static Device *device_at_risk(Runtime *runtime) {
  // Runtimes before HIP 7 keep a stream until its work has been reported.
  if (!is_collecting || !runtime->bound_needs_report || !runtime->has_activity || !is_reporting_to_us(runtime)) return NULL;
  for (size_t index = 0; index < MAX_DEVICES && runtime->devices[index]; index++)
    if (runtime->devices[index]->context) return runtime->devices[index];
  return NULL;
}

// Host functions run on that thread. They go to our stream, since one of the program's could wait for the null stream.
static void catch_up(Device *device, void *ending_stream) {
  Runtime *runtime = device->runtime;
  int mode = RELAXED_CAPTURE, status = 0;
  runtime->exchange_capture_mode(&mode);
  if (ending_stream && !runtime->is_capturing(ending_stream, &status) && !status)
    runtime->synchronize_stream(ending_stream);
  void *stream = clock_stream(device);
  int64_t deadline_ns = now_ns() + MAX_WAIT_NS;
  for (int round = 0; stream && round < ROUNDS; round++) {
    uintptr_t number = ++last_sent;
    if (runtime->launch_host_function(stream, reach, (void *)number)) break;
    while (last_reached < number && now_ns() < deadline_ns) usleep(POLL_US);
  }
  runtime->exchange_capture_mode(&mode);
}

void reporter_before_destroy(const Call *call, void *stream) {
  Device *device = stream > PER_THREAD_STREAM ? device_at_risk(call->runtime) : NULL;
  if (device) catch_up(device, stream);
}

void reporter_catch_up(Runtime *runtime) {
  Device *device = device_at_risk(runtime);
  if (device) catch_up(device, NULL);
}

void reporter_is_this_thread(void) {
  if (!this_thread.tid) this_thread.tid = (uint32_t)gettid();
  if (reporter_tid != this_thread.tid) reporter_tid = this_thread.tid;
}

static bool is_awake(uint32_t tid) {
  char path[48], status[64] = {0};
  snprintf(path, sizeof path, "/proc/self/task/%u/stat", tid);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const char *name_end = read(file, status, sizeof status - 3) > 0 ? strrchr(status, ')') : NULL;
  close(file);
  return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

void reporter_await_sleep(void) {
  if (!reporter_tid || reporter_tid == (uint32_t)gettid()) return;
  int64_t deadline_ns = now_ns() + MAX_EXIT_WAIT_NS;
  // Twice in a row, since it may only be waiting for a lock, or for a marker that was just sent.
  for (int times_asleep = 0; times_asleep < 2 && now_ns() < deadline_ns;) {
    usleep(SLEEP_POLL_US);
    times_asleep = is_awake(reporter_tid) ? 0 : times_asleep + 1;
  }
}

static void on_thread_exit(void *runtime) {
  bool was_ours = this_thread.is_ours;
  this_thread.is_ours = true;
  reporter_catch_up(runtime);
  this_thread.is_ours = was_ours;
}

void reporter_before_thread_exit(Runtime *runtime) {
  if (!runtime->has_activity || this_thread.has_own_stream) return;
  this_thread.has_own_stream = true;
  // The runtime has registered its own by now, so ours runs before it.
  __cxa_thread_atexit_impl(on_thread_exit, runtime, &__dso_handle);
}
