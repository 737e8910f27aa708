// Prints the row of hooks/stacks/python_layouts.c for the Python whose headers it is compiled with.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"
#if PY_MINOR_VERSION >= 14
#include "internal/pycore_interpframe.h"
#elif PY_MINOR_VERSION >= 11
#include "internal/pycore_frame.h"
#endif

#define AT(name, type, field) printf(#name " %zu\n", offsetof(type, field))

int main(void) {
  printf("minor %d\n", PY_MINOR_VERSION);
  AT(object_type, PyObject, ob_type);
  AT(thread_id, PyThreadState, thread_id);
  AT(thread_interpreter, PyThreadState, interp);
  AT(code_file, PyCodeObject, co_filename);
  AT(code_first_line, PyCodeObject, co_firstlineno);
  AT(code_lines, PyCodeObject, co_linetable);
  printf("ascii_text %zu\nwide_text %zu\n", sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject));
#if PY_MINOR_VERSION == 10
  AT(thread_frame, PyThreadState, frame);
  AT(thread_evaluation, PyThreadState, cframe);
  AT(evaluation_previous, CFrame, previous);
  AT(frame_previous, PyFrameObject, f_back);
  AT(frame_code, PyFrameObject, f_code);
  AT(frame_instruction, PyFrameObject, f_lasti);
  AT(code_name, PyCodeObject, co_name);
  printf("code_bytes %zu\n", sizeof(PyCodeObject));
#else
  AT(frame_previous, _PyInterpreterFrame, previous);
  AT(code_name, PyCodeObject, co_qualname);
  AT(code_first_traceable, PyCodeObject, _co_firsttraceable);
  AT(code_bytes, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
  AT(thread_evaluation, PyThreadState, cframe);
  AT(evaluation_frame, _PyCFrame, current_frame);
  AT(evaluation_previous, _PyCFrame, previous);
  AT(frame_code, _PyInterpreterFrame, f_code);
  AT(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if PY_MINOR_VERSION == 11
  AT(frame_is_entry, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 12
  AT(frame_owner, _PyInterpreterFrame, owner);
#endif
#if PY_MINOR_VERSION >= 13
  AT(thread_frame, PyThreadState, current_frame);
  AT(frame_code, _PyInterpreterFrame, f_executable);
  AT(frame_instruction, _PyInterpreterFrame, instr_ptr);
  AT(debug_gc, _Py_DebugOffsets, interpreter_state.gc);
  AT(debug_collecting, _Py_DebugOffsets, gc.collecting);
#else
  AT(interpreter_collecting, PyInterpreterState, gc.collecting);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
  AT(frame_copy, _PyInterpreterFrame, tlbc_index);
  AT(code_copies, PyCodeObject, co_tlbc);
#endif
}
