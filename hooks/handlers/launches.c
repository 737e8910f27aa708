// Kernel launches in all their forms.
#include <string.h>

#include "../core/names.h"
#include "../core/session.h"
#include "../stacks/stacks.h"
#include "../timing/activity.h"
#include "../timing/work.h"
#include "handlers.h"

#define MAX_LISTED_LAUNCHES 64
#define ANY_ORDER 1

// hipLaunchConfig_t, HIP_LAUNCH_CONFIG and CUlaunchConfig all begin so.
typedef struct {
  uint32_t grid[3], block[3], shared_bytes, padding;
  void *stream;
} LaunchConfig;

typedef struct {
  void *function;
  uint32_t grid[3], block[3];
  union {
    struct { void *arguments; uint64_t shared_bytes; void *stream; } by_pointer;  // hipLaunchParams
    struct { uint32_t shared_bytes; void *stream, *arguments; } by_function;      // hipFunctionLaunchParams
  };
} ListedLaunch;

static void read_dim3(const Word *words, uint32_t size[3]) {
  size[0] = (uint32_t)words[0];
  size[1] = (uint32_t)(words[0] >> 32);
  size[2] = (uint32_t)words[1];
}

static void describe_shape(const Launch *launch, Event *event) {
  memcpy(event->grid, launch->grid, sizeof event->grid);
  memcpy(event->block, launch->block, sizeof event->block);
  event->shared_bytes = (uint32_t)launch->shared_bytes;
}

static bool open_launch(Call *call, Work *work, const Launch *launch) {
  Event *event = &work->event;
  event->kind = KIND_KERNEL;
  bool is_open = work_open(call, work, launch->stream);
  // A captured kernel is announced too, since HIP 7 gives only its demangled name when the graph runs.
  if (!is_open && !ring_has_room(ring)) return false;
  event->name = known_kernel_id(call->epoch, launch->function);
  work->may_load_code = !event->name;
  if (!event->name && call->entry->flags & HOST_POINTER) event->name = host_pointer_kernel_id(call, launch->function);
  if (!is_open) return false;
  describe_shape(launch, event);
  work_begin(call, work);
  return true;
}

static void name_function(Call *call, Work *work, const Launch *launch) {
  // Only a function handle that the runtime has accepted may be asked about: any other can crash it.
  if (!work->event.name && !call_error(call)) {
    Device *device = work->stream ? work->stream->device : NULL;
    KernelInfo info = {NULL, -1, -1, -1};
    call->runtime->platform->describe_function(call->runtime, device, launch->function, &info);
    work->event.name = function_kernel_id(call->epoch, launch->function, &info, device ? device->id : 0);
  }
}

static void close_launch(Call *call, Work *work, const Launch *launch) {
  name_function(call, work, launch);
  work_close(call, work);
}

static void pass_launch(Call *call, Work *work, const Launch *launch) {
  work_pass(call, work);
  // Only a runtime with activity records shows the kernels inside a replay.
  if (!work->is_captured || call_error(call) || !call->runtime->activity_slot) return;
  name_function(call, work, launch);
  work_offer(call, work, NO_TICKET);
  if (!ring->no_stacks) capture_add_kernel(call, work->handle, work->event.name, stack_id(call));
}

// The program's own stop event now stands behind this kernel, as if it had been recorded.
static void put_stop_event(const Call *call, const Work *work) {
  Call implied = *call;
  implied.hook = &launch_event_hook;
  implied.start_ns = call->end_ns;
  call->thread->setup_ns = 0;
  Event event = {.kind = KIND_EVENT_RECORD, .link = call->argument[call->entry->event + 1]};
  stream_describe(work->stream, &event);
  call_put_finished(&implied, event);
}

// Whether the Ext launch would take this grid exactly as the call itself does.
static bool fits_work_items(const Launch *launch) {
  for (int axis = 0; axis < 3; axis++)
    if ((uint64_t)launch->grid[axis] * launch->block[axis] > INT32_MAX || (axis && launch->grid[axis] > 65535))
      return false;
  return true;
}

static Function *ext_launch_for(const Call *call) {
  return call->entry->flags & HOST_POINTER ? call->runtime->ext_launch : call->runtime->ext_module_launch;
}

static bool can_bind(const Call *call, const Launch *launch) {
  const Entry *entry = call->entry;
  if (!(entry->flags & BINDABLE) || !call->runtime->binds || !ext_launch_for(call)) return false;
  if (entry->event) return !call->argument[entry->event] && !call->argument[entry->event + 1];
  return entry->flags & HOST_POINTER || fits_work_items(launch);
}

// Makes the Ext launch that does the same as the call, and binds the timer's event to the dispatch itself.
static void launch_bound(Call *call, Work *work, const Launch *launch) {
  const Entry *entry = call->entry;
  Word ext[1 + MAX_ARGUMENTS];
  memcpy(ext, call->argument, sizeof ext);
  int events = entry->flags & HOST_POINTER ? 9 : 12;
  if (!(entry->flags & (HOST_POINTER | WORK_ITEMS))) {
    for (int axis = 0; axis < 3; axis++) ext[2 + axis] = launch->grid[axis] * launch->block[axis];
    ext[8] = launch->shared_bytes;
  }
  ext[entry->stream] = (Word)work->handle;
  ext[events] = work->timer->use.has_start ? (Word)work->timer->start : 0;
  ext[events + 1] = (Word)work->timer->end;
  if (!entry->has_launch_flags) ext[events + 2] = 0;
  if (call->runtime->bound_needs_report) activity_tag(work->timer, NULL);
  call->start_ns = now_ns();
  call->result = invoke(ext_launch_for(call), ext);
  call->end_ns = now_ns();
  activity_untag_thread(work->timer);
  if (hide_failure(call, false, call_error(call))) return;
  // Nothing ran. The program must get the error of the call that it made, which may be another. That also replaces
  // any error that was pending.
  work_abandon_timer(work);
  work_forward(call, work);
}

