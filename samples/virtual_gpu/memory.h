#pragma once

#include <cstddef>
#include <cstdint>

namespace vgpu {

// Zeroed pages that belong to an agent, or null. hsa_amd_memory_pool_free frees them.
char* allocate(uint64_t agent, size_t bytes);

}  // namespace vgpu
