// Signals: how work reports its end and its times, and how the host waits for it.
#include "signals.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>

#include "engine.h"
#include "queues.h"

using namespace vgpu;

namespace {

// A destroyed signal is reused only after this many others, and its memory is never returned,
// because the engine may still be ringing it when its owner sees it complete.
constexpr size_t QUARANTINED_SIGNALS = 1024;
// As in the real library, signals come in blocks. Singly they would pin pages all over the program's heap.
constexpr size_t SIGNALS_PER_BLOCK = 1024;
// A wait runs the engine itself for this long, so that short waits do not last a whole tick.
constexpr int64_t SPIN_NS = 30'000;
constexpr int64_t MAX_EXIT_WAIT_NS = 500'000'000;

struct DueHandler {
  Signal* signal;
  int64_t value;
  Handler handler;
};

struct State {
  std::mutex lock;
  std::deque<Signal*> destroyed;
  std::deque<DueHandler> due;
  std::condition_variable has_due;
  std::atomic<int> unfinished_handlers{0};  // due or running
};
State& state = *new State;  // Never destroyed: its threads run during exit.

void announce(Signal& signal) {
  signal.changed.ring();
  if (!signal.has_handlers) return;
  std::lock_guard guard(state.lock);
  const int64_t value = signal.value;
  const auto became_due = std::erase_if(signal.handlers, [&](const Handler& handler) {
    if (!holds(value, handler.condition, handler.operand)) return false;
    state.due.push_back({&signal, value, handler});
    state.unfinished_handlers++;
    return true;
  });
  signal.has_handlers = !signal.handlers.empty();
  if (!signal.has_handlers) signal.handlers.shrink_to_fit();
  if (became_due) state.has_due.notify_one();
}

void watch(Signal& signal, const Handler& handler) {
  {
    std::lock_guard guard(state.lock);
    signal.handlers.push_back(handler);
    signal.has_handlers = true;
  }
  announce(signal);
}

void add_on_host(Signal& signal, int64_t amount) {
  if (amount < 0) signal.end_ns = now_ns();
  signal.value += amount;
  announce(signal);
  wake_engine();
}

}  // namespace

void Signal::complete(int64_t work_start_ns, int64_t work_end_ns) {
  start_ns = work_start_ns;
  end_ns = work_end_ns;
  // A real GPU would say nothing: it would end some other wait too early, or write to freed memory.
  if (value-- <= 0) fputs("virtual GPU: a packet completed a signal that was not pending\n", stderr);
  announce(*this);
}

void vgpu::call_handlers() {
  for (;;) {
    std::unique_lock guard(state.lock);
    state.has_due.wait(guard, [] { return !state.due.empty(); });
    const auto [signal, value, handler] = state.due.front();
    state.due.pop_front();
    guard.unlock();
    if (handler.call(value, handler.data)) watch(*signal, handler);
    state.unfinished_handlers--;
  }
}

void vgpu_await_handlers() {
  // A handler may be running a host function that never returns, and a forked child has no thread to call them.
  for (const int64_t until_ns = now_ns() + MAX_EXIT_WAIT_NS; state.unfinished_handlers && now_ns() < until_ns;) usleep(100);
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*, hsa_signal_t* out) {
  std::lock_guard guard(state.lock);
  if (state.destroyed.size() <= QUARANTINED_SIGNALS)
    for (Signal& each : *new std::array<Signal, SIGNALS_PER_BLOCK>) state.destroyed.push_front(&each);
  Signal* signal = state.destroyed.front();
  state.destroyed.pop_front();
  signal->handlers.clear();
  signal->start_ns = signal->end_ns = 0;
  signal->value = value;
  return answer(out, signal);
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*, uint64_t,
                                   hsa_signal_t* out) {
  return hsa_signal_create(value, 0, nullptr, out);
}

hsa_status_t hsa_signal_destroy(hsa_signal_t signal) {
  std::lock_guard guard(state.lock);
  state.destroyed.push_back(Signal::of(signal));
  return HSA_STATUS_SUCCESS;
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return Signal::of(signal)->value; }

hsa_status_t hsa_amd_signal_value_pointer(hsa_signal_t signal, volatile hsa_signal_value_t** out) {
  return answer(out, &Signal::of(signal)->value);
}

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  Signal::of(signal)->value.store(value, std::memory_order_relaxed);
}

void hsa_signal_store_screlease(hsa_signal_t handle, hsa_signal_value_t value) {
  Signal& signal = *Signal::of(handle);
  if (signal.doorbell_of) return ring_doorbell(*signal.doorbell_of, value);
  add_on_host(signal, value - signal.value);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_screlease(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  add_on_host(*Signal::of(signal), amount);
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  add_on_host(*Signal::of(signal), -amount);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t handle, hsa_signal_condition_t condition,
                                             hsa_signal_value_t operand, uint64_t timeout_ns, hsa_wait_state_t) {
  Signal& signal = *Signal::of(handle);
  const int64_t began_ns = now_ns(), limit_ns = std::min<uint64_t>(timeout_ns, NEVER);
  for (int64_t waited_ns = 0;; waited_ns = now_ns() - began_ns) {
    const bool spins = waited_ns < SPIN_NS;
    const uint32_t ticket = spins ? 0 : signal.changed.listen();
    const int64_t value = signal.value;
    if (holds(value, condition, operand) || waited_ns >= limit_ns) return value;
    if (spins)
      help_engine();
    else
      signal.changed.sleep(ticket, limit_ns - waited_ns);
  }
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t operand, hsa_amd_signal_handler call, void* data) {
  watch(*Signal::of(signal), {condition, operand, call, data});
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t* out) {
  *out = {model().stamp(Signal::of(signal)->start_ns), model().stamp(Signal::of(signal)->end_ns)};
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal, hsa_amd_profiling_async_copy_time_t* out) {
  *out = {model().stamp(Signal::of(signal)->start_ns), model().stamp(Signal::of(signal)->end_ns)};
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t*, int) { return HSA_STATUS_SUCCESS; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return HSA_STATUS_SUCCESS; }
