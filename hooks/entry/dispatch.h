// The way from a hooked function's jump to its handler.
#pragma once

#define HOOK_ORIGINAL 0
#define HOOK_IS_ALWAYS_ENTERED 8
#define RING_EPOCH 8

#ifndef __ASSEMBLER__
#include "../core/call.h"
#include "../core/frame.h"

_Static_assert(offsetof(Hook, original) == HOOK_ORIGINAL && offsetof(Ring, epoch) == RING_EPOCH &&
               offsetof(Hook, is_always_entered) == HOOK_IS_ALWAYS_ENTERED, "as arrival.S has them");

// Where each function's detour leads, with its Hook in r11.
void hook_arrival(void);
// False if the call is to go on to the original as if it were not hooked.
bool hook_dispatch(Hook *hook, Frame *frame);
#endif
