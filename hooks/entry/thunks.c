// Where a hooked function's jump arrives. Each hook has a thunk of its own, by which it knows itself.
#include "thunks.h"

#include <string.h>

#include "../session.h"

// How much stack a runtime uses between one of its entry points and another that it calls itself.
#define MAX_NESTING_BYTES (256 << 10)

#define PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m, Word n
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n
// Up to eight of the words read lie past the caller's arguments, in its own frame.
#define READS_CALLERS_FRAME __attribute__((no_sanitize("address")))

Hook hooks[MAX_HOOKS];

// A signal handler may have left the thread's last call by longjmp. That call is then no whole frame above this one.
READS_CALLERS_FRAME static bool is_nested(const Call *call) {
  const Call *outer = this_thread.call;
  return this_thread.is_ours ||
         (outer > call && (uintptr_t)outer - (uintptr_t)call < MAX_NESTING_BYTES && outer->self == outer);
}

READS_CALLERS_FRAME __attribute__((noinline)) static Word enter_recorded(PARAMETERS, Hook *hook, void *site) {
  Call call;
  if (is_nested(&call)) return hook->original(ARGUMENTS);
  memcpy(call.argument, (Word[]){0, ARGUMENTS}, sizeof call.argument);
  call.hook = hook;
  call.site = site;
  call.result = 0;
  call_dispatch(&call);
  return call.result;
}

// A thread's first use of our thread-local storage calls malloc, which a signal handler and a forked child must not.
__attribute__((noinline)) static Word enter_bare(PARAMETERS, Hook *hook) {
  Call call = {.argument = {0, ARGUMENTS}, .hook = hook};
  if (!is_silent) hook->entry->handle(&call);
  // At a forked child's exit this call would wait for our stream, which nothing there can finish.
  else if (hook->entry->handle != on_unregister_binary) forward(&call);
  return call.result;
}

__attribute__((noinline)) static Word enter(PARAMETERS, Hook *hook, void *site) {
  bool is_wanted = atomic_load_explicit(&ring->epoch, memory_order_relaxed) || hook->always || seeks_recorder;
  if (!is_wanted) return hook->original(ARGUMENTS);
  if (is_silent || hook->entry->flags & BARE) return enter_bare(ARGUMENTS, hook);
  return enter_recorded(ARGUMENTS, hook, site);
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
Function *const thunks[MAX_HOOKS] = {EACH_HOOK(THUNK_ADDRESS)};
