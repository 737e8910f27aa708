// What the machine has: one CPU and some gfx90a GPUs.
#include <hsa/hsa_ven_amd_loader.h>

#include <array>
#include <cstdio>

#include "engine.h"

using namespace vgpu;

namespace {

constexpr char ISA_NAME[] = "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-";

// Attributes that are newer than Debian's headers.
constexpr int FREE_MEMORY = 0xA015, TIMESTAMP_FREQUENCY = 0xA016, COPY_ENGINES = 0xA10A, NEAREST_CPU = 0xA113;
constexpr int HAS_VIRTUAL_MEMORY = 0x205;

hsa_status_t host_address_of(const void* device_address, const void** host_address) {
  return answer(host_address, device_address);
}

}  // namespace

hsa_status_t hsa_init() {
  start_engine();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down() { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_status_string(hsa_status_t, const char** text) {
  *text = "the virtual GPU does not model this";
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void* out) {
  switch (static_cast<int>(attribute)) {
    case HAS_VIRTUAL_MEMORY: return answer(out, true);
    case HSA_SYSTEM_INFO_TIMESTAMP: return answer(out, model().stamp(now_ns()));
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: return answer(out, uint64_t{1'000'000'000});
    default: return answer(out, false);
  }
}

hsa_status_t hsa_system_extension_supported(uint16_t, uint16_t, uint16_t, bool* out) {
  return answer(out, false);
}

hsa_status_t hsa_agent_extension_supported(uint16_t, hsa_agent_t, uint16_t, uint16_t, bool* out) {
  return answer(out, false);
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t, uint16_t, size_t, void* table) {
  return answer(table, hsa_ven_amd_loader_1_00_pfn_t{host_address_of, nullptr, nullptr});
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
  for (uint64_t agent = CPU_AGENT; agent < FIRST_GPU_AGENT + model().devices; agent++) visit({agent}, data);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void*), void* data) {
  return visit({1}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t attribute, void* out) {
  return attribute == HSA_ISA_INFO_NAME ? answer(out, ISA_NAME) : answer(out, uint32_t{sizeof ISA_NAME});
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* out) {
  switch (static_cast<int>(attribute)) {
    case HSA_AGENT_INFO_NAME: return answer(out, "gfx90a");
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return answer(out, "Virtual gfx90a (modelled times)");
    case HSA_AMD_AGENT_INFO_UUID:
      snprintf(static_cast<char*>(out), sizeof "GPU-0123456789abcdef", "GPU-%016lx", agent.handle);
      return HSA_STATUS_SUCCESS;
    case HSA_AGENT_INFO_DEVICE:
      return answer(out, agent.handle == CPU_AGENT ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AMD_AGENT_INFO_BDFID: return answer<uint32_t>(out, agent.handle << 8);
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID: return answer<uint32_t>(out, agent.handle - CPU_AGENT);
    case NEAREST_CPU: return answer(out, CPU_AGENT);

    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT: return answer(out, 104);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU: return answer(out, 4);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU: return answer(out, 32);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE: return answer(out, 64);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE: return answer(out, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM: return answer(out, std::array<uint16_t, 3>{1024, 1024, 1024});
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY: return answer(out, 1700);
    case TIMESTAMP_FREQUENCY: return answer(out, 100'000'000);

    case HSA_AGENT_INFO_CACHE_SIZE: return answer(out, std::array{16 << 10, 8 << 20, 0, 0});
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE: return answer(out, 64);
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY: return answer(out, 1600);
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH: return answer(out, 4096);
    case FREE_MEMORY: return answer(out, GPU_MEMORY_BYTES);
    case COPY_ENGINES: return answer(out, 2);

    case HSA_AGENT_INFO_QUEUE_MIN_SIZE: return answer(out, 64);
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE: return answer(out, 1 << 17);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES: return answer(out, true);
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS: return answer(out, false);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH: return answer(out, hsa_amd_hdp_flush_t{});
    case HSA_AGENT_INFO_EXTENSIONS: return answer(out, std::array<uint8_t, 128>{});
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR: return answer(out, uint16_t{1});
    default: return answer(out, 0);
  }
}