static void launch_one(Call *call, const Launch *launch) {
  const Entry *entry = call->entry;
  call->site = call->thread->launch_site ?: call->site;
  call->thread->launch_site = NULL;
  Work work = {.can_bind = can_bind(call, launch),
               .may_overtake = entry->has_launch_flags && call->argument[entry->event + 2] & ANY_ORDER};
  if (!open_launch(call, &work, launch)) return pass_launch(call, &work, launch);
  if (work.timer && work.timer->use.is_bound) launch_bound(call, &work, launch);
  else work_forward(call, &work);
  close_launch(call, &work, launch);
  if (entry->event && call->argument[entry->event + 1] && !call_error(call)) put_stop_event(call, &work);
}

void on_launch(Call *call) {
  const Word *word = call->argument;
  Launch launch = {.function = pointer_at(call, 1), .stream = pointer_at(call, call->entry->stream),
                   .shared_bytes = (uint32_t)word[call->entry->stream - 1]};
  if (call->entry->flags & DIM3) {
    read_dim3(word + 2, launch.grid);
    read_dim3(word + 4, launch.block);
  } else {
    for (int axis = 0; axis < 3; axis++) {
      uint64_t size = (uint32_t)word[2 + axis], block = launch.block[axis] = (uint32_t)word[5 + axis];
      launch.grid[axis] = (uint32_t)(call->entry->flags & WORK_ITEMS && block ? (size + block - 1) / block : size);
    }
  }
  launch_one(call, &launch);
}

void on_launch_by_config(Call *call) {
  const LaunchConfig *config = pointer_at(call, 1);
  if (!config) return forward_recorded(call);
  Launch launch = {.function = pointer_at(call, 2), .stream = config->stream, .shared_bytes = config->shared_bytes};
  memcpy(launch.grid, config->grid, sizeof launch.grid);
  memcpy(launch.block, config->block, sizeof launch.block);
  launch_one(call, &launch);
}

static Launch read_configuration(const Call *call) {
  Launch launch = {.shared_bytes = call->argument[5], .stream = pointer_at(call, 6)};
  read_dim3(call->argument + 1, launch.grid);
  read_dim3(call->argument + 3, launch.block);
  return launch;
}

// Compilers put this call on the line of the <<<>>>, and the launch itself in a stub.
void on_push_configuration(Call *call) {
  forward(call);
  call->thread->launch_site = call_error(call) ? NULL : call->site;
  if (!call_error(call) || ring->paused) return;
  // The stub is then never called, so this is all that shows of the launch.
  Launch launch = read_configuration(call);
  Event event = {.kind = KIND_KERNEL, .status = STATUS_FAILED};
  describe_shape(&launch, &event);
  call->start_ns = call->end_ns = now_ns();
  call_put_event(call, &event);
}

void on_configure(Call *call) {
  call->thread->configured = read_configuration(call);
  call->thread->is_configured = true;
  on_push_configuration(call);
}

void on_launch_by_pointer(Call *call) {
  Thread *thread = call->thread;
  thread->configured.function = pointer_at(call, 1);
  if (thread->is_configured) {
    thread->is_configured = false;
    return launch_one(call, &thread->configured);
  }
  // It was configured before the recording began, so its stream is unknown.
  Work work = {.event = {.status = STATUS_UNTIMED, .name = host_pointer_kernel_id(call, pointer_at(call, 1))}};
  devices_break_chains();
  work_forward(call, &work);
  work_close(call, &work);
}

void on_launch_list(Call *call) {
  const ListedLaunch *list = pointer_at(call, 1);
  int count = (int)call->argument[2];
  if (!list || count < 1 || count > MAX_LISTED_LAUNCHES) return forward_recorded(call);
  Launch launches[count];
  Work works[count];
  bool opened[count], by_pointer = call->entry->flags & HOST_POINTER;
  for (int index = 0; index < count; index++) {
    const ListedLaunch *item = &list[index];
    Launch *launch = &launches[index];
    *launch = (Launch){item->function, by_pointer ? item->by_pointer.stream : item->by_function.stream,
                       .shared_bytes = by_pointer ? item->by_pointer.shared_bytes : item->by_function.shared_bytes};
    memcpy(launch->grid, item->grid, sizeof launch->grid);
    memcpy(launch->block, item->block, sizeof launch->block);
    works[index] = (Work){.waits_inside = true};
    opened[index] = open_launch(call, &works[index], launch);
  }
  Timer *leader = NULL;
  for (int index = 0; index < count; index++) {
    Timer *timer = works[index].timer;
    if (!works[index].is_reported) continue;
    timer->use.sibling_count = (uint8_t)(count - 1);
    for (int other = 0; other < count; other++)
      timer->use.siblings_before += works[other].stream && works[other].stream->device->info.ordinal < timer->device->info.ordinal;
    activity_tag(timer, leader);
    leader = timer;
  }
  forward_timed(call);
  for (int index = 0; index < count; index++) work_end(call, &works[index]);
  for (int index = 0; index < count; index++)
    if (opened[index]) close_launch(call, &works[index], &launches[index]);
}
