#include "../core/frame.h"
#include "dispatch.h"

  .text
  .globl hook_arrival
  .hidden hook_arrival
  .type hook_arrival, @function
hook_arrival:
  .cfi_startproc
  // Between recordings, this is all that a call pays.
  mov ring(%rip), %r10
  cmpl $0, RING_EPOCH(%r10)
  jne .Lsave
  cmpb $0, HOOK_IS_ALWAYS_ENTERED(%r11)
  jne .Lsave
  cmpb $0, seeks_recorder(%rip)
  jne .Lsave
  jmp *HOOK_ORIGINAL(%r11)

.Lsave:
  mov %rsp, %r10
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  push %r11
  sub $FRAME_BYTES, %rsp
  and $-16, %rsp
  mov %rdi, FRAME_INTEGERS(%rsp)
  mov %rsi, FRAME_INTEGERS + 8(%rsp)
  mov %rdx, FRAME_INTEGERS + 16(%rsp)
  mov %rcx, FRAME_INTEGERS + 24(%rsp)
  mov %r8, FRAME_INTEGERS + 32(%rsp)
  mov %r9, FRAME_INTEGERS + 40(%rsp)
  mov %rax, FRAME_RAX(%rsp)
  mov %r10, FRAME_CALLER(%rsp)
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
  movaps %xmm\n, FRAME_VECTORS + 16 * \n(%rsp)
  .endr
  mov %r11, %rdi
  mov %rsp, %rsi
  call hook_dispatch
  test %al, %al
  // Results lie where the arguments in the same registers did. Nothing from here to the branch changes the flags.
  load_arguments %rsp
  mov -8(%rbp), %r11
  leave
  .cfi_def_cfa %rsp, 8
  jz .Lpass
  ret
.Lpass:
  jmp *HOOK_ORIGINAL(%r11)
  .cfi_endproc
  .size hook_arrival, . - hook_arrival

  .section .note.GNU-stack, "", @progbits
