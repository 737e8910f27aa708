#include "frame.h"

  .text
  .globl frame_call
  .hidden frame_call
  .type frame_call, @function
frame_call:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  push %rsi
  sub $8 * STACK_ARGUMENT_WORDS + 8, %rsp
  mov %rdi, %r11
  mov %rsi, %r10
  mov FRAME_CALLER(%r10), %rax
  .set offset, 0
  .rept STACK_ARGUMENT_WORDS / 2
  movups 8 + offset(%rax), %xmm0
  movups %xmm0, offset(%rsp)
  .set offset, offset + 16
  .endr
  load_arguments %r10
  call *%r11
  mov -8(%rbp), %r10
  mov %rax, FRAME_RAX(%r10)
  mov %rdx, FRAME_INTEGERS + 16(%r10)
  movaps %xmm0, FRAME_VECTORS(%r10)
  movaps %xmm1, FRAME_VECTORS + 16(%r10)
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .size frame_call, . - frame_call

  .section .note.GNU-stack, "", @progbits
