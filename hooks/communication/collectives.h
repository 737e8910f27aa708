// The arguments of a collective, send or receive, and the event that stands for it.
#pragma once
#include "communicators.h"

typedef struct {
  const char *name;
  uint32_t communicator;
  uint8_t series;
  int data_type, peer;
  uint64_t count, buffer_count;  // of elements: as the call was given them, and in the larger buffer
  // Of one in a graph. The number is the same for all that one kernel carries.
  uint32_t captured_stack, kernel, kernel_number;
} Collective;

// Counts it on its communicator, and makes the event that stands for it.
Event collective_next_event(const Call *call, const Collective *collective);
