// The registers of a hooked call, as entry/arrival.S saves them. They let a function of any signature be called on.
#pragma once

#define FRAME_INTEGERS 0
#define FRAME_RAX 48
#define FRAME_CALLER 56
#define FRAME_VECTORS 64
#define FRAME_BYTES 192
// More than the largest that any function is known to take there: nine words.
#define STACK_ARGUMENT_WORDS 16

#ifndef __ASSEMBLER__
#include "runtime.h"

typedef struct {
  Word integers[6];  // rdi, rsi, rdx, rcx, r8, r9
  Word rax;
  const Word *caller;  // the return address, and then the arguments on the stack
  _Alignas(16) char vectors[8][16];
} Frame;

_Static_assert(offsetof(Frame, rax) == FRAME_RAX && offsetof(Frame, caller) == FRAME_CALLER &&
               offsetof(Frame, vectors) == FRAME_VECTORS && sizeof(Frame) == FRAME_BYTES, "as the assembly has it");

// Calls the function with the frame's arguments, and leaves its results in the frame.
void frame_call(Function *function, Frame *frame);
#else
.macro load_arguments frame
  mov FRAME_INTEGERS(\frame), %rdi
  mov FRAME_INTEGERS + 8(\frame), %rsi
  mov FRAME_INTEGERS + 16(\frame), %rdx
  mov FRAME_INTEGERS + 24(\frame), %rcx
  mov FRAME_INTEGERS + 32(\frame), %r8
  mov FRAME_INTEGERS + 40(\frame), %r9
  mov FRAME_RAX(\frame), %rax
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
  movaps FRAME_VECTORS + 16 * \n(\frame), %xmm\n
  .endr
.endm
#endif
