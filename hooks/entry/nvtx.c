// NVTX is a header that each library compiles in, with a table of callbacks that a tool fills. So it has nothing to hook.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "../core/names.h"
#include "../core/session.h"
#include "../handlers/handlers.h"
#include "resident.h"

#define NO_DEPTH -2  // what a push or pop returns with no tool
#define MAX_WIDE_CHARACTERS 256
// A library with more writable data keeps GPU code there, which a search would page in.
#define MAX_SEARCHED_BYTES (8 << 20)

enum { CORE = 1, CORE_2 = 5, CALLBACKS_TABLE = 1 };
enum { MARK_EX = 1, MARK_A, MARK_W, START_EX, START_A, START_W, END, PUSH_EX, PUSH_A, PUSH_W, POP };
enum { DOMAIN_MARK = 1, DOMAIN_START, DOMAIN_END, DOMAIN_PUSH, DOMAIN_POP, REGISTER_A = 10, REGISTER_W, CREATE_A, CREATE_W,
       INITIALIZE = 15 };
enum { STATE_FRESH = 0, STATE_COMPLETE = 2 };
enum { MESSAGE_ASCII = 1, MESSAGE_WIDE, MESSAGE_REGISTERED };

typedef struct {
  char others[32];
  int32_t message_type;
  const void *message;
} Attributes;

typedef struct {
  size_t bytes;
  int (*get_functions)(int module, void ****functions, unsigned *count);
} Callbacks;

// How nvtxGlobals begins.
typedef struct {
  uint64_t state;
  Callbacks callbacks;
  size_t version_bytes;
  uint64_t version;
  void *set_version;
} Globals;

typedef struct { char text[4 * MAX_WIDE_CHARACTERS + 1]; } Utf8;

// Not wcstombs, which depends on the program's locale.
static const char *from_wide(const wchar_t *wide, Utf8 *buffer) {
  char *at = buffer->text;
  for (int index = 0; wide && wide[index] && index < MAX_WIDE_CHARACTERS; index++) {
    uint32_t code = (uint32_t)wide[index], more = (code > 0x7f) + (code > 0x7ff) + (code > 0xffff);
    *at++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
    while (more--) *at++ = (char)(0x80 | (code >> 6 * more & 0x3f));
  }
  *at = 0;
  return buffer->text;
}

static const char *message_of(const Attributes *attributes, Utf8 *buffer) {
  int type = attributes ? attributes->message_type : 0;
  if (type == MESSAGE_WIDE) return from_wide(attributes->message, buffer);
  if (type == MESSAGE_REGISTERED) return attributes->message ?: "(registered before attach)";
  return type == MESSAGE_ASCII ? attributes->message : NULL;
}

static void record(RangeAction *put, const char *text, uint64_t id) {
  static const Platform platform = {.name = "nvtx"};
  static Runtime runtime = {.platform = &platform};
  uint16_t epoch = ring && !is_silent ? (uint16_t)ring->epoch : 0;
  // NCCL has a range around each of its functions, also when it is hiptrace that calls.
  if (!epoch || this_thread.is_ours) return;
  Call call = {.runtime = &runtime, .thread = &this_thread, .epoch = epoch};
  if (call.thread->poll.hook) poll_end(call.thread);
  session_join(call.thread, epoch);
  put(&call, text, id);
}

static void mark(const char *text) { record(range_mark, text, 0); }
static int push(const char *text) { return record(range_push, text, 0), NO_DEPTH; }
static int pop(void) { return record(range_pop, NULL, 0), NO_DEPTH; }
static void end(uint64_t id) { record(range_stop, NULL, id); }

static uint64_t start(const char *text) {
  static _Atomic uint64_t last_id = 1ull << 61;  // far from ROCTx's and Python's
  uint64_t id = ++last_id;
  return record(range_start, text, id), id;
}

static void mark_wide(const wchar_t *text) { mark(from_wide(text, &(Utf8){})); }
static int push_wide(const wchar_t *text) { return push(from_wide(text, &(Utf8){})); }
static uint64_t start_wide(const wchar_t *text) { return start(from_wide(text, &(Utf8){})); }
static void mark_with(const Attributes *attributes) { mark(message_of(attributes, &(Utf8){})); }
static int push_with(const Attributes *attributes) { return push(message_of(attributes, &(Utf8){})); }
static uint64_t start_with(const Attributes *attributes) { return start(message_of(attributes, &(Utf8){})); }

// All domains are recorded alike.
typedef void *Domain;
static Domain create_domain(void) { return &hiptrace_resident; }
static void mark_in(UNUSED Domain domain, const Attributes *attributes) { mark_with(attributes); }
static int push_in(UNUSED Domain domain, const Attributes *attributes) { return push_with(attributes); }
static uint64_t start_in(UNUSED Domain domain, const Attributes *attributes) { return start_with(attributes); }
static void end_in(UNUSED Domain domain, uint64_t id) { end(id); }

