// What every hooked call goes through.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "activity.h"
#include "collector.h"
#include "entry/resident.h"
#include "names.h"
#include "session.h"
#include "streams.h"

// The collector calls the runtime from now on, so a dlclose must not unmap it. Returns its handle, or NULL.
static void *keep_loaded(const Runtime *runtime) {
  struct link_map *library;
  bool is_library = dladdr1(runtime->some_code, &(Dl_info){0}, (void **)&library, RTLD_DL_LINKMAP) && *library->l_name;
  return is_library ? dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) : NULL;
}

static void start_runtime(Runtime *runtime, uint16_t epoch) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  gpu_was_used = true;  // before the lock, which a child must never need
  // Outside the lock, because the loader's own may be held by a constructor that is about to call the runtime.
  if (!runtime->started) {
    void *library = keep_loaded(runtime);
    if (library && runtime->activity_slot && !(demangle = dlsym(library, "__cxa_demangle"))) dlerror();
    activity_prepare(runtime);
  }
  pthread_mutex_lock(&lock);
  if (!runtime->started) runtime->platform->start(runtime);
  runtime->started = true;
  uint32_t edition = session_edition(epoch);
  if (runtime->announced_edition != edition) {
    ring_put_fact(ring, epoch, (Fact){.what = FACT_RUNTIME}, runtime->title, strlen(runtime->title));
    collector_wake();
    runtime->announced_edition = edition;
  }
  pthread_mutex_unlock(&lock);
}

void call_dispatch(Call *call) {
  Thread *thread = &this_thread;
  const Entry *entry = call->entry = call->hook->entry;
  Runtime *runtime = call->runtime = call->hook->runtime;
  thread->call = call->self = call;
  bool is_always = entry->flags & ALWAYS;
  if (seeks_recorder && !is_always) {
    gate_pass();
    seeks_recorder = false;
  }
  call->thread = thread;
  call->epoch = (uint16_t)atomic_load_explicit(&ring->epoch, memory_order_acquire);
  call->error_was_pending = false;
  uint32_t edition = session_edition(call->epoch);
  if (call->epoch && thread->edition != edition && !is_always) session_join(thread, call->epoch);
  if (entry->flags & REPLAYS) activity_enter_replay(call);

  if (entry->flags & ALTERS_STREAM) streams_begin_altering(call);
  if (is_always) {
    entry->handle(call);
  } else if (!call->epoch || (ring->paused && !(entry->flags & TRACKS))) {
    thread->launch_site = NULL;
    forward(call);
  } else {
    if (runtime->announced_edition != edition && runtime->platform->start) start_runtime(runtime, call->epoch);
    call->error_was_pending = runtime->has_sticky_errors && runtime->peek_error();
    entry->handle(call);
  }
  if (entry->flags & ALTERS_STREAM) streams_end_altering();
  thread->activity.is_in_replay = false;
  thread->call = NULL;
}

static uint16_t api_id(Hook *hook, uint16_t epoch) {
  uint16_t id = (uint16_t)(hook_index(hook) + 1);
  uint32_t edition = session_edition(epoch);
  if (atomic_load_explicit(&hook->announced_edition, memory_order_acquire) != edition) {
    char name[256];
    int bytes = snprintf(name, sizeof name, "%s%s", hook->entry->shown_as ?: hook->entry->name, hook->suffix);
    if (ring_put_fact(ring, epoch, (Fact){FACT_TEXT, .numbers = {id}}, name, (size_t)bytes))
      hook->announced_edition = edition;
  }
  return id;
}

uint64_t call_put_event(Call *call, Event *event) {
  const Platform *platform = call->runtime->platform;
  event->tid = call->thread->tid;
  event->start_ns = call->start_ns;
  event->end_ns = call->end_ns;
  // With no room, the facts that the event would need must not use up the reserve.
  if (ring_has_room(ring)) {
    if (platform->has_call_sites) event->site = site_id(call->epoch, call->site);
    if (platform->start) event->api = api_id(call->hook, call->epoch);
    if (event->status == STATUS_FAILED) event->error = error_id(call);
  }
  return ring_put_event(ring, call->epoch, event);
}

uint64_t call_size_bytes(const Call *call) {
  const Entry *entry = call->entry;
  // Memory that an argument points to is read only once the runtime has accepted it.
  if (call_error(call) && (entry->extent_rank || entry->flags & PITCHED)) return 0;
  uint64_t bytes = entry->size[0] || entry->extent_rank ? entry->unit_bytes ?: 1 : 0;
  for (int axis = 0; axis < entry->extent_rank; axis++)
    bytes *= ((const uint64_t *)(call->argument[1] + entry->extent_offset))[axis];
  for (int axis = 0; axis < 3 && entry->size[axis]; axis++) {
    Word word = call->argument[entry->size[axis]];
    bytes *= !axis && entry->flags & PITCHED ? *(const uint64_t *)word : word;
  }
  return bytes;
}
