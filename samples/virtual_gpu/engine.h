#pragma once

#include <optional>

#include "paced.h"
#include "signals.h"

namespace vgpu {

struct Work {
  const char* kind;  // "kernel", "barrier" or "copy"
  int64_t ready_ns;  // When it was submitted and all that it waits for had ended.
  int64_t duration_ns;
  Signal* done;
  uint64_t kernel_object = 0;
  Pacer* pacer = nullptr;  // It then decides the duration.
};

// Does one piece of work at a time, in order. Lanes do not slow each other.
struct Lane {
  explicit Lane(uint64_t agent) : device(agent - FIRST_GPU_AGENT) {}
  virtual ~Lane() = default;
  // The oldest work, unless there is none or it still waits for a signal.
  virtual std::optional<Work> peek() = 0;
  virtual void pop() = 0;

  const int device;
  int number = 0;
  int64_t free_from_ns = 0;
};

void start_engine();
void add_lane(Lane* lane);
void remove_lane(Lane* lane);
// Says that there may be new work. Makes no system call unless the engine has been idle for a while.
void wake_engine();
// Completes the work that is due, on the caller's thread.
void help_engine();

}  // namespace vgpu
