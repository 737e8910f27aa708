// The frames of CPython. A thread reads its own without the GIL, since no other thread changes them.
#pragma once
#include "../core/call.h"

#define MAX_PYTHON_FRAMES 512

typedef struct {
  const char *code;
  int64_t position;       // of its instruction, in the bytecode's two-byte units
  uintptr_t evaluation;   // an address in the native frame that runs it
} PythonFrame;

typedef struct {
  PythonFrame frames[MAX_PYTHON_FRAMES];  // the innermost first
  size_t count;
  bool is_cut;
} PythonFrames;

// Takes the exports of the library or executable that holds an interpreter.
void python_import(Runtime *unused, Finder *find);
// After a library was unloaded.
void python_check_loaded(void);

// The calling thread's PyThreadState, or NULL if it has none that can be read.
const char *python_own_state(uint16_t epoch);
// Of the calling thread's frames. 0 if it has none.
uint64_t python_hash(const char *state);
// With is_own false the thread may be running, or gone, and the frames may be wrong.
void python_read_frames(const char *state, bool is_own, PythonFrames *frames);
// Tells the recorder of a code object's names and lines, the first time. 0 if that fails.
uint32_t python_code_id(uint16_t epoch, const char *code, bool is_own);

// Counts the code objects that have been freed.
extern _Atomic uint32_t python_freed_count;
// Whether the address may have come to mean other code since the count had this value.
bool python_was_freed_since(const char *code, uint32_t freed_count);
// Code that was read while it may have been freed must not be believed again.
void python_forget_code(const char *code);
bool python_is_collecting(const char *state);
// Whether a thread that sleeps on this futex waits for the GIL.
bool python_is_gil(uintptr_t futex);
