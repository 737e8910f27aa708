// Tells the agent what to replace with what. Each hook gets a thunk of its own, by which it knows itself.
#include <stdio.h>
#include <string.h>

#include "session.h"

#define MAX_HOOKS 768
#define MAX_RUNTIMES 16

static Hook hooks[MAX_HOOKS];
static size_t hook_count;
static Runtime runtimes[MAX_RUNTIMES];
static _Atomic size_t runtime_count;

size_t hook_index(const Hook *hook) { return (size_t)(hook - hooks); }
Runtime *runtime_at(size_t index) { return index < runtime_count ? &runtimes[index] : NULL; }

#define PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m, Word n
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n

// Up to eight of the words read lie past the caller's arguments, in its own frame.
#define READS_CALLERS_FRAME __attribute__((no_sanitize("address")))

__attribute__((noinline)) static Word enter(PARAMETERS, Hook *hook, void *site) {
  bool is_wanted = atomic_load_explicit(&ring->epoch, memory_order_relaxed) || hook->always || seeks_recorder;
  if (!is_wanted || this_thread.inside) return hook->original(ARGUMENTS);
  Call call;
  memcpy(call.argument, (Word[]){0, ARGUMENTS}, sizeof call.argument);
  call.site = site;
  call_dispatch(hook, &call);
  return call.result;
}

#define THUNK(index) \
  READS_CALLERS_FRAME static Word thunk_##index(PARAMETERS) { \
    return enter(ARGUMENTS, &hooks[index], __builtin_return_address(0)); \
  }
#define THUNK_ADDRESS(index) thunk_##index,
#define EACH_16(M, p) M(p##0) M(p##1) M(p##2) M(p##3) M(p##4) M(p##5) M(p##6) M(p##7) \
  M(p##8) M(p##9) M(p##a) M(p##b) M(p##c) M(p##d) M(p##e) M(p##f)
#define EACH_256(M, p) EACH_16(M, p##0) EACH_16(M, p##1) EACH_16(M, p##2) EACH_16(M, p##3) EACH_16(M, p##4) \
  EACH_16(M, p##5) EACH_16(M, p##6) EACH_16(M, p##7) EACH_16(M, p##8) EACH_16(M, p##9) EACH_16(M, p##a) \
  EACH_16(M, p##b) EACH_16(M, p##c) EACH_16(M, p##d) EACH_16(M, p##e) EACH_16(M, p##f)
#define EACH_HOOK(M) EACH_256(M, 0x0) EACH_256(M, 0x1) EACH_256(M, 0x2)

EACH_HOOK(THUNK)
static Function *const thunks[MAX_HOOKS] = {EACH_HOOK(THUNK_ADDRESS)};

static void plan_hook(Runtime *runtime, const Entry *entry, const char *suffix, Finder *find, size_t first) {
  char name[256];
  snprintf(name, sizeof name, "%s%s", entry->name, suffix);
  void *target = find(name);
  if (!target || hook_count == MAX_HOOKS) return;
  for (size_t index = first; index < hook_count; index++)
    if (hooks[index].target == target) return;  // two names for one function
  hooks[hook_count] = (Hook){.target = target, .thunk = thunks[hook_count], .entry = entry, .runtime = runtime,
                             .suffix = suffix, .always = entry->flags & (ALWAYS | REPLAYS)};
  runtime->some_code = target;
  hook_count++;
}

// Plans the hooks of one library, whose functions `find` looks up by name. Returns how many there now are in all.
EXPORT int hiptrace_plan(const char *platform_name, Finder *find, void *activity_slot) {
  const Platform *platforms[] = {&hip_platform, &cuda_platform, &roctx_platform, &libc_platform};
  for (size_t index = 0; index < sizeof platforms / sizeof *platforms && runtime_count < MAX_RUNTIMES; index++) {
    const Platform *platform = platforms[index];
    if (strcmp(platform->name, platform_name)) continue;
    Runtime *runtime = &runtimes[runtime_count];
    *runtime = (Runtime){.platform = platform, .activity_slot = activity_slot};
    if (platform->import) platform->import(runtime, find);
    size_t first = hook_count;
    for (const Entry *entry = platform->entries; entry->name; entry++) {
      plan_hook(runtime, entry, "", find, first);
      for (const char *const *suffix = platform->per_thread_suffixes; *suffix; suffix++)
        plan_hook(runtime, entry, *suffix, find, first);
    }
    runtime_count++;
  }
  return (int)hook_count;
}

EXPORT Hook *hiptrace_hook(int index) { return &hooks[index]; }
