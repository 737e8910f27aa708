#pragma once

#include <atomic>
#include <vector>

#include "bell.h"
#include "model.h"

namespace vgpu {

struct Queue;

struct Handler {
  hsa_signal_condition_t condition;
  int64_t operand;
  hsa_amd_signal_handler call;
  void* data;
};

struct alignas(64) Signal {
  int64_t kind = 1;  // With the value, the head of amd_signal_t.
  std::atomic<int64_t> value{0};
  int64_t start_ns = 0, end_ns = 0;  // Of the work that last completed it, on the host's clock.
  Queue* doorbell_of = nullptr;
  std::atomic<bool> has_handlers{false};
  std::vector<Handler> handlers;
  Bell changed;

  static Signal* of(hsa_signal_t signal) { return reinterpret_cast<Signal*>(signal.handle); }
  void complete(int64_t work_start_ns, int64_t work_end_ns);
};

inline bool holds(int64_t value, hsa_signal_condition_t condition, int64_t operand) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ: return value == operand;
    case HSA_SIGNAL_CONDITION_NE: return value != operand;
    case HSA_SIGNAL_CONDITION_LT: return value < operand;
    default: return value >= operand;
  }
}

// The body of the thread that calls handlers, which may block.
[[noreturn]] void call_handlers();

}  // namespace vgpu

// For the end of the program: see in_program.c.
extern "C" void vgpu_await_handlers();
