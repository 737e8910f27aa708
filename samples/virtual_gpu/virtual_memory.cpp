// Memory that a program maps itself. A mapping gets pages of its own, so two mappings of one handle share nothing.
#include <sys/mman.h>

#include <atomic>

#include "model.h"

using namespace vgpu;

static hsa_status_t map_pages(void** address, size_t bytes, int protection, int flags) {
  *address = mmap(*address, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
  return *address == MAP_FAILED ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : HSA_STATUS_SUCCESS;
}

// All of these are newer than Debian's headers.
extern "C" {

hsa_status_t hsa_amd_vmem_address_reserve(void** address, size_t bytes, uint64_t wanted, uint64_t) {
  *address = reinterpret_cast<void*>(wanted);
  return map_pages(address, bytes, PROT_NONE, 0);
}

hsa_status_t hsa_amd_vmem_address_reserve_align(void** address, size_t bytes, uint64_t wanted, uint64_t, uint64_t) {
  return hsa_amd_vmem_address_reserve(address, bytes, wanted, 0);
}

hsa_status_t hsa_amd_vmem_address_free(void* address, size_t bytes) {
  munmap(address, bytes);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_handle_create(uint64_t, size_t, int, uint64_t, uint64_t* handle) {
  static std::atomic<uint64_t> last_handle;
  return answer(handle, ++last_handle);
}

hsa_status_t hsa_amd_vmem_handle_release(uint64_t) { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_amd_vmem_map(void* address, size_t bytes, size_t, uint64_t, uint64_t) {
  return map_pages(&address, bytes, PROT_READ | PROT_WRITE, MAP_FIXED);
}

hsa_status_t hsa_amd_vmem_unmap(void* address, size_t bytes) { return map_pages(&address, bytes, PROT_NONE, MAP_FIXED); }

hsa_status_t hsa_amd_vmem_set_access(void*, size_t, const void*, size_t) { return HSA_STATUS_SUCCESS; }
}
