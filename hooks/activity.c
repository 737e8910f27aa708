#include "activity.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

#include "names.h"
#include "session.h"

#define BUCKETS 4096
#define GRAPH_BITS 16
#define OPS_DOMAIN 2
#define REPLAY_TAG (1ull << 62)
#define MAX_REPORT_WAIT_NS 500000000
#define QUIET_NS 25000000

enum { OP_DISPATCH, OP_COPY, OP_BARRIER };
enum { COMMAND_TASK = 0x11f1, COMMAND_READ = 0x11f3, COMMAND_WRITE, COMMAND_COPY, COMMAND_FILL = 0x1207 };

typedef struct {
  uint32_t domain, command, op;
  uint64_t correlation;
  int64_t start, end;
  int device;
  uint64_t queue;
  union { uint64_t bytes; const char *kernel_name; };
} ActivityRecord;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Timer *tagged[BUCKETS];
static uint64_t last_tag;
static _Atomic uint64_t tagged_count;
// A profiled replay leaves its completion signals in the graph's prebuilt packets, and only another profiled replay
// replaces them. An unprofiled one would fire signals that have since been reused or freed. So a graph that was
// profiled once is profiled for good, also after the recording. Graphs whose hashes collide share that fate.
static _Atomic bool is_profiled_graph[1 << GRAPH_BITS];

static void add_report(Timer *timer, const ActivityRecord *record) {
  Report report = {.device = record->device, .queue = record->queue, .start = record->start, .end = record->end};
  if (record->op == OP_DISPATCH) {
    report.kind = KIND_KERNEL;
    if (timer->use.kind == KIND_REPLAY) report.name = named_kernel_id(timer->use.epoch, record->kernel_name ?: "");
  } else {
    report.kind = record->command == COMMAND_FILL ? KIND_FILL : KIND_COPY;
    report.direction = record->command == COMMAND_READ    ? DIRECTION_DEVICE_TO_HOST
                       : record->command == COMMAND_WRITE ? DIRECTION_HOST_TO_DEVICE
                                                          : DIRECTION_UNKNOWN;
    report.bytes = record->bytes;
  }
  if (timer->report_count == timer->report_room) {
    uint32_t room = timer->report_room * 2 + 4;
    Report *reports = realloc(timer->reports, room * sizeof *reports);
    if (!reports) return ring_count_drop(ring, report.kind, now_ns());
    timer->reports = reports;
    timer->report_room = room;
  }
  timer->reports[timer->report_count++] = report;
  timer->reported_ns = now_ns();
  // One task reports all of a graph's prebuilt packets in a row.
  if (record->command != COMMAND_TASK || !timer->use.has_task_reported) timer->use.reported_commands++;
  timer->use.has_task_reported |= record->command == COMMAND_TASK;
}

// The runtime asks this as it makes a command, as it dispatches a kernel, and before it reports one.
static bool wants_activity(uint32_t op) {
  Thread *thread = &this_thread;
  if (!thread->replay.is_inside) return tagged_count;
  thread->replay.question_count += op == OP_DISPATCH || op == OP_COPY;
  return thread->replay.is_profiled;
}

static int on_activity(int domain, uint32_t op, const ActivityRecord *record) {
  if (domain != OPS_DOMAIN || is_silent) return -1;
  if (!record) return wants_activity(op) ? 0 : -1;
  if (!record->correlation || op == OP_BARRIER) return 0;
  bool was_awaited = false;
  pthread_mutex_lock(&lock);
  for (Timer *timer = tagged[record->correlation % BUCKETS]; timer; timer = timer->next_tagged) {
    if (timer->tag != record->correlation) continue;
    if (timer->use.kind == KIND_REPLAY || op == OP_DISPATCH) add_report(timer, record);
    was_awaited = true;
  }
  pthread_mutex_unlock(&lock);
  // A launch is in the trace already, but work inside a graph is now lost.
  if (!was_awaited && op == OP_DISPATCH && record->correlation & REPLAY_TAG) ring_count_drop(ring, KIND_KERNEL, now_ns());
  return 0;
}

static uint64_t *correlation_at(intptr_t offset) { return (uint64_t *)((char *)__builtin_thread_pointer() + offset); }

