// The code that an attach copies into the padding after a library's code. It refers to nothing outside itself.
//
// hiptrace stops a thread, stores its integer registers and flags below its red zone, and points it here. The thread
// does the rest and finds its own way back, so hiptrace may die at any moment.
#include <sys/syscall.h>

#include "mailbox.h"

#define SIG_BLOCK 0
#define SIG_SETMASK 2
#define CLONE_FILES 0x400
#define CLOSE_RANGE 436
#define CLOSE_RANGE_UNSHARE 2
#define RED_ZONE_BYTES 128
// What the stub keeps at the low end of its own stack.
#define SAVED_MASK 0
#define SAVED_ERRNO 8
#define NEW_THREAD 16
#define SAVED_STATE 64

  .text
  .globl hiptrace_stub, hiptrace_stub_resume, hiptrace_stub_end, mailbox_serve
  .hidden mailbox_serve

// Makes a thread that serves a mailbox. The system call registers ask for the stub's own stack, since the program's
// may be tiny. rbp: the mark. r12: pthread_create. r13: pthread_detach. r14: __errno_location. r15: the mailbox.
hiptrace_stub:
  syscall
  cmp $-4096, %rax
  ja .Lresume
  mov %rax, %rbx
  mov %rbp, MAILBOX_MARK(%r15)
  // The new thread inherits this mask, so the program's signals go to the program's threads.
  mov $SIG_BLOCK, %edi
  lea .Lall_signals(%rip), %rsi
  lea SAVED_MASK(%rbx), %rdx
  call .Lchange_mask
  mov %rsp, %rbp
  lea STUB_STACK_BYTES(%rbx), %rsp
  cld
  or $-1, %eax
  or $-1, %edx
  xsave64 SAVED_STATE(%rbx)
  call *%r14
  mov %rax, %r14
  mov (%r14), %eax
  mov %eax, SAVED_ERRNO(%rbx)

  lea NEW_THREAD(%rbx), %rdi
  xor %esi, %esi
  lea .Llent_thread(%rip), %rdx
  mov %r15, %rcx
  call *%r12
  mov %eax, MAILBOX_ERROR(%r15)
  test %eax, %eax
  jnz 1f
  mov NEW_THREAD(%rbx), %rdi
  call *%r13

1:mov SAVED_ERRNO(%rbx), %eax
  mov %eax, (%r14)
  or $-1, %eax
  or $-1, %edx
  xrstor64 SAVED_STATE(%rbx)
  mov %rbp, %rsp
  mov $SIG_SETMASK, %edi
  lea SAVED_MASK(%rbx), %rsi
  xor %edx, %edx
  call .Lchange_mask
  mov $SYS_munmap, %eax
  mov %rbx, %rdi
  mov $STUB_STACK_BYTES, %esi
  syscall

// Returns to the program. The stack holds a system call that moves the rest of a transfer which the stop cut short
// (or -1), and then where the registers are.
hiptrace_stub_resume:
.Lresume:
  .irp register, rax, rdi, rsi, rdx, r10, r8, r9, rbx
  pop %\register
  .endr
  test %rax, %rax
  js 1f
  syscall
  test %rax, %rax
  js 1f
  add %rax, (%rbx)
1:mov %rbx, %rsp
  .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
  pop %\register
  .endr
  popfq
  ret $RED_ZONE_BYTES

.Lchange_mask:
  mov $SYS_rt_sigprocmask, %eax
  mov $8, %r10d
  syscall
  ret

// It takes a descriptor table of its own, so that what hiptrace opens never shows in the program's.
.Llent_thread:
  push %rdi
  mov $CLOSE_RANGE, %eax
  xor %edi, %edi
  or $-1, %esi
  mov $CLOSE_RANGE_UNSHARE, %edx
  syscall
  test %eax, %eax
  jz 1f
  mov $SYS_unshare, %eax  // before Linux 5.9
  mov $CLONE_FILES, %edi
  syscall
1:pop %rdi

mailbox_serve:
  push %rbx
  push %rbp
  push %r12
  mov %rdi, %rbx
  mov $SYS_gettid, %eax
  syscall
  mov %eax, %edx
  xor %eax, %eax
  lock cmpxchg %edx, MAILBOX_TID(%rbx)
  mov $0, %eax
  jne .Lreturn
.Lheard:
  mov $MAILBOX_PATIENCE_POLLS, %ebp
  mov MAILBOX_BEAT(%rbx), %r12
.Lpoll:
  mov MAILBOX_VISITS(%rbx), %rax
  inc %rax
  cmp MAILBOX_REQUEST(%rbx), %rax
  je .Lcall
  cmp MAILBOX_BEAT(%rbx), %r12
  jne .Lheard
  mov $SYS_nanosleep, %eax
  lea .Lpoll_interval(%rip), %rdi
  xor %esi, %esi
  syscall
  dec %ebp
  jnz .Lpoll
.Lleave:
  incq MAILBOX_VISITS(%rbx)
  movl $0, MAILBOX_TID(%rbx)
  mov $1, %eax
.Lreturn:
  pop %r12
  pop %rbp
  pop %rbx
  ret
.Lcall:
  mov MAILBOX_FUNCTION(%rbx), %r11
  test %r11, %r11
  jz .Lleave
  .set offset, MAILBOX_ARGUMENTS
  .irp register, rdi, rsi, rdx, rcx, r8, r9
  mov offset(%rbx), %\register
  .set offset, offset + 8
  .endr
  xor %eax, %eax
  call *%r11
  mov %rax, MAILBOX_RESULT(%rbx)
  movq $0, MAILBOX_REQUEST(%rbx)
  jmp .Lheard

.Lpoll_interval:
  .quad 0, MAILBOX_POLL_NS
// Except 33, by which glibc spreads a setuid while it holds a lock that pthread_create needs.
.Lall_signals:
  .quad ~(1 << 32)
hiptrace_stub_end:

  .section .note.GNU-stack, "", @progbits
