#include "idle_sampler.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/careful.h"
#include "../core/session.h"
#include "../stacks/stacks.h"
#include "collector.h"

#define MIN_IDLE_NS 1000000
// Samples thin out as a gap grows, so that an idle server costs next to nothing.
#define MIN_INTERVAL_NS 1000000
#define MAX_INTERVAL_NS 20000000
#define INTERVALS_PER_GAP 32
// Equal samples are sent as one, once they have lasted this long and a quarter of their gap.
#define MIN_RUN_NS 100000000
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define UNSHARE_DESCRIPTORS 2

// On a cache line of its own, since every launch writes it.
static struct {
  _Alignas(64) _Atomic int64_t work_ns;
  const Thread *_Atomic thread;  // it may have ended
  _Atomic bool is_sampled;
} launcher;

typedef struct {
  uint16_t epoch;
  bool has_own_descriptors;
  Event run;  // equal samples that have not been sent
  PythonFrames first, second;
} Sampler;

static uint32_t remark_on(const Sampler *sampler, uint32_t tid, const char *state) {
  // It reads "running", or the number and the arguments of the system call that the thread sleeps in.
  char text[64], activity[64] = "running";
  snprintf(text, sizeof text, "/proc/self/task/%u/syscall", tid);
  int file = sampler->has_own_descriptors ? open(text, O_RDONLY | O_CLOEXEC) : -1;
  if (file >= 0) {
    activity[later(0, read(file, activity, sizeof activity - 1))] = 0;
    close(file);
  }
  long number;
  uintptr_t futex;
  if (sscanf(activity, "%ld %lx", &number, &futex) == 2) return number == SYS_futex && python_is_gil(futex) ? REMARK_GIL : 0;
  return python_is_collecting(state) ? REMARK_COLLECTING : 0;
}

// The thread goes on meanwhile, so only what two readings agree on counts: the outer frames. Returns how many.
static size_t settled_frames(const PythonFrames *first, const PythonFrames *second) {
  size_t count = 0, most = first->is_cut || second->is_cut ? 0 : (size_t)earlier((int64_t)first->count, (int64_t)second->count);
  while (count < most) {
    const PythonFrame *one = &first->frames[first->count - 1 - count], *other = &second->frames[second->count - 1 - count];
    if (one->code != other->code) break;
    count++;
    if (one->position != other->position) break;  // it has moved on, so what it calls is another's
  }
  return count;
}

// The id of the thread's stack, or 0.
static uint32_t sample(Sampler *sampler, const Thread *thread, uint32_t *tid) {
  const char *state = NULL;
  read_with_care(&state, &thread->python_state, sizeof state);
  if (!state || read_with_care(tid, &thread->tid, sizeof *tid) != sizeof *tid) return 0;
  uint32_t freed_count = python_freed_count;
  python_read_frames(state, false, &sampler->first);
  uint32_t remark = remark_on(sampler, *tid, state);
  python_read_frames(state, false, &sampler->second);
  size_t count = settled_frames(&sampler->first, &sampler->second);
  while (count) {
    const PythonFrame *frames = sampler->first.frames + sampler->first.count - count;
    uint32_t id = sampled_stack_id(sampler->epoch, frames, count, remark);
    // A frame whose code was freed meanwhile may be misnamed, so only those outside it are kept.
    size_t doubted = 0;
    for (size_t index = 0; index < count; index++)
      if (python_was_freed_since(frames[index].code, freed_count)) doubted = index + 1;
    if (!doubted) return id;
    for (size_t index = 0; index < doubted; index++) python_forget_code(frames[index].code);
    count -= doubted;
  }
  return 0;
}

static void send_run(Sampler *sampler) {
  if (sampler->run.origin && ring->epoch == sampler->epoch) ring_put_event(ring, sampler->epoch, &sampler->run);
  sampler->run.origin = 0;
}

// A sample stands for the time since the one before it.
static void add_sample(Sampler *sampler, int64_t from_ns, int64_t now, int64_t idle_ns) {
  uint32_t tid = 0, stack = ring_has_room(ring) ? sample(sampler, launcher.thread, &tid) : 0;
  if (launcher.work_ns > from_ns) return;  // the gap has ended meanwhile
  Event *run = &sampler->run;
  if (stack != run->origin || tid != run->tid || run->end_ns - run->start_ns > later(MIN_RUN_NS, idle_ns / 4)) {
    send_run(sampler);
    *run = (Event){.kind = KIND_SAMPLE, .status = STATUS_DONE, .tid = tid, .origin = stack, .start_ns = from_ns};
  }
  run->end_ns = now;
}

static void *sample_while_recording(void *data) {
  Sampler *sampler = data;
  this_thread.is_ours = true;
  pthread_setname_np(pthread_self(), "hiptrace-idle");
  // A file that it opened among the program's would change the numbers that those get.
  sampler->has_own_descriptors = !syscall(SYS_close_range, 0, ~0u, UNSHARE_DESCRIPTORS);
  for (int64_t busy_ns = now_ns(), sampled_ns = 0; ring->epoch == sampler->epoch;) {
    int64_t now = now_ns();
    busy_ns = collector_has_pending() || ring->paused ? now : later(busy_ns, launcher.work_ns);
    if (busy_ns > sampled_ns) send_run(sampler);
    int64_t idle_ns = now - busy_ns, interval_ns = MIN_IDLE_NS - idle_ns;
    if (idle_ns >= MIN_IDLE_NS) {
      add_sample(sampler, later(busy_ns, sampled_ns), now, idle_ns);
      sampled_ns = now;
      interval_ns = later(MIN_INTERVAL_NS, earlier(idle_ns / INTERVALS_PER_GAP, MAX_INTERVAL_NS));
    }
    nanosleep(&(struct timespec){.tv_nsec = earlier(interval_ns, MAX_INTERVAL_NS)}, NULL);
  }
  free(sampler);
  launcher.is_sampled = false;
  return NULL;
}

__attribute__((noinline)) static void start(uint16_t epoch) {
  Sampler *sampler = calloc(1, sizeof *sampler);
  if (sampler) sampler->epoch = epoch;
  if (sampler && !session_start_thread(sample_while_recording, sampler)) free(sampler);
}

void idle_sampler_note_work(const Call *call) {
  bool has_python = call->thread->python_state && !ring->no_stacks;
  if (!has_python && !launcher.is_sampled) return;
  atomic_store_explicit(&launcher.work_ns, call->end_ns, memory_order_relaxed);
  // A thread with no Python frames, such as autograd's, works for the one that had them.
  if (!has_python) return;
  atomic_store_explicit(&launcher.thread, call->thread, memory_order_release);
  if (!launcher.is_sampled && !atomic_exchange(&launcher.is_sampled, true)) start(call->epoch);
}