// NVTX has no call that frees a registered text, so equal ones share a copy.
static const char *register_text(UNUSED Domain domain, const char *text) {
  static const char *_Atomic copies[1 << 12];
  if (!text) return NULL;
  const char *_Atomic *slot = &copies[hash_text(text, strlen(text)) % (sizeof copies / sizeof *copies)], *copy = *slot;
  return copy && !strcmp(copy, text) ? copy : (*slot = strdup(text));
}

static const char *register_wide(Domain domain, const wchar_t *text) { return register_text(domain, from_wide(text, &(Utf8){})); }

static void fill(const Callbacks *callbacks) {
  void *const core[] = {[MARK_EX] = mark_with, [MARK_A] = mark, [MARK_W] = mark_wide, [START_EX] = start_with,
                        [START_A] = start, [START_W] = start_wide, [END] = end, [PUSH_EX] = push_with, [PUSH_A] = push,
                        [PUSH_W] = push_wide, [POP] = pop};
  void *const core_2[] = {[DOMAIN_MARK] = mark_in, [DOMAIN_START] = start_in, [DOMAIN_END] = end_in, [DOMAIN_PUSH] = push_in,
                          [DOMAIN_POP] = pop, [REGISTER_A] = register_text, [REGISTER_W] = register_wide,
                          [CREATE_A] = create_domain, [CREATE_W] = create_domain};
  for (int module = CORE; module <= CORE_2; module += CORE_2 - CORE) {
    void *const *ours = module == CORE ? core : core_2, ***theirs;
    unsigned count = 0, our_count = module == CORE ? POP + 1 : CREATE_W + 1;
    callbacks->get_functions(module, &theirs, &count);
    // From the last, so that a pop is heard before any push is.
    for (unsigned index = our_count; index--;)
      if (index < count && ours[index] && theirs[index]) *theirs[index] = ours[index];
  }
}

// Each library calls this at its first use of NVTX, because NVTX_INJECTION64_PATH names this one.
EXPORT int InitializeInjectionNvtx2(const Callbacks *(*get_table)(uint32_t which)) {
  gate_pass();
  fill(get_table(CALLBACKS_TABLE));
  return 1;
}

static void adopt(const Callbacks *callbacks) {
  void ***functions;
  unsigned count = 0;
  callbacks->get_functions(CORE_2, &functions, &count);
  if (count <= INITIALIZE) return;
  // A table that is still unused would wipe our functions when it set itself up.
  void (*initialize)(void *) = *functions[INITIALIZE];
  if (initialize) initialize(NULL);
  if (!*functions[DOMAIN_PUSH]) fill(callbacks);
}

READS_OTHER_FRAMES static bool is_nvtx_table(const Globals *globals, const struct dl_phdr_info *binary) {
  return globals->callbacks.bytes == sizeof(Callbacks) && globals->version_bytes == 24 && globals->version == 3 &&
         (globals->state == STATE_FRESH || globals->state == STATE_COMPLETE) &&
         binary_holds(binary, (uintptr_t)globals->callbacks.get_functions, PF_X) &&
         binary_holds(binary, (uintptr_t)globals->set_version, PF_X);
}

typedef struct {
  const Globals **tables;
  size_t count;
} Found;

// These have hundreds of tables, for ranges of their own that are off by default.
static bool is_nvidias_library(const char *path) {
  const char *const prefixes[] = {"libcublas", "libcudnn", "libcufft", "libcupti", "libcusolver", "libcusparse"};
  for (size_t index = 0; index < sizeof prefixes / sizeof *prefixes; index++)
    if (!strncmp(basename(path), prefixes[index], strlen(prefixes[index]))) return true;
  return false;
}

static void add_table(Found *found, const Globals *table) {
  const Globals **tables = reallocarray(found->tables, found->count + 1, sizeof *tables);
  if (tables) (found->tables = tables)[found->count++] = table;
}

static int find_tables(struct dl_phdr_info *binary, UNUSED size_t size, void *found) {
  if (is_nvidias_library(binary->dlpi_name)) return 0;
  for (const ElfW(Phdr) *segment = binary->dlpi_phdr; segment < binary->dlpi_phdr + binary->dlpi_phnum; segment++) {
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W) || segment->p_filesz > MAX_SEARCHED_BYTES) continue;
    uintptr_t first = binary->dlpi_addr + segment->p_vaddr;
    for (uintptr_t at = (first + 7) & -8; at + sizeof(Globals) <= first + segment->p_filesz; at += 8)
      if (is_nvtx_table((const Globals *)at, binary)) add_table(found, (const Globals *)at);
  }
  return 0;
}

// For a process that started with no tool: finds the tables in its libraries, stripped or not, and fills them.
EXPORT void hiptrace_adopt_nvtx(void) {
  Found found = {0};
  if (!getenv("NVTX_INJECTION64_PATH")) dl_iterate_phdr(find_tables, &found);
  // dladdr waits for a dlopen that may still be relocating the library.
  for (size_t index = 0; index < found.count; index++)
    if (dladdr(found.tables[index], &(Dl_info){0})) adopt(&found.tables[index]->callbacks);
  free(found.tables);
}
