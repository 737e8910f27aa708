// Stands in for RCCL on the virtual GPU. It moves no data, but it waits and launches where the real library does.
#include "rccl.h"

#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "meetings.h"

// So that the calls between them are real ones, as in RCCL.
#define API __attribute__((noinline))

struct ncclComm {
  std::string id;
  Shared* shared;
  int size, rank, device;
  bool is_blocking;
  std::atomic<ncclResult_t> state;
};

__global__ void ncclDevKernel_Generic(vgpu::Pacer*) {}

namespace {

constexpr int64_t LATENCY_NS = 10'000, BYTES_PER_NS = 50;
constexpr size_t TYPE_BYTES[ncclNumTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
enum Operation { ALL_REDUCE = 1, REDUCE_SCATTER, REDUCE, ALL_GATHER, BROADCAST, SEND, RECEIVE };

struct Launch {
  Plan* plan = new Plan;
  hipStream_t stream = nullptr;
};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<std::function<void()>> jobs;
  std::map<ncclComm_t, Launch> launches;
};
thread_local Group group;

// The real library connects two ranks when they first need each other, and both wait for that on the host.
ncclResult_t connect_and_launch(const std::map<ncclComm_t, Launch>& launches) {
  for (const auto& each : launches)
    for (const Meeting& meeting : each.second.plan->meetings) meeting.own->is_connected = true;
  int device = 0;
  bool has_failed = hipGetDevice(&device) != hipSuccess;
  for (const auto& [comm, launch] : launches) {
    for (const Meeting& meeting : launch.plan->meetings)
      for (const Side* side : meeting.all) sleep_until([side] { return side->is_connected.load(); });
    vgpu::Pacer* pacer = launch.plan;
    void* arguments[] = {&pacer};
    has_failed |= hipSetDevice(comm->device) != hipSuccess ||
                  hipLaunchKernel(reinterpret_cast<void*>(ncclDevKernel_Generic), 8, 256, arguments, 0, launch.stream) != hipSuccess;
  }
  return hipSetDevice(device) != hipSuccess || has_failed ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t end_group() {
  if (!group.depth) return ncclInvalidUsage;
  if (--group.depth) return ncclSuccess;
  const Group ended = std::exchange(group, {});
  if (ended.error) return ended.error;
  for (const auto& job : ended.jobs) job();
  if (ended.launches.empty()) return ncclSuccess;
  if (ended.launches.begin()->first->is_blocking) return connect_and_launch(ended.launches);
  for (const auto& each : ended.launches) each.first->state = ncclInProgress;
  std::thread([launches = ended.launches] {
    const ncclResult_t result = connect_and_launch(launches);
    for (const auto& each : launches) each.first->state = result;
  }).detach();
  return ncclInProgress;
}

// A call outside any group is a group of its own.
ncclResult_t in_group(const std::function<ncclResult_t()>& body) {
  group.depth++;
  const ncclResult_t result = body();
  if (result) group.error = result;
  const ncclResult_t at_end = end_group();
  return result ? result : at_end;
}

std::vector<Side*> first_sides(Side* sides, int count) {
  std::vector<Side*> found(count);
  std::iota(found.begin(), found.end(), sides);
  return found;
}

ncclResult_t enqueue(Operation operation, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, hipStream_t stream) {
  return in_group([=] {
    if (!comm || type >= ncclNumTypes || peer < 0 || peer >= comm->size) return ncclInvalidArgument;
    Launch& launch = group.launches[comm];
    launch.stream = stream;
    Shared& shared = *comm->shared;
    const int rank = comm->rank, size = comm->size;
    const size_t bytes = count * TYPE_BYTES[type];
    Side *sends = shared.sends[rank], *receives = shared.receives[rank];
    Meeting& meeting = operation == SEND      ? launch.plan->meeting_of(&sends[peer], {&shared.receives[peer][rank]})
                       : operation == RECEIVE ? launch.plan->meeting_of(&receives[peer], {&shared.sends[peer][rank]})
                       : launch.plan->meeting_of(&shared.collectives[rank], first_sides(shared.collectives, size));
    meeting.purpose = (meeting.purpose * 31 + bytes) * 31 + (operation >= SEND ? SEND : operation);
    // What passes each link of a ring.
    const size_t link_bytes = operation == ALL_REDUCE ? 2 * bytes * (size - 1) / size
                              : operation == ALL_GATHER || operation == REDUCE_SCATTER ? bytes * (size - 1) : bytes;
    launch.plan->transfer_ns = std::max(launch.plan->transfer_ns, LATENCY_NS) + link_bytes / BYTES_PER_NS;
    return ncclSuccess;
  });
}

bool is_blocking(const ncclConfig_t* config) { return !config || config->blocking; }

ncclComm_t join(const std::string& id, int size, int rank, bool is_blocking) {
  int device;
  const bool is_possible = rank >= 0 && rank < size && size <= MAX_RANKS && hipGetDevice(&device) == hipSuccess;
  Shared* shared = is_possible ? join_shared(id, size) : nullptr;
  return shared ? new ncclComm{id, shared, size, rank, device, is_blocking, {ncclSuccess}} : nullptr;
}

void await_all(ncclComm_t comm) {
  if (comm) sleep_until([comm] { return comm->shared->joined_count >= comm->size; });
}

ncclResult_t init(ncclComm_t* out, int size, const std::string& id, int rank, const ncclConfig_t* config) {
  return in_group([&] {
    if (!(*out = join(id, size, rank, is_blocking(config)))) return ncclInvalidArgument;
    group.jobs.push_back([comm = *out] { await_all(comm); });
    return ncclSuccess;
  });
}

std::string text_of(const ncclUniqueId& id) { return {id.internal, strnlen(id.internal, sizeof id.internal)}; }

// Each rank tells the others its color and its order, in place of a purpose and a time.
ncclComm_t split(ncclComm_t parent, int color, int order) {
  Meeting meeting{&parent->shared->splits[parent->rank], first_sides(parent->shared->splits, parent->size), uint64_t(color)};
  meeting.arrive(order);
  int size = 0, rank = 0;
  for (const Side* side : meeting.all) {
    sleep_until([&] { return meeting.has_come(side); });
    const auto& other = side->arrivals[meeting.number % 2];
    if (other.purpose != meeting.purpose) continue;
    size++;
    rank += other.time_ns < order || (other.time_ns == order && side < meeting.own);
  }
  const std::string id = parent->id + "-" + std::to_string(meeting.number) + "-" + std::to_string(color);
  return color == NCCL_SPLIT_NOCOLOR ? nullptr : join(id, size, rank, parent->is_blocking);
}

ncclResult_t answer(ncclComm_t comm, int ncclComm::*field, int* out) {
  if (!comm || comm->state == ncclInProgress) return ncclInvalidArgument;
  *out = comm->*field;
  return ncclSuccess;
}

}  // namespace

API ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  snprintf(id->internal, sizeof id->internal, "%08x%08x", random(), random());
  id->internal[sizeof id->internal - 1] = 1;
  return ncclSuccess;
}

