#include "dispatch.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "../communication/communicators.h"
#include "../core/names.h"
#include "../core/session.h"
#include "../handlers/handlers.h"
#include "../timing/activity.h"
#include "../timing/collector.h"
#include "../timing/streams.h"
#include "resident.h"

// How much stack a runtime uses between one of its entry points and another that it calls itself.
#define MAX_NESTING_BYTES (256 << 10)

// The collector calls the runtime from now on, so a dlclose must not unmap it. Returns its handle, or NULL.
static void *keep_loaded(const Runtime *runtime) {
  struct link_map *library;
  bool is_library = dladdr1(runtime->some_code, &(Dl_info){0}, (void **)&library, RTLD_DL_LINKMAP) && *library->l_name;
  return is_library ? dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) : NULL;
}

static void start_runtime(const Call *call) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  Runtime *runtime = call->runtime;
  gpu_was_used = true;  // before the lock, which a child must never need
  // Outside the lock, because the loader's own may be held by a constructor that is about to call the runtime.
  if (!runtime->started) {
    void *library = keep_loaded(runtime);
    if (library && runtime->activity_slot && !(demangle = dlsym(library, "__cxa_demangle"))) dlerror();
    activity_prepare(runtime);
  }
  call_begins_setup(call);
  pthread_mutex_lock(&lock);
  if (!runtime->started) runtime->platform->start(runtime);
  runtime->started = true;
  uint32_t edition = session_edition(call->epoch);
  if (runtime->announced_edition != edition) {
    ring_put_fact(ring, call->epoch, (Fact){.what = FACT_RUNTIME}, runtime->title, strlen(runtime->title));
    collector_wake();
    runtime->announced_edition = edition;
  }
  pthread_mutex_unlock(&lock);
}

static void handle(Call *call) {
  Thread *thread = call->thread;
  Runtime *runtime = call->runtime;
  const Entry *entry = call->entry;
  if (entry->flags & ALWAYS) {
    entry->handle(call);
  } else if (!call->epoch || (!call->is_recorded && !(entry->flags & TRACKS))) {
    thread->launch_site = NULL;
    if (entry->flags & CAPTURES) unseen_capture_count++;
    forward(call);
  } else {
    if (runtime->announced_edition != session_edition(call->epoch) && runtime->platform->start) start_runtime(call);
    entry->handle(call);
  }
}

READS_OTHER_FRAMES static void read_call(Call *call, Hook *hook, const Frame *frame) {
  call->argument[0] = 0;
  for (int index = 0; index < 6; index++) call->argument[1 + index] = frame->integers[index];
  for (int position = 7; position <= MAX_ARGUMENTS; position++) call->argument[position] = frame->caller[position - 6];
  call->caller = frame->caller;
  call->site = (void *)frame->caller[0];
  call->stack = 0;
  call->hook = hook;
  call->entry = hook->entry;
  call->runtime = hook->runtime;
  call->result = 0;
}

static void dispatch_handled(Thread *thread, Hook *hook, Frame *frame) {
  Call call;
  read_call(&call, hook, frame);
  uint32_t flags = hook->entry->flags;
  call.thread = thread;
  call.epoch = (uint16_t)atomic_load_explicit(&ring->epoch, memory_order_acquire);
  call.is_recorded = call.epoch && !ring->paused;
  thread->setup_ns = 0;
  thread->watch.run_start_ticks = 0;
  if (thread->poll.hook && call.entry->handle != on_query) poll_end(thread);
  if (call.epoch && (flags & RECORDED || !(flags & ALWAYS))) session_join(thread, call.epoch);
  if (flags & REPLAYS) activity_enter_replay(&call);
  if (flags & ALTERS_STREAM) streams_hold_flushes();
  handle(&call);
  if (flags & ALTERS_STREAM) streams_allow_flushes();
  thread->activity.is_in_replay = false;
  thread->setup_ns = 0;
  frame->rax = call.result;
}

// A thread's first use of our thread-local storage calls malloc, which a signal handler and a forked child must not.
__attribute__((noinline)) static bool dispatch_bare(Hook *hook, Frame *frame) {
  // At a forked child's exit this call would wait for our stream, which nothing there can finish.
  if (is_silent) return hook->entry->handle == on_unregister_binary;
  Call call;
  read_call(&call, hook, frame);
  hook->entry->handle(&call);
  frame->rax = call.result;
  return true;
}

// Even the return address of an inner call lies below the outer Visit. So one that longjmp left behind is not believed
// where it survives in the padding of a later call's own frames.
READS_OTHER_FRAMES static bool is_inside(const Visit *outer, const Frame *frame) {
  uintptr_t above = (uintptr_t)outer, below = (uintptr_t)frame->caller;
  return above > below && above - below < MAX_NESTING_BYTES && outer->self == outer;
}

// The Visit must lie on the real stack, where a sanitizer would not keep it.
READS_OTHER_FRAMES __attribute__((noinline)) static bool dispatch_on_thread(Hook *hook, Frame *frame) {
  Thread *thread = &this_thread;
  Visit visit = {&visit};
  bool is_watched = !hook->entry->handle;
  // A collective makes launches, and so may a function that hiptrace does not know. Those hide only their own sort.
  const Visit **mark = is_watched ? &thread->watch.visit
                       : hook->entry->flags & ENCLOSES ? &thread->communication.visit : &thread->visit;
  if (thread->is_ours || is_inside(thread->visit, frame) || is_inside(*mark, frame)) return false;
  *mark = &visit;
  if (seeks_recorder && !(hook->entry->flags & ALWAYS)) {
    gate_pass();
    seeks_recorder = false;
  }
  if (is_watched) watch_call(thread, hook, frame);
  else dispatch_handled(thread, hook, frame);
  *mark = NULL;
  return true;
}

__attribute__((used)) bool hook_dispatch(Hook *hook, Frame *frame) {
  return is_silent || hook->entry->flags & BARE ? dispatch_bare(hook, frame) : dispatch_on_thread(hook, frame);
}
