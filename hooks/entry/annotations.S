// What `hiptrace.range` and `hiptrace.mark` call. It is a library of its own, whose functions are hooked like ROCTx's.
// Each is long enough for a hook's jump, and begins with no jump of its own, so that Python can tell when it is hooked.
.macro function name
  .p2align 4
  .globl \name
  .type \name, @function
\name:
  mov %rsi, %rax
  nopl (%rax)
  ret
  .size \name, . - \name
.endm

.text
function hiptrace_mark         // (text)
function hiptrace_range_start  // (text, id), and returns the id
function hiptrace_range_stop   // (id)

.section .note.GNU-stack, "", @progbits
