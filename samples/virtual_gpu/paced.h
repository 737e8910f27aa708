// A kernel that waits for other processes cannot have its duration from its grid. So one whose name has this mark
// takes a Pacer as its first argument, and the virtual GPU asks that when the kernel ends.
#pragma once

#include <cstdint>

namespace vgpu {

constexpr char PACED_KERNEL_MARK[] = "ncclDevKernel";
constexpr int64_t END_NOT_KNOWN = -1;

struct Pacer {
  // Times are on CLOCK_BOOTTIME. It is asked again and again, until it gives a time that is not after now_ns.
  int64_t (*end_ns)(Pacer*, int64_t start_ns, int64_t now_ns);
};

}  // namespace vgpu
