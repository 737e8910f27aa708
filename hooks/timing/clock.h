// Puts a device's events on the host's clock. Only the collector uses it.
//
// The runtime gives only the distance between two events, as a float that is exact for a fraction of a second. So
// the collector keeps recording anchors on an idle stream of its own. The distances from anchor to anchor add up to
// the device's timeline, and the host time at which an anchor was submitted ties that timeline to the host's.
#pragma once
#include "../core/runtime.h"

#define ANCHOR_PROBES 3
#define RECENT_TIES 3

typedef struct {
  void *stream;
  GpuEvent anchor;
  int64_t anchor_gpu_ns;
  int64_t host_minus_gpu_ns;
  int64_t tied_ns, due_ns;  // host times: of the last tie, and of the next attempt
  GpuEvent probes[ANCHOR_PROBES];
  int64_t probe_host_ns[ANCHOR_PROBES], least_call_ns;
  bool is_probing, is_stale, is_calibrated, has_failed;
  int64_t ties_ns[RECENT_TIES];
  int tie_count, attempts;
  _Atomic int64_t marker_ns;  // how long the device takes over one marker: the least distance seen between two
} Clock;

// Keeps the anchor fresh. False if events should wait for the one on its way.
bool clock_is_ready(Device *device, int64_t now);
// Returns the runtime's status: 0, NOT_READY or an error.
int clock_read(Device *device, GpuEvent event, int64_t *gpu_ns);
int clock_distance(Device *device, GpuEvent from, GpuEvent to, int64_t *distance_ns);
int64_t clock_marker_ns(Device *device);
// No marker runs before the call that submits it, which corrects a tie whose anchor had to wait.
void clock_saw_marker(Device *device, int64_t before_call_ns, int64_t gpu_ns);
void clock_saw_adjacent_markers(Device *device, int64_t distance_ns);
// Records an event on the clock's own stream. False if there is none.
bool clock_take_over(Device *device, GpuEvent event);
// HIP keeps every marker of a stream until something flushes that stream.
void clock_free_markers(Device *device);
void *clock_stream(Device *device);  // made at first use, by any thread; NULL if that fails
void clock_release(Device *device);
