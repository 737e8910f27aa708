#include "activity.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../core/careful.h"
#include "../core/names.h"
#include "../core/session.h"
#include "correlation.h"
#include "reporter.h"

#define BUCKETS (1 << 16)
#define GRAPH_BITS 16
#define OPS_DOMAIN 2
// No other field of a record looks like a tag, so a match also shows where the tag lies.
#define TAG_MARK (0x2b7eull << 44)
#define REPLAY_TAG (1ull << 62)
#define SERIAL_MASK ((1ull << 44) - 1)
#define PROMISE ((const ActivityRecord *)1)  // HIP 7 passes this for each command that it will report
#define LOWEST_ADDRESS 65536
#define CHECKED_NAME_BYTES 64
#define QUIET_NS 25000000
#define FLUSH_AFTER_NS 10000000
// Below the time for which an exit waits without progress, and that for which a detach waits.
#define MAX_REPORT_WAIT_NS 700000000
#define MAX_LAST_REPORT_WAIT_NS 100000000
#define MIN_FAILURES 3
// Launches read the count, so it stops changing, and then stays in their cache.
#define AMPLE_AGREEMENTS 100000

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

static _Alignas(64) pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// Launches put a timer at the head of its bucket without the lock, which the two threads that read reports keep busy.
static _Atomic(Timer *) tagged[BUCKETS];
static struct { _Alignas(64) _Atomic uint64_t tagged; _Alignas(64) _Atomic uint64_t forgotten; } counts;
static uint64_t last_unwanted_tag;  // the latest of a recording that has ended
static _Atomic bool is_proven, are_names_proven, has_promised, has_profiled_graph;
// By a hash of the executable graph. Those whose hashes collide share their fate.
static struct {
  // On HIP 6 a profiled replay leaves its completion signals in the graph's prebuilt packets, and only another
  // profiled replay replaces them. An unprofiled one would fire signals that have since been reused or freed. So a
  // graph that was profiled once is profiled for good, also after the recording.
  _Atomic bool is_profiled;
  _Atomic bool was_replayed;  // since its last update
  _Atomic uint16_t updates, lives;  // lives: how often a graph with this hash was destroyed
} graphs[1 << GRAPH_BITS];

static bool is_any_tagged(void) { return counts.forgotten != counts.tagged; }

static uint32_t graph_slot(const Call *call) {
  return (uint32_t)(call->argument[1] * GOLDEN_RATIO >> (64 - GRAPH_BITS));
}

static bool is_name(const char *text) {
  if ((uintptr_t)text < LOWEST_ADDRESS) return false;
  if (are_names_proven) return true;
  char start[CHECKED_NAME_BYTES];
  size_t bytes = read_with_care(start, text, sizeof start), length = 0;
  while (length < bytes && isprint((unsigned char)start[length])) length++;
  return are_names_proven = length && (length == sizeof start || (length < bytes && !start[length]));
}

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static void name_graph_work(const Timer *timer, const ActivityRecord *record, Report *report) {
  // HIP 7 names a replay's work as the graph is when that ends, which an update has made wrong.
  report->is_renamed = has_promised && graphs[timer->use.graph_slot].updates != timer->use.graph_updates;
  if (report->is_renamed) return;
  const char *name = is_name(record->kernel_name) ? record->kernel_name : "";
  // It also reports copies and fills as the kernels of its own that do them.
  if (starts_with(name, "__amd_rocclr_copy")) report->kind = KIND_COPY;
  else if (starts_with(name, "__amd_rocclr_fill")) report->kind = KIND_FILL;
  else report->name = named_kernel_id(timer->use.epoch, name);
}

static void add_report(Timer *timer, const ActivityRecord *record) {
  Report report = {.device = record->device, .queue = record->queue, .start = record->start, .end = record->end};
  if (record->op == OP_DISPATCH) {
    report.kind = KIND_KERNEL;
    if (timer->use.kind == KIND_REPLAY) name_graph_work(timer, record, &report);
  } else {
    report.kind = record->command == COMMAND_FILL ? KIND_FILL : KIND_COPY;
    report.direction = record->command == COMMAND_READ    ? DIRECTION_DEVICE_TO_HOST
                       : record->command == COMMAND_WRITE ? DIRECTION_HOST_TO_DEVICE
                                                          : DIRECTION_UNKNOWN;
    report.bytes = record->bytes;
  }
  if (timer->report_count == timer->report_room) {
    uint32_t room = timer->report_room * 2 + 1;
    Report *reports = realloc(timer->reports, room * sizeof *reports);
    if (!reports) return ring_count_drop(ring, report.kind, now_ns());
    timer->reports = reports;
    timer->report_room = room;
  }
  // HIP 6.3 can pair a task's names with the wrong times, which then do not come in order.
  if (!has_promised && record->command == COMMAND_TASK && timer->use.has_task_reported && timer->report_count) {
    const Report *last = &timer->reports[timer->report_count - 1];
    timer->use.is_scrambled |= last->queue == report.queue && report.start < last->start;
  }
  timer->reports[timer->report_count++] = report;
  timer->stream->reported_call_ns = later(timer->stream->reported_call_ns, timer->use.call_start_ns);
  if (timer->use.kind != KIND_REPLAY) return;
  timer->reported_ns = now_ns();
  // One task reports all of a graph's prebuilt packets in a row.
  if (record->command != COMMAND_TASK || !timer->use.has_task_reported) timer->use.reported_commands++;
  timer->use.has_task_reported |= record->command == COMMAND_TASK;
}

