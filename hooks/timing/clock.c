#include "clock.h"

#include <stdlib.h>
#include <unistd.h>

#include "devices.h"

// Markers place a kernel's start by the host's clock, so their durations need a closer tie than bound ones.
#define BOUND_REFRESH_NS 250000000
#define MARKER_REFRESH_NS 40000000
#define MAX_ANCHOR_WAIT_NS 50000000
#define MAX_LEAST_CALL_NS 2000
#define PROBE_SPACING_NS 8000
#define PROBE_TOLERANCE_NS 700
#define CALIBRATION_MARKERS 16
#define MAX_MARKER_NS 10000
#define NON_BLOCKING 1
// Priorities have hardware queues of their own, so an anchor neither waits behind the program's kernels nor
// changes which of the program's streams share a queue.
#define HIGH_PRIORITY (-1)

int clock_distance(Device *device, GpuEvent from, GpuEvent to, int64_t *distance_ns) {
  float ms = 0;
  // Unlike a query, this never blocks, flushes or touches a capture.
  int status = device->runtime->elapsed_ms(&ms, from, to);
  *distance_ns = (int64_t)((double)ms * 1e6 + (ms < 0 ? -0.5 : 0.5));
  return status;
}

int clock_read(Device *device, GpuEvent event, int64_t *gpu_ns) {
  int status = clock_distance(device, device->clock.anchor, event, gpu_ns);
  *gpu_ns += device->clock.anchor_gpu_ns;
  return status;
}

static bool record(Device *device, GpuEvent *event) {
  Runtime *runtime = device->runtime;
  return (*event || !runtime->create_event(event, runtime->event_flags)) &&
         !runtime->record_event(*event, device->clock.stream);
}

bool clock_take_over(Device *device, GpuEvent event) { return device->clock.stream && record(device, &event); }

void *clock_stream(Device *device) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  Runtime *runtime = device->runtime;
  pthread_mutex_lock(&lock);
  if (!device->clock.stream) {
    uintptr_t before = runtime->platform->switch_context(runtime, device->context);
    runtime->create_stream(&device->clock.stream, NON_BLOCKING, HIGH_PRIORITY);
    runtime->platform->switch_context(runtime, before);
  }
  pthread_mutex_unlock(&lock);
  return device->clock.stream;
}

// The first probe only warms the path: a cold call returns microseconds after its marker has run.
static bool send_probes(Device *device) {
  Clock *clock = &device->clock;
  Runtime *runtime = device->runtime;
  runtime->platform->switch_context(runtime, device->context);
  if (!clock_stream(device)) return false;
  for (int index = 0; index < ANCHOR_PROBES; index++) {
    while (index && now_ns() < clock->probe_host_ns[index - 1] + PROBE_SPACING_NS) continue;
    int64_t before_ns = now_ns();
    if (!record(device, &clock->probes[index])) return false;
    int64_t call_ns = now_ns() - before_ns;
    clock->least_call_ns = earlier(call_ns, clock->least_call_ns ?: MAX_LEAST_CALL_NS);
    // A slow call may have lost its time after submitting. Capped, a probe's time can only be too early.
    clock->probe_host_ns[index] = before_ns + earlier(call_ns, clock->least_call_ns * 3 / 2);
  }
  return true;
}

// The newest tie follows drift best, unless the two before it agree that it is off.
static int64_t steady_tie(Clock *clock, int64_t tie_ns, int64_t host_ns) {
  if (host_ns - clock->tied_ns > 4 * MARKER_REFRESH_NS) clock->tie_count = 0;
  int64_t *ties = clock->ties_ns;
  ties[2] = ties[1], ties[1] = ties[0], ties[0] = tie_ns;
  if (clock->tie_count < RECENT_TIES && ++clock->tie_count < RECENT_TIES) return tie_ns;
  int64_t median_ns = later(earlier(ties[0], ties[1]), earlier(later(ties[0], ties[1]), ties[2]));
  return llabs(tie_ns - median_ns) > PROBE_TOLERANCE_NS ? median_ns : tie_ns;
}

