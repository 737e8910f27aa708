// Finds the thread-local word with which HIP stamps each command, and so each activity record.
#pragma once
#include <stdint.h>

// How far it lies from a thread's thread pointer, in the library that holds this code. 0 if it is not found.
intptr_t correlation_find(const void *some_code);

static inline uint64_t *correlation_at(intptr_t offset) {
  return (uint64_t *)((char *)__builtin_thread_pointer() + offset);
}
