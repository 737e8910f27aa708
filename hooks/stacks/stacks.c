#include "stacks.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "../core/names.h"
#include "../core/session.h"
#include "native.h"

struct Stacks {
  NativeStacks *native;
  PythonFrames python;
  StackFrame merged[MAX_NATIVE_FRAMES + MAX_PYTHON_FRAMES + 1];
};

static pthread_key_t exit_key;

static void at_thread_exit(void *data) {
  Thread *thread = data;
  native_destroy(thread->stacks->native);
  free(thread->stacks);
  thread->stacks = NULL;
  thread->python_state = NULL;
}

static void create_key(void) { pthread_key_create(&exit_key, at_thread_exit); }

__attribute__((noinline)) static bool prepare_thread(Thread *thread) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  Stacks *stacks = malloc(sizeof *stacks);
  if (!stacks || !(stacks->native = native_create())) return free(stacks), false;
  thread->stacks = stacks;
  pthread_once(&once, create_key);
  pthread_setspecific(exit_key, thread);
  return true;
}

static uint32_t direct_site_id(const Call *call) {
  return call->site && call->runtime->platform->has_call_sites ? site_id(call->epoch, call->site) : 0;
}

static uint32_t id_of_frames(uint16_t epoch, uint32_t site, const StackFrame *frames, size_t count) {
  // With a frame missing, the stack would be a wrong one.
  for (size_t index = 0; index < count; index++)
    if (!frames[index].id) return 0;
  uint64_t key = mix(hash_text((const char *)frames, count * sizeof *frames), site);
  return names_cached_id(epoch, key) ?:
         names_announce(epoch, key, (Fact){FACT_STACK, .numbers = {0, site}}, (const char *)frames, count * sizeof *frames);
}

static StackFrame python_frame(uint16_t epoch, const PythonFrame *frame, bool is_own) {
  return (StackFrame){python_code_id(epoch, frame->code, is_own), (int32_t)later(frame->position, -1)};
}

// Our frames lie between the program's where the runtime calls back into it.
static bool is_ours(const char *address) {
  extern const char __ehdr_start[] __attribute__((visibility("hidden"))), __etext[] __attribute__((visibility("hidden")));
  return address >= __ehdr_start && address < __etext;
}

// Python frames stand in the place of the native frame that runs them.
READS_OTHER_FRAMES __attribute__((noinline)) static uint32_t learn_stack(const Call *call, uint64_t key, const char *state) {
  int saved_errno = errno;
  uint64_t era = names_era(call->epoch);
  Stacks *stacks = call->thread->stacks;
  const NativeFrames *native = native_frames(stacks->native, call->caller);
  PythonFrames *python = &stacks->python;
  python->count = python->is_cut = 0;
  if (state) python_read_frames(state, true, python);
  const StackFrame left_out = {REMARK_LEFT_OUT, POSITION_OF_REMARK};
  const PythonFrame *next = python->frames, *end = next + python->count;
  StackFrame *merged = stacks->merged;
  for (size_t index = 0; index < native->count; index++) {
    while (next < end && next->evaluation < (uintptr_t)native->slots[index]) *merged++ = python_frame(call->epoch, next++, true);
    if (next == end && python->is_cut) break;
    const char *address = (const char *)*native->slots[index];
    if (!is_ours(address)) *merged++ = (StackFrame){site_id(call->epoch, address), POSITION_OF_NATIVE};
  }
  if (native->count == MAX_NATIVE_FRAMES && !python->is_cut) *merged++ = left_out;
  while (next < end) *merged++ = python_frame(call->epoch, next++, true);
  if (python->is_cut) *merged++ = left_out;
  uint32_t site = direct_site_id(call), id = id_of_frames(call->epoch, site, stacks->merged, (size_t)(merged - stacks->merged));
  if (id) names_remember(era, key, id);
  errno = saved_errno;
  return id ?: site;
}

uint32_t stack_id(const Call *call) {
  Thread *thread = call->thread;
  if (call->stack) return call->stack;
  if (ring->no_stacks || !call->caller || (!thread->stacks && !prepare_thread(thread))) return direct_site_id(call);
  const char *state = python_own_state(call->epoch);
  uint64_t python = state ? python_hash(state) : 0;
  thread->python_state = python ? state : NULL;
  uint64_t key = mix(mix(native_hash(thread->stacks->native, call->caller), (Word)call->site), python);
  return names_cached_id(call->epoch, key) ?: learn_stack(call, key, state);
}

uint32_t sampled_stack_id(uint16_t epoch, const PythonFrame *frames, size_t count, uint32_t remark) {
  StackFrame merged[MAX_PYTHON_FRAMES + 1] = {{remark, POSITION_OF_REMARK}};
  size_t first = remark != 0;
  for (size_t index = 0; index < count; index++) merged[first + index] = python_frame(epoch, &frames[index], false);
  return id_of_frames(epoch, 0, merged, first + count);
}
