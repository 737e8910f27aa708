#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

namespace vgpu {

// Lets threads sleep until something changes. Ringing costs one load while nobody listens.
class Bell {
 public:
  // Call this, test the condition, then sleep with the ticket: a ring in between is not lost.
  uint32_t listen() { return state_ |= LISTENING; }

  void sleep(uint32_t ticket, int64_t duration_ns) {
    const timespec limit{duration_ns / 1'000'000'000, duration_ns % 1'000'000'000};
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, ticket, &limit);
  }

  void ring() {
    uint32_t state = state_;
    if ((state & LISTENING) && state_.compare_exchange_strong(state, state + 1))
      syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  static constexpr uint32_t LISTENING = 1;  // The other bits count rings.
  std::atomic<uint32_t> state_{0};
};

}  // namespace vgpu
