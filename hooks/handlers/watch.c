// Every other function that a runtime exports. Nothing is assumed of its arguments. A call goes into the trace if its
// pattern says so, or if it fails or is slow. Quick ones go in together, where they take most of the thread's time.
//
// Frameworks make ten of these calls for each launch, so they are timed by the time stamp counter, which costs a third
// of the system's clock.
#include <x86intrin.h>

#include "../core/session.h"
#include "../timing/devices.h"
#include "handlers.h"

#define SLOW_TICKS 30000  // 10 us at 3 GHz
#define MIN_RUN_TICKS 150000
#define MAX_ERROR 2000    // both platforms number their errors up to about 1,000

static void read_both_clocks(Watch *watch) {
  watch->known_ticks = __rdtsc();
  watch->known_ns = now_ns();
}

// Between two readings of both clocks, so that the counter's rate need not be known.
static int64_t ticks_to_ns(const Watch *before, const Watch *after, uint64_t ticks) {
  double share = (double)(int64_t)(after->known_ticks - ticks) / (double)later(1, (int64_t)(after->known_ticks - before->known_ticks));
  share = share < 0 ? 0 : share > 1 ? 1 : share;
  return after->known_ns - (int64_t)(share * (double)(after->known_ns - before->known_ns));
}

__attribute__((noinline)) static void send(Call *call, uint64_t start_ticks, uint64_t end_ticks) {
  Watch *watch = &call->thread->watch, before = *watch;
  read_both_clocks(watch);
  call->start_ns = ticks_to_ns(&before, watch, start_ticks);
  call->end_ns = ticks_to_ns(&before, watch, end_ticks);
  call->is_recorded = true;
  session_join(call->thread, call->epoch);
  call_put_finished(call, (Event){.kind = KIND_CALL});
}

// Returns whether the run of quick calls that ends with this one is due to be sent.
static bool extend_run(Watch *watch, uint64_t start_ticks, uint64_t end_ticks) {
  watch->run_inside_ticks += end_ticks - start_ticks;
  uint64_t span_ticks = end_ticks - watch->run_start_ticks;
  if (watch->run_start_ticks && span_ticks < MIN_RUN_TICKS + watch->run_sent_ticks / 8) return false;
  if (watch->run_start_ticks && 2 * watch->run_inside_ticks >= span_ticks) return true;
  watch->run_start_ticks = start_ticks;
  watch->run_inside_ticks = end_ticks - start_ticks;
  watch->run_sent_ticks = 0;
  return false;
}

void watch_call(Thread *thread, Hook *hook, Frame *frame) {
  uint16_t epoch = (uint16_t)atomic_load_explicit(&ring->epoch, memory_order_acquire);
  if (!epoch || ring->paused) return frame_call(hook->original, frame);
  uint32_t flags = hook->entry->flags;
  Watch *watch = &thread->watch;
  if (!watch->known_ticks) read_both_clocks(watch);
  if (!(flags & SUBMITS_NOTHING)) devices_break_chains();
  uint64_t start_ticks = __rdtsc();
  frame_call(hook->original, frame);
  uint64_t end_ticks = __rdtsc();

  uint32_t status = (uint32_t)frame->rax;
  bool has_failed = status && status < MAX_ERROR && status != NOT_READY && !(flags & NO_STATUS);
  bool is_wanted = has_failed || (flags & RECORDED && status != NOT_READY);
  bool is_quick = !is_wanted && end_ticks - start_ticks < SLOW_TICKS;
  if (is_quick && !extend_run(watch, start_ticks, end_ticks)) return;

  Call call = {.hook = hook, .runtime = hook->runtime, .thread = thread, .caller = frame->caller,
               .site = (void *)frame->caller[0], .epoch = epoch, .result = has_failed ? status : 0};
  if (is_quick) {
    // The pieces grow, so that a loop which goes on for hours makes few rows.
    call.hook = &short_calls_hook;
    send(&call, watch->run_start_ticks, end_ticks);
    watch->run_sent_ticks += end_ticks - watch->run_start_ticks;
    watch->run_start_ticks = __rdtsc();
    watch->run_inside_ticks = 0;
    return;
  }
  if (end_ticks - start_ticks >= SLOW_TICKS) devices_break_chains();
  if (is_wanted && thread->poll.hook) poll_end(thread);
  watch->run_start_ticks = 0;
  send(&call, start_ticks, end_ticks);
}
