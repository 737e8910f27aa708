#include "python.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/careful.h"
#include "../core/names.h"
#include "../core/session.h"
#include "python_layouts.h"

#define CODE_SLOTS (1 << 16)
#define MAX_FRAME_BYTES 104
#define MAX_NAME_CHARACTERS 1024
#define MAX_LINE_TABLE_BYTES (1 << 20)
#define OWNED_BY_INTERPRETER 3
#define REFERENCE_TAG 1
#define SEVERAL ((const char *)1)
// From an object's type to its other fields, which is the same in all builds.
#define TYPE_TO_SIZE 8
#define TYPE_TO_BASIC_SIZE 24
#define TYPE_TO_DEALLOC 40
#define TYPE_TO_STRING_STATE 24
#define TYPE_TO_BYTES 24

#define FIELD(type, object, offset) (*(type *)((char *)(object) + (offset)))

static struct {
  const char *(*_Atomic this_thread_state)(void);  // NULL while there is no interpreter
  int (*is_finalizing)(void);
  const char *(*version)(void);
  char *code_type, *type_type, *runtime, *runtime_end;
  void (*free_code)(void *);
} python;
static PythonLayout layout;
static _Atomic enum { UNCHECKED, SUPPORTED, UNSUPPORTED } support;

// The code objects that are part of known stacks, by a hash of their address.
typedef struct {
  const char *_Atomic code;  // or SEVERAL
  _Atomic uint32_t life;     // counts those that were freed
  _Atomic uint32_t freed_at;  // python_freed_count when the last one, known or not, was freed
} CodeSlot;
static CodeSlot code_slots[CODE_SLOTS];
// Counts them all, since every known stack is then in doubt.
static _Atomic uint64_t generation;
_Atomic uint32_t python_freed_count;

static CodeSlot *slot_of(const char *code) { return &code_slots[mix(0, (uintptr_t)code) % CODE_SLOTS]; }

void python_forget_code(const char *code) {
  CodeSlot *slot = slot_of(code);
  const char *known = slot->code;
  if (known != code && known != SEVERAL) return;
  slot->code = NULL;
  slot->life++;
  generation++;
}

bool python_was_freed_since(const char *code, uint32_t freed_count) {
  return (int32_t)(slot_of(code)->freed_at - freed_count) > 0;
}

// Stands in for the code type's tp_dealloc. Nothing in a code object tells it from the last one at its address.
static void free_code(void *code) {
  slot_of(code)->freed_at = ++python_freed_count;
  python_forget_code(code);
  python.free_code(code);
}

void python_import(Runtime *unused, Finder *find) {
  (void)unused;
  if (python.this_thread_state) return;
  python.is_finalizing = find("Py_IsFinalizing") ?: find("_Py_IsFinalizing");
  python.version = find("Py_GetVersion");
  python.code_type = find("PyCode_Type");
  python.type_type = find("PyType_Type");
  python.runtime = find("_PyRuntime");
  python.runtime_end = find("_PyRuntime.end");
  support = UNCHECKED;
  if (python.version && python.code_type) python.this_thread_state = find("PyGILState_GetThisThreadState");
}

static int holds_interpreter(struct dl_phdr_info *binary, size_t size, void *unused) {
  (void)size, (void)unused;
  return !!binary_holds(binary, (uintptr_t)python.code_type, 0);
}

void python_check_loaded(void) {
  if (python.this_thread_state && !dl_iterate_phdr(holds_interpreter, NULL)) python.this_thread_state = NULL;
}

static const PythonLayout *find_layout(const char *state) {
  unsigned minor;
  char after_patch;
  // Until a release candidate, the layout still changes.
  if (sscanf(python.version(), "3.%u.%*u%c", &minor, &after_patch) != 2 || strchr("ab", after_patch)) return NULL;
  for (const PythonLayout *each = python_layouts; each->minor && python.is_finalizing; each++)
    if (each->minor == minor && FIELD(char *, python.code_type, each->object_type) == python.type_type &&
        FIELD(size_t, python.code_type, each->object_type + TYPE_TO_BASIC_SIZE) == each->code_bytes &&
        FIELD(pthread_t, state, each->thread_id) == pthread_self())
      return each;
  return NULL;
}

