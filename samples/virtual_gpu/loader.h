#pragma once

#include <cstdint>
#include <string>

namespace vgpu {

// The mangled name of the kernel that a dispatch packet points to.
std::string kernel_name(uint64_t kernel_object);
// See paced.h.
bool is_paced(uint64_t kernel_object);

}  // namespace vgpu
