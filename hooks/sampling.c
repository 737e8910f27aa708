#include "sampling.h"

#include "session.h"

#define WINDOW_NS 200000000
#define WHOLE 65536
#define SHARE_BITS 14
// What a launch costs untimed, and on top of that with a bound event. A pair of markers is measured.
#define HOOK_NS 150
#define BOUND_NS 1000
#define MIN_PAIR_NS 4000
#define MIN_SHARE (WHOLE / 1024)

// Updates that race are lost, which only blurs a share that is random anyway.
#define load(at) atomic_load_explicit(at, memory_order_relaxed)
#define store(at, value) atomic_store_explicit(at, value, memory_order_relaxed)

static _Atomic int64_t window_start_ns;
static _Atomic uint32_t window_launches, share = WHOLE / 16;
// For each kernel and shape: how much share must add up before its next timed launch.
static _Atomic int32_t due[1 << SHARE_BITS];

static void update_share(const Device *device, int64_t now) {
  uint32_t launches = load(&window_launches) + 1;
  store(&window_launches, launches);
  int64_t window_ns = now - load(&window_start_ns);
  if (window_ns < WINDOW_NS) return;
  if (load(&window_start_ns)) {
    // Budget that a pause left unused is not spent on the work after it.
    double budget_ns = (double)(window_ns < 2 * WINDOW_NS ? window_ns : WINDOW_NS) * ring->overhead_ppm / 1e6;
    int64_t cost_ns = device->runtime->binds ? BOUND_NS : later(MIN_PAIR_NS, 3 * device->clock.marker_ns);
    double affordable = WHOLE * (budget_ns / launches - HOOK_NS) / (double)cost_ns;
    store(&share, affordable > WHOLE ? WHOLE : affordable < MIN_SHARE ? MIN_SHARE : (uint32_t)affordable);
  }
  store(&window_launches, 0);
  store(&window_start_ns, now);
}

bool sampling_picks(const Event *event, const Device *device) {
  int64_t now = now_ns();
  update_share(device, now);
  uint32_t step = load(&share);
  if (step == WHOLE) return true;
  uint64_t shape = ((uint64_t)event->name << 32 | event->kind) ^ event->bytes * 0xff51afd7ed558ccd ^ event->link;
  _Atomic int32_t *left = &due[shape * 0x9e3779b97f4a7c15 >> (64 - SHARE_BITS)];
  int32_t rest = load(left) - (int32_t)step;
  bool picked = rest < 0;
  // A random interval, so that the picks cannot fall in step with the program's loop.
  if (picked) rest += WHOLE / 2 + (int32_t)((uint64_t)now * 0x9e3779b97f4a7c15 >> 48);
  store(left, rest);
  return picked;
}
