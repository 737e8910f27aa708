// Makes every kind of call of RCCL, as one rank of a job.
#include "job.h"

__global__ void compute() {}

struct Rank {
  Job job;
  hipStream_t stream = new_stream(), side_stream = new_stream();
  ncclComm_t comm = nullptr;
  hipGraphExec_t graph = nullptr;
  void* data = nullptr;  // The stand-in moves none.

  void all_reduce(size_t count, ncclComm_t on) { CHECK(ncclAllReduce(data, data, count, ncclFloat32, ncclSum, on, stream)); }

  void each_collective() {
    CHECK(ncclAllReduce(data, data, 100, ncclBfloat16, ncclSum, comm, stream));  // the first of each
    CHECK(ncclAllGather(data, data, 200, ncclInt8, comm, stream));
    CHECK(ncclReduceScatter(data, data, 300, ncclFloat32, ncclSum, comm, stream));
    CHECK(ncclBroadcast(data, data, 400, ncclFloat64, 1, comm, stream));
    CHECK(ncclBcast(data, 500, ncclInt32, 1, comm, stream));
    CHECK(ncclReduce(data, data, 600, ncclFloat16, ncclSum, 1, comm, stream));
    CHECK(ncclAllToAll(data, data, 700, ncclInt64, comm, stream));
    CHECK(ncclGather(data, data, 800, ncclUint8, 1, comm, stream));
    CHECK(ncclScatter(data, data, 900, ncclUint32, 1, comm, stream));
    const std::vector<size_t> counts(job.size, 1000);
    CHECK(ncclAllToAllv(data, counts.data(), nullptr, data, counts.data(), nullptr, ncclUint64, comm, stream));
  }

  void pass_round_the_ring(hipStream_t sending_stream) {
    CHECK(ncclGroupStart());
    CHECK(ncclSend(data, 64, ncclFloat32, (job.rank + 1) % job.size, comm, sending_stream));
    CHECK(ncclGroupStart());
    CHECK(ncclRecv(data, 64, ncclFloat32, (job.rank + job.size - 1) % job.size, comm, stream));
    CHECK(ncclGroupEnd());
    CHECK(ncclGroupEnd());
  }

  void capture_step() {
    graph = instantiate(capture(stream, [&] {
      compute<<<10, 64, 0, stream>>>();
      CHECK(ncclAllReduce(data, data, 1 << 20, ncclFloat32, ncclSum, comm, stream));  // the captured one
      compute<<<10, 64, 0, stream>>>();
      pass_round_the_ring(stream);
    }));
  }

  // Two communicators in one group, on a stream each.
  void use_two(ncclComm_t other) {
    CHECK(ncclGroupStart());
    all_reduce(1, comm);
    CHECK(ncclAllReduce(data, data, 2, ncclFloat32, ncclSum, other, side_stream));
    CHECK(ncclGroupEnd());
  }

  void split() {
    ncclComm_t half;
    CHECK(ncclGroupStart());
    CHECK(ncclCommSplit(comm, job.rank % 2, -job.rank, &half, nullptr));
    CHECK(ncclGroupEnd());
    use_two(half);
  }

  void shrink() {
    int excluded = 0;
    ncclComm_t rest;
    if (job.rank == excluded) return;
    CHECK(ncclCommShrink(comm, &excluded, 1, &rest, nullptr, 0));
    all_reduce(3, rest);
  }

  void without_blocking(long count) {
    ncclConfig_t config;
    config.blocking = 0;
    ncclComm_t other;
    CHECK(ncclCommInitRankConfig(&other, job.size, job.next_id(), job.rank, &config));
    while (count--) {
      ncclResult_t state = ncclAllReduce(data, data, 4, ncclFloat32, ncclSum, other, stream);
      for (; state == ncclInProgress; usleep(100)) CHECK(ncclCommGetAsyncError(other, &state));
      CHECK(state);
      compute<<<1, 64, 0, stream>>>();
    }
  }

  // One process holds a rank on each device, and names each device's null stream.
  void on_all_devices(int count) {
    std::vector<ncclComm_t> comms(count);
    CHECK(ncclCommInitAll(comms.data(), count, nullptr));
    CHECK(ncclGroupStart());
    for (ncclComm_t each : comms) CHECK(ncclAllReduce(data, data, 5, ncclFloat32, ncclSum, each, nullptr));
    CHECK(ncclGroupEnd());
    while (count--) {
      CHECK(hipSetDevice(count));
      CHECK(hipDeviceSynchronize());
    }
  }
};

int main(int argc, char** argv) {
  launch_ranks_if_asked(argc, argv);
  Rank rank;
  const auto repeated = [](std::function<void()> step) { return [step](long count) { while (count--) step(); }; };
  const int status = run_steps(argc, argv, {
    {"join", [&](long) { rank.comm = rank.job.new_communicator(); }},
    {"join_scalable", [&](long) {
       ncclUniqueId id = rank.job.next_id();
       CHECK(ncclCommInitRankScalable(&rank.comm, rank.job.size, rank.job.rank, 1, &id, nullptr));
     }},
    {"destroy", [&](long) { CHECK(ncclCommDestroy(rank.comm)); }},
    {"abort", [&](long) { CHECK(ncclCommAbort(rank.comm)); }},
    {"reduce", repeated([&] { rank.all_reduce(1024, rank.comm); })},
    {"each", [&](long) { rank.each_collective(); }},
    {"ring", repeated([&] { rank.pass_round_the_ring(rank.side_stream); })},
    {"capture", [&](long) { rank.capture_step(); }},
    {"replay", repeated([&] { CHECK(hipGraphLaunch(rank.graph, rank.stream)); })},
    {"split", repeated([&] { rank.split(); })},
    {"shrink", [&](long) { rank.shrink(); }},
    {"nonblocking", [&](long count) { rank.without_blocking(count); }},
    {"devices", [&](long count) { rank.on_all_devices(count); }},
    {"fail", [&](long) { printf("%d\n", ncclBcast(rank.data, 1, ncclInt8, rank.job.size, rank.comm, rank.stream)); }},
    {"fail_to_join", [&](long) { printf("%d\n", ncclCommInitRank(&rank.comm, 1, rank.job.next_id(), 1)); }},
    {"compute", repeated([&] { compute<<<1, 64, 0, rank.stream>>>(); })},
    {"events", repeated([&] { CHECK(hipEventDestroy(new_event())); })},
    {"stop", [&](long) { (void)hipProfilerStop(); }},
    {"start", [&](long) { (void)hipProfilerStart(); }},
    {"sync", [&](long) { CHECK(hipDeviceSynchronize()); }},
  });
  CHECK(hipDeviceSynchronize());
  return status;
}
