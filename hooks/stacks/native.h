// The native frames of the calling thread.
//
// A stack is unwound once. After that it is recognised by comparing the words that the unwinding read, which lie in the
// same slots for as long as the calls are the same.
#pragma once
#include "../core/call.h"

#define MAX_NATIVE_FRAMES 512

typedef struct NativeStacks NativeStacks;

typedef struct {
  const Word *slots[MAX_NATIVE_FRAMES];  // each holds a return address; the innermost first
  size_t count;
} NativeFrames;

// NULL if there is no memory. For one thread.
NativeStacks *native_create(void);
void native_destroy(NativeStacks *known);
// Each takes the slot of the hooked call's return address, below which hook_arrival has saved rbp.
uint64_t native_hash(NativeStacks *known, const Word *caller);
const NativeFrames *native_frames(NativeStacks *known, const Word *caller);
