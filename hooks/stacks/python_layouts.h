// Where each build of CPython keeps what a stack is made of. A test holds every row against that build's headers.
#pragma once
#include <stdint.h>

// Offsets in bytes. One that a version does not need is 0.
typedef struct {
  uint16_t minor, object_type;
  uint16_t thread_id, thread_interpreter, thread_frame;
  // Up to 3.12, each native call of the interpreter keeps a record on the native stack.
  uint16_t thread_evaluation, evaluation_frame, evaluation_previous;
  uint16_t frame_previous, frame_code, frame_instruction, frame_is_entry, frame_owner;
  uint16_t frame_copy, code_copies;  // without the GIL, each thread runs its own copy of the bytecode
  uint16_t code_file, code_name, code_first_line, code_lines, code_first_traceable;
  uint16_t code_bytes;  // the size of a code object, which its bytecode follows
  uint16_t ascii_text, wide_text;
  // Whether garbage is being collected. From 3.13 the interpreter tells where that is, in _Py_DebugOffsets.
  uint16_t interpreter_collecting, debug_gc, debug_collecting;
} PythonLayout;

// Ends with an empty one.
extern const PythonLayout python_layouts[];