API ncclResult_t ncclCommInitRank(ncclComm_t* out, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankScalable(out, size, rank, 1, &id, nullptr);
}

API ncclResult_t ncclCommInitRankConfig(ncclComm_t* out, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return ncclCommInitRankScalable(out, size, rank, 1, &id, config);
}

API ncclResult_t ncclCommInitRankScalable(ncclComm_t* out, int size, int rank, int, ncclUniqueId* ids, ncclConfig_t* config) {
  // The real library needs all of an id, so one that lost its last byte on the way is refused.
  return ids->internal[sizeof ids->internal - 1] == 1 ? init(out, size, text_of(*ids), rank, config) : ncclInvalidArgument;
}

API ncclResult_t ncclCommInitAll(ncclComm_t* out, int size, const int* devices) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  return in_group([&] {
    for (int rank = 0; rank < size; rank++) {
      if (const ncclResult_t error = ncclCommInitRank(&out[rank], size, id, rank)) return error;
      out[rank]->device = devices ? devices[rank] : rank;
    }
    return ncclSuccess;
  });
}

// As in the real library, the new handle is stored only when the group ends.
API ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int order, ncclComm_t* out, ncclConfig_t*) {
  return in_group([=] {
    *out = nullptr;
    group.jobs.push_back([=] { await_all(*out = split(parent, color, order)); });
    return ncclSuccess;
  });
}

