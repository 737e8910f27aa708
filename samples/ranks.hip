// One rank of a data-parallel training job, in which faults can be planted. samples/README.md lists its steps.
#include "job.h"

constexpr size_t GRADIENT_COUNT = 4 << 20;
constexpr int NOBODY = -1;

__global__ void forward(float*) {}
__global__ void backward(float*) {}
__global__ void update_weights(float*) {}

struct Faults {
  long slow_host = NOBODY, slow_gpu = NOBODY, skip = NOBODY, other = NOBODY;
  long at_step = 5, delay_ms = 20;
};

__attribute__((noinline)) void decode_images(long duration_ms) {
  CHECK(usleep(duration_ms * 1000));  // the slow host
}

__attribute__((noinline)) void save_checkpoint() {
  for (;;) pause();  // elsewhere
}

struct Trainer {
  Job job;
  Faults faults;
  hipStream_t stream = new_stream();
  ncclComm_t comm = nullptr;
  float* gradients = nullptr;
  long step_count = 0;

  void join() {
    if (comm) return;
    comm = job.new_communicator();
    CHECK(hipMalloc(&gradients, GRADIENT_COUNT * sizeof(float)));
  }

  __attribute__((noinline)) void step() {
    const bool is_fault_due = ++step_count == faults.at_step;
    if (job.rank == faults.slow_host) decode_images(faults.delay_ms);  // calls the slow host
    forward<<<1000, 256, 0, stream>>>(gradients);
    const int extra_blocks = job.rank == faults.slow_gpu ? faults.delay_ms * 1000 : 0;
    backward<<<2000 + extra_blocks, 256, 0, stream>>>(gradients);  // the slow kernel
    if (is_fault_due && job.rank == faults.skip) save_checkpoint();  // skips the collective
    if (is_fault_due && job.rank == faults.other)
      CHECK(ncclBroadcast(gradients, gradients, GRADIENT_COUNT, ncclFloat32, 0, comm, stream));  // the other collective
    else
      CHECK(ncclAllReduce(gradients, gradients, GRADIENT_COUNT, ncclFloat32, ncclSum, comm, stream));  // the collective
    update_weights<<<200, 256, 0, stream>>>(gradients);
    CHECK(hipStreamSynchronize(stream));  // the wait
  }
};

int main(int argc, char** argv) {
  launch_ranks_if_asked(argc, argv);
  Trainer trainer;
  Faults& faults = trainer.faults;
  return run_steps(argc, argv, {
    {"slow_host", [&](long rank) { faults.slow_host = rank; }},
    {"slow_gpu", [&](long rank) { faults.slow_gpu = rank; }},
    {"delay_ms", [&](long duration_ms) { faults.delay_ms = duration_ms; }},
    {"skip", [&](long rank) { faults.skip = rank; }},
    {"other", [&](long rank) { faults.other = rank; }},
    {"at", [&](long step) { faults.at_step = step; }},
    {"join", [&](long) { trainer.join(); }},
    {"train", [&](long count) {
       trainer.join();
       while (count--) trainer.step();
     }},
  });
}