// The runtime asks this as it makes a command, as it dispatches a kernel, and as it finishes a batch of commands. A yes
// to the last lets it put that batch off until after later ones, and so until after its stream was destroyed. Only
// a runtime that makes no promises needs that yes in order to report.
static bool wants_activity(uint32_t op) {
  Thread *thread = &this_thread;
  thread->activity.question_count += op == OP_DISPATCH || op == OP_COPY;
  thread->activity.copy_question_count += op == OP_COPY;
  if (thread->activity.is_in_replay) return thread->activity.is_profiled;
  return thread->activity.tag || (!has_promised && is_any_tagged());
}

static void take_record(const ActivityRecord *record) {
  bool was_awaited = false;
  pthread_mutex_lock(&lock);
  for (Timer *timer = tagged[record->correlation % BUCKETS]; timer; timer = timer->next_tagged) {
    if (timer->tag != record->correlation) continue;
    if (timer->use.kind == KIND_REPLAY || (record->op == OP_DISPATCH) == (timer->use.kind == KIND_KERNEL))
      add_report(timer, record);
    was_awaited = true;
  }
  was_awaited |= (record->correlation & SERIAL_MASK) <= last_unwanted_tag;
  pthread_mutex_unlock(&lock);
  // A launch is in the trace already, but work inside a graph is now lost.
  bool is_graph_work = record->correlation >> 44 == (REPLAY_TAG | TAG_MARK) >> 44 && record->op == OP_DISPATCH;
  if (!was_awaited && is_graph_work) ring_count_drop(ring, KIND_KERNEL, now_ns());
}

static int on_activity(int domain, uint32_t op, const ActivityRecord *record) {
  if (domain != OPS_DOMAIN || is_silent) return -1;
  if (!record) return wants_activity(op) ? 0 : -1;
  if (op != OP_DISPATCH && op != OP_COPY) return 0;
  if (record == PROMISE) {
    this_thread.activity.promise_count++;
    if (!has_promised) has_promised = true;
  }
  if ((uintptr_t)record < LOWEST_ADDRESS) return 0;
  if (!this_thread.visit && !this_thread.watch.visit && !this_thread.is_ours) reporter_is_this_thread();
  ActivityRecord copy;
  if (is_proven) copy = *record;
  else if (read_with_care(&copy, record, sizeof copy) != sizeof copy) return 0;
  if (copy.correlation && copy.domain == OPS_DOMAIN && copy.op == op) take_record(&copy);
  return 0;
}

void activity_prepare(Runtime *runtime) {
  if (runtime->activity_slot) runtime->correlation_offset = correlation_find(runtime->some_code);
}

static bool hold_slot(Runtime *runtime) {
  if (!runtime->own_callback) runtime->own_callback = on_activity;
  void *holder = *runtime->activity_slot;
  return holder == on_activity ||
         (!holder && (atomic_compare_exchange_strong(runtime->activity_slot, &holder, on_activity) || holder == on_activity));
}

static void note_once(_Atomic uint32_t *noted_edition, uint16_t epoch, const char *text) {
  uint32_t edition = session_edition(epoch);
  if (*noted_edition != edition && atomic_exchange(noted_edition, edition) != edition) session_note(epoch, text);
}

static void note_distrust(uint16_t epoch) {
  static _Atomic uint32_t noted_edition;
  note_once(&noted_edition, epoch, "This runtime's activity records are not as hiptrace knows them, so work is timed by "
                                   "events alone and each graph replay is one slice. A newer hiptrace may know them.");
}

