// One call from the program to a hooked function, and the handlers that the tables name.
#pragma once
#include <time.h>

#include "runtime.h"

#define SHALLOW_RANGES 64

typedef struct {
  void *target;
  Function *original;  // its first instructions, moved, and a jump to the rest
  const Entry *entry;
  Runtime *runtime;
  const char *suffix;
  bool always;
  _Atomic uint32_t announced_edition;
} Hook;

typedef struct {
  void *function, *stream;
  uint32_t grid[3], block[3];
  uint64_t shared_bytes;
} Launch;

typedef struct {
  const Call *call;  // that it is in. Calls inside that pass straight through, so that they count once.
  bool is_ours;
  uint32_t edition, tid;
  void *launch_site;  // of the <<<>>> whose stub is about to launch
  bool is_configured, has_own_stream;
  Launch configured;  // by hipConfigureCall
  struct {
    bool is_in_replay, is_profiled, is_tagged;
    uint32_t graph_slot, question_count, copy_question_count, promise_count;
  } activity;
  uint32_t recent_shapes;  // of its last two launches
  uint32_t range_depth, deep_range_room;
  uint64_t range_tickets[SHALLOW_RANGES], *deep_range_tickets;
} Thread;

struct Call {
  Word argument[1 + MAX_ARGUMENTS];  // from 1; argument[0] is 0, which is the null stream
  Word result;
  const Call *self;  // while its frame is whole
  Hook *hook;
  const Entry *entry;
  Runtime *runtime;
  Thread *thread;
  void *site;
  uint16_t epoch;
  bool error_was_pending;
  int64_t start_ns, end_ns;
};

extern _Thread_local Thread this_thread;

static inline int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline struct timespec deadline_in(int64_t duration_ns) {
  int64_t until_ns = now_ns() + duration_ns;
  return (struct timespec){until_ns / 1000000000, until_ns % 1000000000};
}

static inline int64_t earlier(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

static inline Word invoke(Function *function, const Word *a) {
  return function(a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14]);
}

static inline void *pointer_at(const Call *call, int position) { return (void *)call->argument[position]; }
static inline int call_error(const Call *call) { return (int)call->result; }
static inline void forward(Call *call) { call->result = invoke(call->hook->original, call->argument); }

static inline void forward_timed(Call *call) {
  call->start_ns = now_ns();
  forward(call);
  call->end_ns = now_ns();
}

// Takes the status of a call that we made on the program's thread, and keeps a failure out of its last error.
static inline bool succeeded(const Call *call, int status) {
  if (status && call->runtime->take_error && !call->error_was_pending) call->runtime->take_error();
  return !status;
}

// call.c
void call_dispatch(Call *call);
// Adds what all events of a call share, and sends it.
uint64_t call_put_event(Call *call, Event *event);
uint64_t call_size_bytes(const Call *call);

// entry/install.c
size_t hook_index(const Hook *hook);
Runtime *runtime_at(size_t index);

// launches.c
void on_launch(Call *), on_launch_by_config(Call *), on_launch_by_pointer(Call *), on_launch_list(Call *);
void on_configure(Call *), on_push_configuration(Call *), on_replay(Call *);
// memory.c
void on_copy(Call *), on_fill(Call *), on_alloc(Call *), on_free(Call *);
// waits.c
void on_wait(Call *), on_event_wait(Call *), on_stream_wait(Call *);
// streams.c
void on_stream_work(Call *), on_begin_capture(Call *), on_destroy_stream(Call *);
// devices.c
void on_reset_current(Call *), on_reset_ordinal(Call *), on_release_ordinal(Call *);
void on_destroy_context(Call *), on_destroy_some_context(Call *);
// activity.c
void on_graph_update(Call *);
// modules.c
void on_register_function(Call *), on_register_variable(Call *), on_register_binary(Call *);
void on_unregister_binary(Call *), on_load(Call *), on_load_image(Call *), on_load_file(Call *), on_unload(Call *);
// ranges.c
void on_pause(Call *), on_resume(Call *);