static int adopt_probes(Device *device) {
  Clock *clock = &device->clock;
  GpuEvent newest = clock->probes[ANCHOR_PROBES - 1];
  int64_t host_ns = clock->probe_host_ns[ANCHOR_PROBES - 1], spacing_ns, gpu_ns = 0;
  int status = clock_distance(device, clock->probes[ANCHOR_PROBES - 2], newest, &spacing_ns);
  if (!status && clock->anchor) status = clock_read(device, newest, &gpu_ns);
  if (status) return status;
  // Two markers that ran as far apart as they were sent have waited for nothing, and nor has this thread.
  int64_t error_ns = spacing_ns - (host_ns - clock->probe_host_ns[ANCHOR_PROBES - 2]);
  bool was_prompt = error_ns > -PROBE_TOLERANCE_NS && error_ns < PROBE_TOLERANCE_NS;
  int64_t refresh_ns = device->runtime->binds ? BOUND_REFRESH_NS : MARKER_REFRESH_NS;
  // A probe that had to wait gives an offset that is too small. It is still taken if there is no other, if it is larger
  // than the present one, or if that is so old that the clocks have drifted.
  if (was_prompt || !clock->anchor || host_ns - gpu_ns > clock->host_minus_gpu_ns ||
      host_ns - clock->tied_ns > 25 * refresh_ns) {
    clock->host_minus_gpu_ns = was_prompt ? steady_tie(clock, host_ns - gpu_ns, host_ns) : host_ns - gpu_ns;
    clock->tied_ns = host_ns;
  }
  clock->due_ns = host_ns + (was_prompt ? refresh_ns : refresh_ns / 8);
  int wanted_ties = device->runtime->binds ? 1 : RECENT_TIES;
  if (clock->tie_count < wanted_ties && ++clock->attempts < 3 * wanted_ties) clock->due_ns = 0;
  else clock->attempts = 0;
  clock->probes[ANCHOR_PROBES - 1] = clock->anchor;
  clock->anchor = newest;
  clock->anchor_gpu_ns = gpu_ns;
  return 0;
}

bool clock_is_ready(Device *device, int64_t now) {
  Clock *clock = &device->clock;
  if (clock->has_failed) return true;
  if (!clock->is_probing && now >= clock->due_ns) {
    clock->is_stale = now - clock->due_ns > MARKER_REFRESH_NS;
    clock->is_probing = send_probes(device);
    clock->has_failed = !clock->is_probing && !clock->anchor;
  }
  if (clock->is_probing) clock->is_probing = adopt_probes(device) == NOT_READY;
  if (!clock->is_probing) return clock->due_ns || clock->has_failed;
  return clock->anchor && (!clock->is_stale || now - clock->probe_host_ns[0] > MAX_ANCHOR_WAIT_NS);
}

void clock_saw_marker(Device *device, int64_t before_call_ns, int64_t gpu_ns) {
  Clock *clock = &device->clock;
  clock->host_minus_gpu_ns = later(clock->host_minus_gpu_ns, before_call_ns + clock->least_call_ns - gpu_ns);
}

void clock_saw_adjacent_markers(Device *device, int64_t distance_ns) {
  Clock *clock = &device->clock;
  if (distance_ns > 0 && distance_ns < (clock->marker_ns ?: MAX_MARKER_NS)) clock->marker_ns = distance_ns;
}

static void calibrate(Device *device) {
  Clock *clock = &device->clock;
  Runtime *runtime = device->runtime;
  runtime->platform->switch_context(runtime, device->context);
  GpuEvent events[CALIBRATION_MARKERS] = {0};
  int count = 0;
  for (int index = 0; index < CALIBRATION_MARKERS; index++) runtime->create_event(&events[index], runtime->event_flags);
  while (count < CALIBRATION_MARKERS && record(device, &events[count])) count++;
  int64_t deadline_ns = now_ns() + MAX_ANCHOR_WAIT_NS, distance_ns;
  for (int index = 1, status; index < count; index++) {
    while ((status = clock_distance(device, events[index - 1], events[index], &distance_ns)) == NOT_READY &&
           now_ns() < deadline_ns)
      usleep(50);
    if (!status) clock_saw_adjacent_markers(device, distance_ns);
  }
  for (int index = 0; index < CALIBRATION_MARKERS; index++)
    if (events[index]) runtime->destroy_event(events[index]);
  clock->is_calibrated = true;
}

int64_t clock_marker_ns(Device *device) {
  if (!device->clock.is_calibrated) calibrate(device);
  return device->clock.marker_ns;
}

void clock_free_markers(Device *device) {
  if (device->clock.stream && device->runtime->query_stream) device->runtime->query_stream(device->clock.stream);
}

void clock_release(Device *device) {
  Clock *clock = &device->clock;
  Runtime *runtime = device->runtime;
  for (int index = 0; index < ANCHOR_PROBES; index++)
    if (clock->probes[index]) runtime->destroy_event(clock->probes[index]);
  if (clock->anchor) runtime->destroy_event(clock->anchor);
  if (clock->stream) runtime->destroy_stream(clock->stream);
}