__attribute__((noinline)) static bool check_support(uint16_t epoch, const char *state) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static uint32_t noted_edition;
  pthread_mutex_lock(&lock);
  const PythonLayout *found = support == UNCHECKED ? find_layout(state) : NULL;
  if (found) {
    layout = *found;
    python.free_code = FIELD(void *, python.code_type, layout.object_type + TYPE_TO_DEALLOC);
    FIELD(void *_Atomic, python.code_type, layout.object_type + TYPE_TO_DEALLOC) = free_code;
    support = SUPPORTED;
  } else if (support != SUPPORTED && noted_edition != session_edition(epoch)) {
    char text[200];
    const char *version = python.version();
    snprintf(text, sizeof text, "Stacks have native frames only, since this build of Python %.*s is not known. "
             "Use a release of CPython from 3.10 to 3.15.", (int)strcspn(version, " "), version);
    session_note(epoch, text);
    noted_edition = session_edition(epoch);
    support = UNSUPPORTED;
  }
  pthread_mutex_unlock(&lock);
  return support == SUPPORTED;
}

const char *python_own_state(uint16_t epoch) {
  const char *(*this_thread_state)(void) = python.this_thread_state;
  // An interpreter that shuts down frees the frames of the threads that are still inside native code.
  if (!this_thread_state || (python.is_finalizing && python.is_finalizing())) return NULL;
  const char *state = this_thread_state();
  return state && (support == SUPPORTED || check_support(epoch, state)) ? state : NULL;
}

static bool copy(void *to, const void *from, size_t bytes, bool is_own) {
  if (is_own) memcpy(to, from, bytes);
  return is_own || read_with_care(to, from, bytes) == bytes;
}

// NULL if it cannot be read.
static inline const char *pointer_in(const char *object, size_t offset, bool is_own) {
  const char *pointer;
  return object && copy(&pointer, object + offset, sizeof pointer, is_own) ? pointer : NULL;
}

static inline const char *innermost_frame(const char *state, bool is_own) {
  if (layout.thread_frame) return pointer_in(state, layout.thread_frame, is_own);
  return pointer_in(pointer_in(state, layout.thread_evaluation, is_own), layout.evaluation_frame, is_own);
}

READS_OTHER_FRAMES uint64_t python_hash(const char *state) {
  const size_t previous = layout.frame_previous, code = layout.frame_code, instruction = layout.frame_instruction;
  const char *frame = innermost_frame(state, true);
  if (!frame) return 0;
  uint64_t hash = mix(0, generation);
  // Twice as many as are kept, since the interpreter has frames of its own between them.
  for (int left = 2 * MAX_PYTHON_FRAMES + 2; frame && left--; frame = FIELD(const char *, frame, previous))
    hash = mix(hash, FIELD(Word, frame, code) * GOLDEN_RATIO + FIELD(Word, frame, instruction));
  return hash;
}

static int64_t position_in(const char *frame, const char *code, bool is_own) {
  if (layout.minor == 10) return FIELD(int32_t, frame, layout.frame_instruction);
  const char *bytecode = code + layout.code_bytes;
  if (layout.code_copies) {
    size_t entry = 1 + FIELD(uint32_t, frame, layout.frame_copy);  // after the count
    bytecode = pointer_in(pointer_in(code, layout.code_copies, is_own), entry * sizeof bytecode, is_own);
  }
  return (int64_t)(FIELD(Word, frame, layout.frame_instruction) - (Word)bytecode) / 2;
}

void python_read_frames(const char *state, bool is_own, PythonFrames *found) {
  const size_t last_field = (size_t)later(layout.frame_instruction + 7, later(layout.frame_owner, layout.frame_is_entry));
  const char *evaluation = layout.frame_owner ? NULL : pointer_in(state, layout.thread_evaluation, is_own);
  const char *address = innermost_frame(state, is_own);
  _Alignas(Word) char frame[MAX_FRAME_BYTES];
  size_t placed = found->count = 0;
  found->is_cut = false;
  // A chain that is read while it changes may even be a circle.
  for (size_t left = is_own ? SIZE_MAX : 2 * MAX_PYTHON_FRAMES; address; address = FIELD(const char *, frame, layout.frame_previous)) {
    if (!left-- || !copy(frame, address, last_field + 1, is_own)) break;
    // From 3.12, each native call of the interpreter puts a frame of its own on the native stack.
    bool is_interpreters = layout.frame_owner && frame[layout.frame_owner] >= OWNED_BY_INTERPRETER;
    if (!is_interpreters && found->count == MAX_PYTHON_FRAMES) {
      found->is_cut = true;
      if (!layout.frame_owner || placed == found->count) break;  // or else go on to where the last ones run
    } else if (!is_interpreters) {
      const char *code = (const char *)(FIELD(Word, frame, layout.frame_code) & ~(Word)REFERENCE_TAG);
      found->frames[found->count++] = (PythonFrame){code, position_in(frame, code, is_own), (uintptr_t)evaluation};
    }
    if (is_interpreters) {
      while (placed < found->count) found->frames[placed++].evaluation = (uintptr_t)address;
    } else if (evaluation && (!layout.frame_is_entry || frame[layout.frame_is_entry])) {
      evaluation = pointer_in(evaluation, layout.evaluation_previous, is_own);
    }
  }
  found->is_cut |= !!address;
}

