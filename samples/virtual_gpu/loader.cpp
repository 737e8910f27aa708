// Loads code objects far enough for HIP to find their kernels and variables.
#include "loader.h"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "memory.h"
#include "model.h"
#include "paced.h"

using namespace vgpu;

namespace {

constexpr std::string_view DESCRIPTOR_SUFFIX = ".kd";

struct Symbol {
  char* address;
  uint32_t bytes;
  hsa_symbol_kind_t kind;
};

struct Executable {
  char* image = nullptr;
  std::map<std::string, Symbol> symbols;
};

std::mutex lock;
std::atomic<bool> has_paced_kernels;  // Spares all other programs a lookup for each kernel.
auto& kernel_names = *new std::map<uint64_t, std::string>;  // Never destroyed: the engine runs during exit.

Executable& executable_of(hsa_executable_t handle) { return *reinterpret_cast<Executable*>(handle.handle); }

template <class Entry>
std::span<const Entry> table(const char* file, size_t offset, size_t count) {
  return {reinterpret_cast<const Entry*>(file + offset), count};
}

void add_symbol(Executable& executable, const std::string& name, const Elf64_Sym& entry) {
  const bool is_kernel = name.ends_with(DESCRIPTOR_SUFFIX);
  char* address = executable.image + entry.st_value;
  executable.symbols[name] = {address, static_cast<uint32_t>(entry.st_size),
                              is_kernel ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE};
  if (!is_kernel) return;
  if (name.find(PACED_KERNEL_MARK) != name.npos) has_paced_kernels = true;
  std::lock_guard guard(lock);
  kernel_names[reinterpret_cast<uint64_t>(address)] = name.substr(0, name.size() - DESCRIPTOR_SUFFIX.size());
}

}  // namespace

std::string vgpu::kernel_name(uint64_t kernel_object) {
  std::lock_guard guard(lock);
  return kernel_names[kernel_object];
}

bool vgpu::is_paced(uint64_t kernel_object) {
  return has_paced_kernels && kernel_name(kernel_object).find(PACED_KERNEL_MARK) != std::string::npos;
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void* file, size_t, hsa_code_object_reader_t* out) {
  return answer(out, file);
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t) { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t, const char*,
                                       hsa_executable_t* out) {
  return answer(out, new Executable);
}

hsa_status_t hsa_executable_destroy(hsa_executable_t handle) {
  hsa_amd_memory_pool_free(executable_of(handle).image);
  delete &executable_of(handle);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t handle, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader, const char*,
                                                   hsa_loaded_code_object_t*) {
  Executable& executable = executable_of(handle);
  const char* file = reinterpret_cast<const char*>(reader.handle);
  const auto& header = table<Elf64_Ehdr>(file, 0, 1).front();
  const auto segments = table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  const auto sections = table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);

  size_t bytes = 0;
  for (const auto& segment : segments) bytes = std::max(bytes, segment.p_vaddr + segment.p_memsz);
  executable.image = allocate(agent.handle, bytes);
  if (!executable.image) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  for (const auto& segment : segments)
    if (segment.p_type == PT_LOAD)
      memcpy(executable.image + segment.p_vaddr, file + segment.p_offset, segment.p_filesz);

  for (const auto& section : sections)
    if (section.sh_type == SHT_DYNSYM)
      for (const auto& entry : table<Elf64_Sym>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Sym)))
        add_symbol(executable, file + sections[section.sh_link].sh_offset + entry.st_name, entry);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_freeze(hsa_executable_t, const char*) { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t handle, const char* name, const hsa_agent_t*,
                                               hsa_executable_symbol_t* out) {
  auto& symbols = executable_of(handle).symbols;
  const auto found = symbols.find(name);
  return found == symbols.end() ? HSA_STATUS_ERROR_INVALID_SYMBOL_NAME : answer(out, &found->second);
}

// HIP walks the symbols only to find variables that it has not been told of by name.
hsa_status_t hsa_executable_iterate_symbols(hsa_executable_t,
                                            hsa_status_t (*)(hsa_executable_t, hsa_executable_symbol_t, void*),
                                            void*) {
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle, hsa_executable_symbol_info_t attribute,
                                            void* out) {
  const auto& symbol = *reinterpret_cast<Symbol*>(handle.handle);
  switch (attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE: return answer(out, symbol.kind);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS: return answer(out, symbol.address);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE: return answer(out, symbol.bytes);
    default: return answer(out, false);
  }
}
