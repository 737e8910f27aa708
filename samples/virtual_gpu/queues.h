#pragma once

#include <cstdint>

namespace vgpu {

struct Queue;

// Submits the packets up to and including last_index.
void ring_doorbell(Queue& queue, uint64_t last_index);

}  // namespace vgpu