typedef struct {
  const char *data;
  size_t bytes, character_bytes;
} Piece;

// Empty for an instance of a subclass of str, which keeps its text elsewhere.
static Piece string_in(const char *code, size_t offset, bool is_own) {
  const char *string = pointer_in(code, offset, is_own);
  size_t length = (size_t)pointer_in(string, layout.object_type + TYPE_TO_SIZE, is_own);
  // Bits tell its form. They follow `interned`, which from 3.14 has a whole byte in builds without the GIL.
  Word state = (Word)pointer_in(string, layout.object_type + TYPE_TO_STRING_STATE, is_own) >> (layout.code_copies ? 8 : 2);
  size_t character_bytes = state & 7;
  bool is_compact = state & 8, is_ascii = state & 16;
  if (!is_compact) return (Piece){"", 0, 1};
  // The end of a long path tells more than its start.
  size_t skipped = length > MAX_NAME_CHARACTERS ? length - MAX_NAME_CHARACTERS : 0;
  return (Piece){string + (is_ascii ? layout.ascii_text : layout.wide_text) + skipped * character_bytes,
                 (length - skipped) * character_bytes, character_bytes};
}

static uint32_t announce_code(uint16_t epoch, uint64_t key, const char *code, bool is_own) {
  if (pointer_in(code, layout.object_type, is_own) != python.code_type) return 0;
  const char *lines = pointer_in(code, layout.code_lines, is_own);
  size_t line_bytes = (size_t)pointer_in(lines, layout.object_type + TYPE_TO_SIZE, is_own);
  Piece pieces[] = {string_in(code, layout.code_name, is_own), string_in(code, layout.code_file, is_own),
                    {lines + layout.object_type + TYPE_TO_BYTES, line_bytes < MAX_LINE_TABLE_BYTES ? line_bytes : 0}};
  int32_t first_line = 0, first_traceable = 0;
  copy(&first_line, code + layout.code_first_line, sizeof first_line, is_own);
  if (layout.code_first_traceable) copy(&first_traceable, code + layout.code_first_traceable, sizeof first_traceable, is_own);
  char *text = malloc(pieces[0].bytes + pieces[1].bytes + pieces[2].bytes + 1);
  size_t done = 0;
  bool is_read = text;
  for (const Piece *piece = pieces; is_read && piece < pieces + 3; done += piece++->bytes)
    is_read = copy(text + done, piece->data, piece->bytes, is_own);
  Fact fact = {FACT_CODE, .numbers = {0, layout.minor, first_line, first_traceable,
                                      (int64_t)pieces[0].bytes, (int64_t)pieces[0].character_bytes,
                                      (int64_t)pieces[1].bytes, (int64_t)pieces[1].character_bytes}};
  uint32_t id = is_read ? names_announce(epoch, key, fact, text, done) : 0;
  free(text);
  return id;
}

uint32_t python_code_id(uint16_t epoch, const char *code, bool is_own) {
  CodeSlot *slot = slot_of(code);
  uint64_t key = mix(mix(0, (uintptr_t)code), slot->life);
  const char *known = NULL;
  if (!atomic_compare_exchange_strong(&slot->code, &known, code) && known != code) slot->code = SEVERAL;
  return names_cached_id(epoch, key) ?: announce_code(epoch, key, code, is_own);
}

bool python_is_collecting(const char *state) {
  size_t offset = layout.interpreter_collecting;
  if (!offset)
    offset = (size_t)pointer_in(python.runtime, layout.debug_gc, false) +
             (size_t)pointer_in(python.runtime, layout.debug_collecting, false);
  return (uint32_t)(uintptr_t)pointer_in(pointer_in(state, layout.thread_interpreter, false), offset, false) == 1;
}

// The main interpreter's GIL lies inside _PyRuntime, where threads sleep on nothing else.
bool python_is_gil(uintptr_t futex) { return futex >= (uintptr_t)python.runtime && futex < (uintptr_t)python.runtime_end; }