API ncclResult_t ncclCommShrink(ncclComm_t parent, int* excluded, int count, ncclComm_t* out, ncclConfig_t* config, int) {
  const int before = std::count_if(excluded, excluded + count, [&](int rank) { return rank < parent->rank; });
  return init(out, parent->size - count, parent->id + "-shrunk", parent->rank - before, config);
}

API ncclResult_t ncclCommDestroy(ncclComm_t comm) { return delete comm, ncclSuccess; }
API ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }
API ncclResult_t ncclCommCount(ncclComm_t comm, int* out) { return answer(comm, &ncclComm::size, out); }
API ncclResult_t ncclCommUserRank(ncclComm_t comm, int* out) { return answer(comm, &ncclComm::rank, out); }
API ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* out) { return answer(comm, &ncclComm::device, out); }
API ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* out) { return *out = comm->state, ncclSuccess; }
API ncclResult_t ncclGroupStart() { return group.depth++, ncclSuccess; }
API ncclResult_t ncclGroupEnd() { return end_group(); }

// The parameters that all of the following have.
#define ELEMENTS size_t count, ncclDataType_t type
#define PLACE ncclComm_t comm, hipStream_t stream

API ncclResult_t ncclAllReduce(const void*, void*, ELEMENTS, ncclRedOp_t, PLACE) { return enqueue(ALL_REDUCE, count, type, 0, comm, stream); }
API ncclResult_t ncclReduceScatter(const void*, void*, ELEMENTS, ncclRedOp_t, PLACE) { return enqueue(REDUCE_SCATTER, count, type, 0, comm, stream); }
API ncclResult_t ncclReduce(const void*, void*, ELEMENTS, ncclRedOp_t, int root, PLACE) { return enqueue(REDUCE, count, type, root, comm, stream); }
API ncclResult_t ncclAllGather(const void*, void*, ELEMENTS, PLACE) { return enqueue(ALL_GATHER, count, type, 0, comm, stream); }
API ncclResult_t ncclBroadcast(const void*, void*, ELEMENTS, int root, PLACE) { return enqueue(BROADCAST, count, type, root, comm, stream); }
API ncclResult_t ncclSend(const void*, ELEMENTS, int peer, PLACE) { return enqueue(SEND, count, type, peer, comm, stream); }
API ncclResult_t ncclRecv(void*, ELEMENTS, int peer, PLACE) { return enqueue(RECEIVE, count, type, peer, comm, stream); }

// RCCL makes these of its other exported functions.
API ncclResult_t ncclBcast(void* buffer, ELEMENTS, int root, PLACE) { return ncclBroadcast(buffer, buffer, count, type, root, comm, stream); }

API ncclResult_t ncclAllToAllv(const void* from, const size_t* send_counts, const size_t*, void* to,
                               const size_t* receive_counts, const size_t*, ncclDataType_t type, PLACE) {
  ncclGroupStart();
  for (int peer = 0; peer < comm->size; peer++) {
    if (send_counts[peer]) ncclSend(from, send_counts[peer], type, peer, comm, stream);
    if (receive_counts[peer]) ncclRecv(to, receive_counts[peer], type, peer, comm, stream);
  }
  return ncclGroupEnd();
}

API ncclResult_t ncclAllToAll(const void* from, void* to, ELEMENTS, PLACE) {
  const std::vector<size_t> counts(comm->size, count);
  return ncclAllToAllv(from, counts.data(), nullptr, to, counts.data(), nullptr, type, comm, stream);
}

API ncclResult_t ncclGather(const void* from, void* to, ELEMENTS, int root, PLACE) {
  ncclGroupStart();
  ncclSend(from, count, type, root, comm, stream);
  for (int peer = 0; comm->rank == root && peer < comm->size; peer++) ncclRecv(to, count, type, peer, comm, stream);
  return ncclGroupEnd();
}

API ncclResult_t ncclScatter(const void* from, void* to, ELEMENTS, int root, PLACE) {
  ncclGroupStart();
  ncclRecv(to, count, type, root, comm, stream);
  for (int peer = 0; comm->rank == root && peer < comm->size; peer++) ncclSend(from, count, type, peer, comm, stream);
  return ncclGroupEnd();
}
