// Where a thread of the traced process takes function calls from hiptrace, which reads and writes it through
// /proc/PID/mem. A mailbox is never unmapped, so a late write can never land in the program's own memory.
// hiptrace/capture/inject/mailbox.py mirrors this file, and a test holds the two together.
#pragma once

#define MAILBOX_MARK 0
#define MAILBOX_TID 8
#define MAILBOX_ERROR 12
#define MAILBOX_VISITS 16
#define MAILBOX_BEAT 24
#define MAILBOX_REQUEST 32
#define MAILBOX_RESULT 40
#define MAILBOX_FUNCTION 48
#define MAILBOX_ARGUMENTS 56

#define MAILBOX_POLL_NS 200000
// A thread leaves after about 1.5 s of silence. It counts polls, so time for which the job was stopped is not held
// against hiptrace.
#define MAILBOX_PATIENCE_POLLS 6000
#define STUB_STACK_BYTES 0x20000

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t mark;         // stored by the stub, as proof that it has run and that this memory is ours
  _Atomic uint32_t tid;  // of the thread that serves it, or 0
  int32_t error;         // of the stub's pthread_create
  uint64_t visits;       // how many have ended
  uint64_t beat;         // any change asks the thread to wait on
  uint64_t request;      // visits + 1 asks for a call, and the thread answers with 0
  uint64_t result;
  uint64_t function;     // 0 ends the visit
  uint64_t arguments[6];
  char text[1 << 18];    // for what the arguments point to
} Mailbox;

// Makes the calls that hiptrace asks for, until it ends the visit or falls silent. False if another thread does.
bool mailbox_serve(Mailbox *mailbox);
#endif
