// One call from the program to a hooked function.
#pragma once
#include <time.h>

#include "runtime.h"

#define SHALLOW_RANGES 64

typedef struct {
  Function *original;  // its first instructions, moved, and a jump to the rest
  bool is_always_entered;
  bool is_per_thread;  // in this spelling, stream 0 is the thread's own
  uint16_t id;
  const char *name;
  void *target;
  const Entry *entry;
  Runtime *runtime;
  _Atomic uint32_t announced_edition;
} Hook;

typedef struct {
  void *function, *stream;
  uint32_t grid[3], block[3];
  uint64_t shared_bytes;
} Launch;

// Marks a call that a thread is in. A signal handler may leave that by longjmp, so it is checked before it is believed.
typedef struct Visit {
  const struct Visit *self;
} Visit;

typedef struct {
  int64_t read_ns, cpu_ns;
  long sleeps;  // how often the thread has given up its CPU of its own accord
} ThreadUsage;

// Queries that follow each other so closely that they count as one call: see handlers/polls.c.
typedef struct {
  Hook *hook;  // NULL if there are none
  uint32_t stack;
  Word awaited;  // the stream or event of the first
  Event event;
  uint64_t ticket;
  uint16_t epoch;
  bool is_open;  // it has been sent as a wait that has not returned
  bool began_unready, has_exit_handler;
  int64_t start_ns, end_ns;
  int64_t queries;
  ThreadUsage usage;
} Poll;

// What a thread keeps of the calls that are only watched, in ticks of the time stamp counter: see handlers/watch.c.
typedef struct {
  const Visit *visit;
  uint64_t known_ticks;  // and known_ns: one moment on both clocks
  int64_t known_ns;
  uint64_t run_start_ticks, run_inside_ticks, run_sent_ticks;
} Watch;

typedef struct Pending Pending;

// What a thread keeps of its calls of RCCL and NCCL: see communication/carriers.h.
typedef struct {
  const Visit *visit;
  uint32_t group_depth;
  Pending *first, *last;  // the collectives of its group
  Pending *in_call;       // the last of them, while its call lasts
} Communication;

typedef struct Stacks Stacks;

typedef struct {
  const Visit *visit;  // Calls inside a handled one pass straight through, so that they count once.
  bool is_ours;
  uint32_t edition, tid;
  int64_t setup_ns;   // when hiptrace began to make the runtime do what this call would have had to, or 0
  void *launch_site;  // of the <<<>>> whose stub is about to launch
  bool is_configured, has_own_stream;
  Launch configured;  // by hipConfigureCall
  struct {
    bool is_in_replay, is_profiled;
    uint64_t tag;
    uint32_t graph_slot, question_count, copy_question_count, promise_count, piece_count;
  } activity;
  Stacks *stacks;            // what it keeps to recognise its own
  const char *python_state;  // NULL if its last call had no Python frames
  Watch watch;
  Poll poll;
  Communication communication;
  long preemption_count;
  uint32_t recent_shapes;  // of its last two launches
  uint32_t range_depth, deep_range_room;
  uint64_t range_tickets[SHALLOW_RANGES], *deep_range_tickets;
} Thread;

struct Call {
  Word argument[1 + MAX_ARGUMENTS];  // from 1; argument[0] is 0, which is the null stream
  Word result;
  Hook *hook;
  const Entry *entry;
  Runtime *runtime;
  Thread *thread;
  const Word *caller;  // the slot of its return address, or NULL if it is to have no stack
  void *site;
  uint32_t stack;      // its id, once that has been found
  uint16_t epoch;
  bool is_recorded;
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

// Whether the program has yet to ask for an error, which a failed call of ours would replace.
static inline bool error_is_pending(const Call *call) {
  return call->runtime->has_sticky_errors && call->runtime->peek_error();
}

// Takes the status of a call that we made on the program's thread, and keeps a failure out of its last error.
static inline bool hide_failure(const Call *call, bool error_was_pending, int status) {
  if (status && call->runtime->take_error && !error_was_pending) call->runtime->take_error();
  return !status;
}

// A macro, so that the question comes before our own call.
#define SUCCEEDS(call, own_call) ({ bool was_pending = error_is_pending(call); hide_failure(call, was_pending, own_call); })

// Before a call of ours that may start the runtime, a device or a stream. That time is then the program's call's.
static inline void call_begins_setup(const Call *call) { call->thread->setup_ns = call->thread->setup_ns ?: now_ns(); }
