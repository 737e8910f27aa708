#include "sampling.h"

#include "../core/session.h"

#define WINDOW_NS 200000000
#define WHOLE 65536
#define SHAPE_BITS 14
#define SEEN_BITS 20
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
static _Atomic uint64_t window_work_ns, mean_work_ns;

static struct {
  _Atomic int32_t due;  // how much share must add up before its next timed launch
  _Atomic uint32_t typical_ns;
  _Atomic uint32_t owner;  // of the shapes that share this place, the last to come
} shapes[1 << SHAPE_BITS];
static _Atomic uint64_t seen_shapes[(1 << SEEN_BITS) / 64];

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
  store(&mean_work_ns, load(&window_work_ns) / launches);
  store(&window_work_ns, 0);
  store(&window_launches, 0);
  store(&window_start_ns, now);
}

static uint64_t hash_shape(const Event *event, uint8_t stratum) {
  uint64_t key = ((uint64_t)event->name << 32 | stratum << 8 | event->kind) ^ event->bytes * 0xff51afd7ed558ccd ^ event->link;
  return key * GOLDEN_RATIO;
}

uint16_t sampling_shape(const Event *event) { return (uint16_t)(hash_shape(event, event->stratum) >> (64 - SHAPE_BITS)); }

// A rare shape may be far longer than its kernel's others, so it must not lose its one sample to a common one.
static bool is_first_of_shape(typeof(*shapes) *shape, const Event *event) {
  uint64_t hash = hash_shape(event, event->kind == KIND_KERNEL ? 0 : event->stratum), place = hash >> (64 - SEEN_BITS);
  if (load(&shape->owner) == (uint32_t)(hash >> 32)) return false;
  store(&shape->owner, (uint32_t)(hash >> 32));
  uint64_t seen = load(&seen_shapes[place / 64]), bit = 1ull << place % 64;
  if (!(seen & bit)) store(&seen_shapes[place / 64], seen | bit);
  return !(seen & bit);
}

void sampling_learn(uint16_t shape, int64_t duration_ns) {
  int64_t typical_ns = load(&shapes[shape].typical_ns);
  duration_ns = earlier(duration_ns, UINT32_MAX);
  // Slowly, so that one sample hardly changes the chances of the launches after it.
  store(&shapes[shape].typical_ns, (uint32_t)(typical_ns ? typical_ns + (duration_ns - typical_ns) / 16 : duration_ns));
}

bool sampling_picks(Thread *thread, Event *event, const Device *device) {
  // One kernel and grid can serve problems of very different sizes. Its place in the program's loop tells which.
  if (event->kind == KIND_KERNEL) {
    uint16_t own = sampling_shape(event);
    event->stratum = (uint8_t)(thread->recent_shapes * 0x9e3779b1 >> 24);
    thread->recent_shapes = thread->recent_shapes << 16 | own;
  }
  int64_t now = now_ns();
  update_share(device, now);
  uint64_t step = load(&share), mean_ns = load(&mean_work_ns);
  if (step == WHOLE) return true;
  typeof(*shapes) *shape = &shapes[sampling_shape(event)];
  uint64_t typical_ns = load(&shape->typical_ns) ?: mean_ns;
  store(&window_work_ns, load(&window_work_ns) + typical_ns);
  // Every sample costs the same, so most go to the long kernels, where an error weighs most.
  if (mean_ns) step = (uint64_t)earlier(WHOLE, (int64_t)(step / 4 + 3 * step * typical_ns / (4 * mean_ns)));
  int32_t due = load(&shape->due) - (int32_t)step;
  bool picked = due < 0;
  // A random interval, so that the picks cannot fall in step with the program's loop.
  if (picked) due = (int32_t)later(due, -WHOLE) + WHOLE / 2 + (int32_t)((uint64_t)now * GOLDEN_RATIO >> 48);
  store(&shape->due, due);
  return is_first_of_shape(shape, event) || picked;
}