bool activity_is_available(Runtime *runtime, uint16_t epoch) {
  static _Atomic uint32_t noted_edition;
  if (!runtime->has_activity) return false;
  if (!runtime->correlation_offset || runtime->distrusts_activity) return note_distrust(epoch), false;
  if (hold_slot(runtime)) return true;
  note_once(&noted_edition, epoch, "Another profiler holds the runtime's activity callback, so work is timed by events "
                                   "alone and each graph replay is one slice. Trace without it to see the kernels inside.");
  return false;
}

// HIP 7.2, which promises its records, sets the signals of a graph's packets anew for every replay.
static bool leaves_signals(const Runtime *runtime) { return !runtime->bound_needs_report || !has_promised; }

void activity_rest(void) {
  for (Runtime *runtime = runtimes; !is_any_tagged() && runtime < runtimes + runtime_count; runtime++)
    if (runtime->activity_slot && !(has_profiled_graph && leaves_signals(runtime)))
      atomic_compare_exchange_strong(runtime->activity_slot, &(void *){on_activity}, NULL);
}

void activity_enter_replay(const Call *call) {
  uint32_t slot = graph_slot(call);
  bool is_profiled = graphs[slot].is_profiled && leaves_signals(call->runtime);
  call->thread->activity = (typeof(call->thread->activity)){true, is_profiled, .graph_slot = slot};
  // Another profiler may have taken the slot, and then left it empty.
  if (is_profiled && call->runtime->activity_slot) hold_slot(call->runtime);
}

bool activity_may_rename_replays(const Call *call) {
  return atomic_exchange(&graphs[graph_slot(call)].was_replayed, false) && has_promised;
}

void activity_note_graph_update(const Call *call) {
  // Under the lock, so that no name is being read while the update changes it.
  pthread_mutex_lock(&lock);
  graphs[graph_slot(call)].updates++;
  pthread_mutex_unlock(&lock);
}

void activity_note_graph_end(const Call *call) { graphs[graph_slot(call)].lives++; }

static void tag_thread(const Timer *timer, uint64_t tag) {
  *correlation_at(timer->device->runtime->correlation_offset) = tag;
  this_thread.activity.tag = tag;
}

void activity_tag(Timer *timer, const Timer *leader) {
  Thread *thread = &this_thread;
  if (thread->activity.is_in_replay) {
    uint32_t slot = timer->use.graph_slot = thread->activity.graph_slot;
    thread->activity.is_profiled = graphs[slot].is_profiled = has_profiled_graph = true;
    graphs[slot].was_replayed = true;
    timer->use.graph_updates = graphs[slot].updates;
    timer->use.graph_lives = graphs[slot].lives;
  }
  thread->activity.question_count = thread->activity.copy_question_count = 0;
  thread->activity.promise_count = thread->activity.piece_count = 0;
  uint64_t serial = ++counts.tagged;
  timer->tag = leader ? leader->tag : serial | TAG_MARK | (timer->use.kind == KIND_REPLAY ? REPLAY_TAG : 0);
  timer->report_count = 0;
  timer->reported_ns = 0;
  _Atomic(Timer *) *bucket = &tagged[timer->tag % BUCKETS];
  for (timer->next_tagged = NULL; !atomic_compare_exchange_weak(bucket, &timer->next_tagged, timer);) continue;
  __builtin_prefetch(&tagged[(serial + 8) % BUCKETS], 1);
  tag_thread(timer, timer->tag);
}

void activity_untag_thread(Timer *timer) {
  if (!timer->tag) return;
  tag_thread(timer, 0);
  bool is_transfer = timer->use.kind == KIND_COPY || timer->use.kind == KIND_FILL;
  const Thread *thread = &this_thread;
  timer->use.question_count = is_transfer ? thread->activity.copy_question_count : thread->activity.question_count;
  timer->use.promise_count = thread->activity.promise_count;
  timer->use.piece_count = thread->activity.piece_count;
}

void activity_add_piece(uint64_t tag, int64_t start, int64_t end) {
  pthread_mutex_lock(&lock);
  for (Timer *timer = tagged[tag % BUCKETS]; timer; timer = timer->next_tagged) {
    if (timer->tag != tag) continue;
    timer->use.pieces_start_ns = timer->use.timed_piece_count++ ? earlier(timer->use.pieces_start_ns, start) : start;
    timer->use.pieces_end_ns = later(timer->use.pieces_end_ns, end);
    timer->use.pieces_ns += end - start;
  }
  pthread_mutex_unlock(&lock);
}

