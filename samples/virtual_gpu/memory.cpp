// Memory pools. GPU memory is ordinary memory that the host can reach.
#include "memory.h"

#include <sys/mman.h>

#include <map>
#include <mutex>

#include "model.h"

using namespace vgpu;

namespace {

// A pool's handle is its agent's, followed by one of these.
enum PoolKind : uint64_t { FINE, KERNEL_ARGUMENTS, COARSE, LDS, POOL_KINDS };

struct Block {
  size_t bytes;
  uint64_t agent;
};

std::mutex lock;
auto& blocks = *new std::map<char*, Block>;  // Never destroyed: HIP frees memory from its own destructors.

}  // namespace

char* vgpu::allocate(uint64_t agent, size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  std::lock_guard guard(lock);
  return blocks.emplace(static_cast<char*>(pages), Block{bytes, agent}).first->first;
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent,
                                                hsa_status_t (*visit)(hsa_amd_memory_pool_t, void*), void* data) {
  const auto [first, last] = agent.handle == CPU_AGENT ? std::pair{FINE, COARSE} : std::pair{COARSE, LDS};
  for (uint64_t kind = first; kind <= last; kind++) visit({agent.handle * POOL_KINDS + kind}, data);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute,
                                          void* out) {
  constexpr uint32_t flags[POOL_KINDS] = {
      HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
      HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT,
      HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
  };
  const uint64_t kind = pool.handle % POOL_KINDS;
  switch (attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
      return answer(out, kind == LDS ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: return answer(out, flags[kind]);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE: return answer<size_t>(out, kind == LDS ? 64 << 10 : GPU_MEMORY_BYTES);
    default: return answer<size_t>(out, 4096);  // granules and alignments
  }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t, hsa_amd_memory_pool_t,
                                                hsa_amd_agent_memory_pool_info_t attribute, void* out) {
  if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS)
    return answer(out, HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT);
  if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS) return answer(out, 1);
  hsa_amd_memory_pool_link_info_t link{};
  link.link_type = HSA_AMD_LINK_INFO_TYPE_PCIE;
  link.numa_distance = 20;
  return answer(out, link);
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t, void** out) {
  *out = allocate(pool.handle / POOL_KINDS, bytes);
  return *out ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

hsa_status_t hsa_amd_memory_pool_free(void* address) {
  std::lock_guard guard(lock);
  const auto block = blocks.extract(static_cast<char*>(address));
  if (!block) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  munmap(address, block.mapped().bytes);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_pointer_info(const void* pointer, hsa_amd_pointer_info_t* info, void* (*)(size_t), uint32_t*,
                                  hsa_agent_t**) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
  std::lock_guard guard(lock);
  const auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return HSA_STATUS_SUCCESS;
  const auto& [base, block] = *std::prev(after);
  if (address < base + block.bytes) {
    info->type = HSA_EXT_POINTER_TYPE_HSA;
    info->agentBaseAddress = info->hostBaseAddress = base;
    info->sizeInBytes = block.bytes;
    info->agentOwner = {block.agent};
  }
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_memory_copy(void* to, const void* from, size_t bytes) {
  memmove(to, from, bytes);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_lock_to_pool(void* address, size_t, hsa_agent_t*, int, hsa_amd_memory_pool_t, uint32_t,
                                         void** out) {
  return answer(out, address);
}

hsa_status_t hsa_amd_memory_unlock(void*) { return HSA_STATUS_SUCCESS; }
hsa_status_t hsa_memory_register(void*, size_t) { return HSA_STATUS_SUCCESS; }
hsa_status_t hsa_memory_deregister(void*, size_t) { return HSA_STATUS_SUCCESS; }
hsa_status_t hsa_amd_agents_allow_access(uint32_t, const hsa_agent_t*, const uint32_t*, const void*) {
  return HSA_STATUS_SUCCESS;
}