// The runtime stamps each command with a thread-local correlation id. Its own way to set that goes through a struct
// whose size differs in every release, so the variable is found instead. It is declared initial-exec, which gives it
// a TPOFF64 relocation, and it is 0 between calls. If exactly one variable is both, that is the one.
void activity_prepare(Runtime *runtime) {
  Dl_info info;
  struct link_map *library;
  if (!runtime->activity_slot || !dladdr1(runtime->some_code, &info, (void **)&library, RTLD_DL_LINKMAP)) return;
  const Elf64_Rela *relocations = NULL;
  size_t bytes = 0, candidates = 0;
  for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_RELASZ) bytes = entry->d_un.d_val;
    // The loader makes this address absolute, unless the section is read-only.
    if (entry->d_tag == DT_RELA)
      relocations = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < library->l_addr ? library->l_addr : 0));
  }
  intptr_t found = 0;
  for (size_t index = 0; relocations && index < bytes / sizeof *relocations; index++) {
    if (ELF64_R_TYPE(relocations[index].r_info) != R_X86_64_TPOFF64) continue;
    intptr_t offset = *(const intptr_t *)(library->l_addr + relocations[index].r_offset);
    if (offset % 8 || *correlation_at(offset)) continue;
    found = offset;
    candidates++;
  }
  if (candidates == 1) runtime->correlation_offset = found;
}

static bool hold_slot(Runtime *runtime) {
  void *holder = NULL;
  return atomic_compare_exchange_strong(runtime->activity_slot, &holder, on_activity) || holder == on_activity;
}

void activity_enter_replay(const Call *call) {
  uint32_t slot = (uint32_t)(call->argument[1] * 0x9e3779b97f4a7c15 >> (64 - GRAPH_BITS));
  call->thread->replay = (typeof(call->thread->replay)){true, is_profiled_graph[slot], slot};
  // Another profiler may have taken the slot, and then left it empty.
  if (is_profiled_graph[slot] && call->runtime->activity_slot) hold_slot(call->runtime);
}

void activity_tag(Timer *timer, const Timer *leader) {
  if (!timer) return;
  Runtime *runtime = timer->device->runtime;
  if (!runtime->correlation_offset) return;
  pthread_mutex_lock(&lock);
  if (hold_slot(runtime)) {
    Thread *thread = &this_thread;
    if (thread->replay.is_inside) thread->replay.is_profiled = is_profiled_graph[thread->replay.slot] = true;
    thread->replay.question_count = 0;
    timer->tag = leader && leader->tag ? leader->tag : ++last_tag | (timer->use.kind == KIND_REPLAY ? REPLAY_TAG : 0);
    timer->report_count = 0;
    Timer **bucket = &tagged[timer->tag % BUCKETS];
    timer->next_tagged = *bucket;
    *bucket = timer;
    tagged_count++;
    *correlation_at(runtime->correlation_offset) = timer->tag;
  }
  pthread_mutex_unlock(&lock);
  static _Atomic uint32_t noted_epoch;
  if (!timer->tag && timer->use.kind == KIND_REPLAY && atomic_exchange(&noted_epoch, timer->use.epoch) != timer->use.epoch)
    session_note(timer->use.epoch, "Another profiler holds the runtime's activity callback, so each graph replay is "
                                   "one slice. Trace without it to see the kernels inside.");
}

void activity_untag_thread(Timer *timer) {
  if (!timer->tag) return;
  *correlation_at(timer->device->runtime->correlation_offset) = 0;
  timer->use.question_count = this_thread.replay.question_count;
}

bool activity_is_complete(Timer *timer, int64_t end_ns, int64_t now) {
  pthread_mutex_lock(&lock);
  // Each branch of a graph reports on its own. The questions that the launch asked tell how much is to come.
  bool complete = timer->use.kind == KIND_REPLAY
                    ? timer->use.reported_commands + timer->report_count >= timer->use.question_count &&
                        now - later(end_ns, timer->reported_ns) > QUIET_NS
                    : timer->report_count > timer->use.sibling_count;
  complete = complete || now - later(end_ns, timer->reported_ns) > MAX_REPORT_WAIT_NS ||
             *timer->device->runtime->activity_slot != on_activity;
  pthread_mutex_unlock(&lock);
  return complete;
}

void activity_forget(Timer *timer) {
  if (!timer->tag) return;
  activity_untag_thread(timer);
  pthread_mutex_lock(&lock);
  Timer **link = &tagged[timer->tag % BUCKETS];
  while (*link != timer) link = &(*link)->next_tagged;
  *link = timer->next_tagged;
  timer->tag = 0;
  tagged_count--;
  pthread_mutex_unlock(&lock);
}
