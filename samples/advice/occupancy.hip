// Prints what the runtime says fits on a compute unit, for kernels of several sizes at several launch shapes:
// kernel, threads, dynamic shared bytes, blocks.
#include "../sample.h"

#define KERNEL(name, last_register, static_bytes)                     \
  extern "C" __global__ __launch_bounds__(256) void name(char* out) { \
    __shared__ volatile char tile[static_bytes];                      \
    asm volatile("" ::: last_register);                               \
    *out = tile[threadIdx.x % static_bytes];                          \
  }

KERNEL(light, "v3", 4)
KERNEL(vgprs_65, "v64", 4)
KERNEL(vgprs_100, "v99", 4)
KERNEL(vgprs_200, "v199", 4)
KERNEL(agprs_100, "a99", 4)
KERNEL(sgprs_100, "s99", 4)
KERNEL(lds_20000, "v3", 20000)

int main() {
  const std::map<std::string, void (*)(char*)> kernels = {
      {"light", light},         {"vgprs_65", vgprs_65},   {"vgprs_100", vgprs_100}, {"vgprs_200", vgprs_200},
      {"agprs_100", agprs_100}, {"sgprs_100", sgprs_100}, {"lds_20000", lds_20000}};
  for (const auto& [name, kernel] : kernels)
    for (const int threads : {32, 64, 100, 192, 256})
      for (const int shared_bytes : {0, 3000, 40000}) {
        int blocks;
        CHECK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes));
        printf("%s %d %d %d\n", name.c_str(), threads, shared_bytes, blocks);
      }
}
