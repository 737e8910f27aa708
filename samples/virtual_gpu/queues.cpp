// Compute queues: rings of 64-byte packets that dispatch a kernel or wait for signals.
#include "queues.h"

#include <hsa/amd_hsa_queue.h>

#include <algorithm>

#include "engine.h"
#include "loader.h"

using namespace vgpu;

namespace {

// AMD's own packet, which waits until some bits of a signal meet a condition.
struct BarrierValuePacket {
  uint64_t header;
  hsa_signal_t signal;
  int64_t operand, mask;
  hsa_signal_condition_t condition;
};

union alignas(64) Packet {
  uint16_t header;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
  BarrierValuePacket barrier_value;
};

int64_t workgroups(const hsa_kernel_dispatch_packet_t& packet) {
  const auto along = [](int64_t items, int64_t group) { return (items + group - 1) / group; };
  return along(packet.grid_size_x, packet.workgroup_size_x) * along(packet.grid_size_y, packet.workgroup_size_y) *
         along(packet.grid_size_z, packet.workgroup_size_z);
}

}  // namespace

struct vgpu::Queue : Lane {
  Queue(uint64_t agent, uint32_t size) : Lane(agent), packets(size, {HSA_PACKET_TYPE_INVALID}), rung_ns(size) {
    doorbell.doorbell_of = this;
  }

  static Queue& of(const hsa_queue_t* queue) { return *Signal::of(queue->doorbell_signal)->doorbell_of; }
  size_t slot(uint64_t index) const { return index & (packets.size() - 1); }

  std::optional<Work> peek() override {
    if (read_index >= rung_count) return {};
    Packet& packet = packets[slot(read_index)];
    Work work{"barrier", rung_ns[slot(read_index)] + model().doorbell_ns, model().barrier_ns, nullptr};
    switch (std::atomic_ref(packet.header).load() & 0xff) {
      case HSA_PACKET_TYPE_INVALID: return {};  // Another thread rang for a later packet.
      case HSA_PACKET_TYPE_KERNEL_DISPATCH:
        work.kind = "kernel";
        work.duration_ns = workgroups(packet.dispatch) * model().ns_per_group;
        work.kernel_object = packet.dispatch.kernel_object;
        if (is_paced(work.kernel_object)) work.pacer = *static_cast<Pacer**>(packet.dispatch.kernarg_address);
        break;
      case HSA_PACKET_TYPE_BARRIER_AND:
        for (const hsa_signal_t handle : packet.barrier.dep_signal)
          if (const Signal* awaited = Signal::of(handle)) {
            if (awaited->value != 0) return {};
            work.ready_ns = std::max(work.ready_ns, awaited->end_ns);
          }
        break;
      default:
        if (const auto& wait = packet.barrier_value; const Signal* awaited = Signal::of(wait.signal)) {
          if (!holds(awaited->value & wait.mask, wait.condition, wait.operand)) return {};
          work.ready_ns = std::max(work.ready_ns, awaited->end_ns);
        }
    }
    work.done = Signal::of(packet.dispatch.completion_signal);  // At the same place in every packet.
    return work;
  }

  void pop() override {
    packets[slot(read_index)].header = HSA_PACKET_TYPE_INVALID;
    read_index++;
  }

  amd_queue_t descriptor{};
  Signal doorbell;
  std::vector<Packet> packets;
  std::vector<int64_t> rung_ns;
  alignas(64) std::atomic<uint64_t> write_index{0}, rung_count{0};
  alignas(64) std::atomic<uint64_t> read_index{0};
};

void vgpu::ring_doorbell(Queue& queue, uint64_t last_index) {
  const int64_t now = now_ns();
  // Streams share queues, so threads can ring at once and out of order.
  for (uint64_t count = queue.rung_count; count <= last_index;) {
    for (uint64_t index = count; index <= last_index; index++) queue.rung_ns[queue.slot(index)] = now;
    if (queue.rung_count.compare_exchange_strong(count, last_index + 1)) break;
  }
  wake_engine();
}

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*)(hsa_status_t, hsa_queue_t*, void*), void*, uint32_t, uint32_t,
                              hsa_queue_t** out) {
  auto* queue = new Queue(agent.handle, size);
  add_lane(queue);
  *out = &queue->descriptor.hsa_queue;
  **out = {.type = type,
           .features = HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
           .base_address = queue->packets.data(),
           .doorbell_signal = {reinterpret_cast<uint64_t>(&queue->doorbell)},
           .size = size,
           .reserved1 = 0,
           .id = static_cast<uint64_t>(queue->number)};
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_queue_destroy(hsa_queue_t* queue) {
  remove_lane(&Queue::of(queue));
  delete &Queue::of(queue);
  return HSA_STATUS_SUCCESS;
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t* queue, uint64_t count) {
  return Queue::of(queue).write_index.fetch_add(count);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t* queue) { return Queue::of(queue).write_index; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t* queue) { return Queue::of(queue).read_index; }

uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t* handle) {
  const Queue& queue = Queue::of(handle);
  // HIP spins on this while the ring is full.
  if (const uint64_t read_index = queue.read_index; queue.write_index - read_index >= handle->size) usleep(50);
  return queue.read_index;
}

hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t*, hsa_amd_queue_priority_t) { return HSA_STATUS_SUCCESS; }
hsa_status_t hsa_amd_queue_cu_set_mask(const hsa_queue_t*, uint32_t, const uint32_t*) { return HSA_STATUS_SUCCESS; }
