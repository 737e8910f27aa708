// RCCL and NCCL, which export the same names.
#include <stdlib.h>

#include "../communication/communicators.h"
#include "entries.h"

#define OF_LIBRARY (ALWAYS | RECORDED | ENCLOSES)
// The count is followed by the type, and the communicator by the stream.
#define OPERATION(name, shown, flags, count, communicator_position, ...) \
  {name, on_collective, OF_LIBRARY | (flags), .operation = shown, .size = {count}, .data_type = count + 1, \
   .communicator = communicator_position, .stream = communicator_position + 1, __VA_ARGS__}
// Later releases of NCCL have a form of each with one more argument.
#define COLLECTIVE(name, ...) OPERATION(name, __VA_ARGS__), OPERATION(name "Config", __VA_ARGS__)
#define ALL_TO_ALL_V(name) \
  {name, on_collective, OF_LIBRARY | COUNT_LISTS, .operation = "AllToAll", .size = {2, 5}, .data_type = 7, \
   .communicator = 8, .stream = 9}

static const Entry entries[] = {
  COLLECTIVE("ncclAllReduce", "AllReduce", 0, 3, 6),
  COLLECTIVE("ncclAllGather", "AllGather", COUNT_OF_EACH_RANK, 3, 5),
  COLLECTIVE("ncclReduceScatter", "ReduceScatter", COUNT_OF_EACH_RANK, 3, 6),
  COLLECTIVE("ncclAlltoAll", "AllToAll", COUNT_OF_EACH_RANK, 3, 5),
  COLLECTIVE("ncclBroadcast", "Broadcast", 0, 3, 6, .peer = 5),
  COLLECTIVE("ncclReduce", "Reduce", 0, 3, 7, .peer = 6),
  COLLECTIVE("ncclGather", "Gather", COUNT_OF_EACH_RANK, 3, 6, .peer = 5),
  COLLECTIVE("ncclScatter", "Scatter", COUNT_OF_EACH_RANK, 3, 6, .peer = 5),
  OPERATION("ncclBcast", "Broadcast", 0, 2, 5, .peer = 4),
  OPERATION("ncclSend", "Send", 0, 2, 5, .peer = 4, .series = SERIES_SENDS),
  OPERATION("ncclRecv", "Recv", 0, 2, 5, .peer = 4, .series = SERIES_RECEIVES),
  // RCCL only.
  OPERATION("ncclAllReduceWithBias", "AllReduce", 0, 3, 6),
  OPERATION("ncclAllToAll", "AllToAll", COUNT_OF_EACH_RANK, 3, 5),
  ALL_TO_ALL_V("ncclAllToAllv"),
  ALL_TO_ALL_V("ncclAlltoAllv"),

  {"ncclGroupStart", on_group_start, ALWAYS | ENCLOSES},
  {"ncclGroupEnd", on_group_end, OF_LIBRARY},
  {"ncclGroupSimulateEnd", on_group_rehearsal, OF_LIBRARY},
  {"ncclCommGetAsyncError", on_state_query, ALWAYS | ENCLOSES},

  {"ncclCommInitRank", on_init_rank, OF_LIBRARY},
  {"ncclCommInitRankConfig", on_init_rank, OF_LIBRARY},
  {"ncclCommInitRankScalable", on_init_scalable, OF_LIBRARY},
  {"ncclCommInitAll", on_init_all, OF_LIBRARY},
  {"ncclCommSplit", on_split, OF_LIBRARY},
  {"ncclCommShrink", on_shrink, OF_LIBRARY},
  {"ncclCommGrow", on_blocking_call, OF_LIBRARY},
  {"ncclCommFinalize", on_blocking_call, OF_LIBRARY},
  {"ncclCommDestroy", on_destroy_communicator, OF_LIBRARY},
  {"ncclCommAbort", on_destroy_communicator, OF_LIBRARY},
  {0},
};

static void import(Runtime *runtime, Finder *find) {
  Questions *questions = runtime->own = malloc(sizeof *questions);
  if (questions) *questions = (Questions){find("ncclCommCount"), find("ncclCommUserRank"), find("ncclCommCuDevice")};
}

// The library itself only has a sentence for each.
static const char *error_name(UNUSED Runtime *runtime, int error) {
  static const char *const names[] = {"ncclSuccess", "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError",
                                      "ncclInvalidArgument", "ncclInvalidUsage", "ncclRemoteError", "ncclInProgress",
                                      "ncclTimeout"};
  return (size_t)error < sizeof names / sizeof *names ? names[error] : NULL;
}

const Platform nccl_platform = {.name = "nccl", .entries = entries, .has_call_sites = true, .import = import,
                                .error_name = error_name};
