// The handlers that the platforms' tables name.
#pragma once
#include "../calls/events.h"
#include "../core/frame.h"

// launches.c
void on_launch(Call *), on_launch_by_config(Call *), on_launch_by_pointer(Call *), on_launch_list(Call *);
void on_configure(Call *), on_push_configuration(Call *);

// graphs.c
void on_end_capture(Call *), on_instantiate(Call *), on_replay(Call *), on_node_update(Call *), on_graph_update(Call *);
void on_graph_destroy(Call *), on_executable_destroy(Call *), on_child_graph(Call *);

// transfers.c
void on_copy(Call *), on_fill(Call *);
// Each reads one layout of arguments into a copy's size, direction and host memory.
void describe_copy_2d(const Call *, Event *), describe_copy_3d(const Call *, Event *);
void describe_hip_copy_3d(const Call *, Event *), describe_hip_pitched_3d(const Call *, Event *);
void describe_hip_peer_3d(const Call *, Event *), describe_copy_batch(const Call *, Event *);
void describe_copy_3d_batch(const Call *, Event *), describe_copy_3d_single(const Call *, Event *);
void describe_prefetch_batch(const Call *, Event *);

// allocations.c
void on_alloc(Call *), on_register(Call *), on_free(Call *), on_map(Call *), on_unmap(Call *), on_retain(Call *);
// Each reads one layout of arguments into an allocation's size or device.
void describe_pitched(const Call *, Event *), describe_pitched_3d(const Call *, Event *);
void describe_pooled(const Call *, Event *), describe_physical(const Call *, Event *);
void describe_array(const Call *, Event *), describe_array_3d(const Call *, Event *);
void describe_mipmap(const Call *, Event *), describe_channels(const Call *, Event *);
void describe_channels_3d(const Call *, Event *), describe_channels_mipmap(const Call *, Event *);

// waits.c
void on_wait(Call *), on_event_record(Call *), on_event_wait(Call *), on_stream_wait(Call *);

// polls.c
void on_query(Call *);
// Before any other call of the thread's that goes into the trace.
void poll_end(Thread *thread);

// stream_calls.c
void on_stream_work(Call *), on_host_function(Call *), on_stream_callback(Call *);
void on_begin_capture(Call *), on_destroy_stream(Call *);

// contexts.c
void on_reset_current(Call *), on_reset_ordinal(Call *), on_release_ordinal(Call *);
void on_destroy_context(Call *), on_destroy_some_context(Call *);

// modules.c
void on_register_function(Call *), on_register_variable(Call *), on_register_binary(Call *);
void on_unregister_binary(Call *), on_load(Call *), on_load_image(Call *), on_load_file(Call *), on_unload(Call *);

// ranges.c
void on_pause(Call *), on_resume(Call *), on_mark(Call *), on_push(Call *), on_pop(Call *), on_start(Call *);
void on_stop(Call *), on_name_stream(Call *), on_name_thread(Call *);
// What those and NVTX record. Only start and stop use the id, and neither pop nor stop the text.
typedef void RangeAction(Call *, const char *text, uint64_t id);
RangeAction range_mark, range_push, range_pop, range_start, range_stop;

// communication.c
void on_collective(Call *), on_group_start(Call *), on_group_end(Call *), on_group_rehearsal(Call *);
void on_init_rank(Call *), on_init_scalable(Call *), on_init_all(Call *), on_split(Call *), on_shrink(Call *);
void on_state_query(Call *), on_blocking_call(Call *), on_destroy_communicator(Call *);

// watch.c: for every function that has no handler.
void watch_call(Thread *thread, Hook *hook, Frame *frame);
