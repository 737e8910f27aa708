// Reads from a binary's .eh_frame how to get from a function's frame to its caller's.
//
// Not libgcc's unwinder, which crashes on the stale frames above a greenlet or a fiber, and does not tell where it found
// what it used. Only rsp and rbp are followed, which is all that compilers use for this on x86-64.
#pragma once
#include <stdint.h>

// The CFA is the stack pointer before the call into a frame. The return address lies just below it.
enum {
  CFA_NOT_CODE,   // the address lies in no binary
  CFA_UNKNOWN,    // this is the last frame that can be trusted
  CFA_FROM_RSP,
  CFA_FROM_RBP,
  CFA_SAVED,      // it is stored at rbp + cfa_offset, in a frame that realigns the stack, and the caller's rbp at rbp
};
enum { RBP_UNCHANGED = 0, RBP_LOST = 1 };

typedef union {
  struct {
    int32_t cfa_offset;
    int16_t rbp_offset;  // from the CFA to the caller's rbp
    uint8_t cfa;
  };
  uint64_t bits;
} FrameRule;

FrameRule frame_rule_at(uintptr_t return_address);