// The questions that the call asked tell how much is to come.
static bool has_all_reports(const Timer *timer, int64_t end_ns, int64_t now) {
  uint32_t questions = timer->use.question_count, promises = timer->use.promise_count;
  if (timer->use.kind == KIND_KERNEL) return timer->report_count > timer->use.sibling_count || !questions;
  if (timer->use.kind != KIND_REPLAY) return timer->report_count >= questions;
  // There was one for each command and one for each kernel. Each branch of a graph reports on its own.
  return (promises ?: timer->use.reported_commands) + timer->report_count >= questions &&
         now - later(end_ns, timer->reported_ns) > QUIET_NS;
}

bool activity_is_settled(Timer *timer, int64_t end_ns, int64_t now, bool is_last) {
  Stream *stream = timer->stream;
  Runtime *runtime = timer->device->runtime;
  pthread_mutex_lock(&lock);
  bool has_all = has_all_reports(timer, end_ns, now);
  int64_t heard_ns = later(end_ns, timer->reported_ns);
  int64_t reported_call_ns = stream->reported_call_ns;
  pthread_mutex_unlock(&lock);
  bool has_end = timer->use.has_end, is_unwanted = timer->use.epoch != ring->last_epoch;
  bool is_flushed = later(stream->drained_ns, reported_call_ns) > timer->use.call_end_ns || stream_has_ended(timer);
  bool has_ended = has_end || timer->use.ends_inside || is_flushed || stream->ended_call_ns > timer->use.call_end_ns;
  // The count of a replay's reports is too rough to show by itself that the replay has ended.
  if (has_all && (has_end || (runtime->agreed_count && (has_ended || timer->use.kind != KIND_REPLAY)))) {
    stream->waiting_since_ns = 0;
    return true;
  }
  if (runtime->distrusts_activity || !is_reporting_to_us(runtime) || is_unwanted) return true;
  bool is_over = is_last || !ring->epoch;
  if (is_over || now - later(end_ns, timer->use.call_end_ns) > FLUSH_AFTER_NS) stream_flush(timer, now, is_last);
  // Records may lie behind a long queue of work. They are awaited for as long as that takes, once any has come.
  bool is_due = is_flushed || (has_ended && (is_over || !runtime->agreed_count));
  if (!is_due) return !ring->epoch && !ring_live_seat(ring);
  // Counted from the first that was waited for, so that those behind it do not each wait as long again.
  if (stream->waiting_since_ns < timer->use.call_end_ns) stream->waiting_since_ns = now;
  return now - later(heard_ns, stream->waiting_since_ns) > (ring->epoch ? MAX_REPORT_WAIT_NS : MAX_LAST_REPORT_WAIT_NS);
}

void activity_forget(Timer *timer) {
  if (!timer->tag) return;
  tag_thread(timer, 0);
  pthread_mutex_lock(&lock);
  Timer *ahead = timer;
  if (!atomic_compare_exchange_strong(&tagged[timer->tag % BUCKETS], &ahead, timer->next_tagged)) {
    while (ahead->next_tagged != timer) ahead = ahead->next_tagged;
    ahead->next_tagged = timer->next_tagged;
  }
  if (timer->use.epoch != ring->epoch && (timer->tag & SERIAL_MASK) > last_unwanted_tag)
    last_unwanted_tag = timer->tag & SERIAL_MASK;
  timer->tag = 0;
  counts.forgotten++;
  pthread_mutex_unlock(&lock);
}

bool activity_take_report(Timer *timer) {
  // The lock in forgetting it waits for the rest of the report.
  if (!__atomic_load_n(&timer->report_count, __ATOMIC_RELAXED)) return false;
  activity_forget(timer);
  timer->stream->waiting_since_ns = 0;
  return true;
}

void activity_judge(const Timer *timer, bool has_agreed) {
  Runtime *runtime = timer->device->runtime;
  if (has_agreed) {
    if (runtime->agreed_count < AMPLE_AGREEMENTS) runtime->agreed_count++;
    if (!is_proven) is_proven = true;
    return;
  }
  // A record may be late or go to another profiler, and a copy on the host has none. Silence tells against a runtime
  // only if no record of its has ever agreed, and nothing that it was asked for is still queued.
  bool was_due = timer->use.kind == KIND_KERNEL || timer->use.kind == KIND_REPLAY;
  bool is_mute = was_due && !runtime->agreed_count && is_reporting_to_us(runtime) &&
                 (!timer->use.question_count || timer->stream->drained_ns > timer->use.call_end_ns);
  if (!timer->report_count && !is_mute) return;
  if (++runtime->failed_count < MIN_FAILURES || runtime->failed_count < runtime->agreed_count / 100) return;
  runtime->distrusts_activity = true;
  note_distrust(timer->use.epoch);
}
