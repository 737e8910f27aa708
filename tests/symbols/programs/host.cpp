// Defines the runtime's entry points itself, as programs built with no HIP library do.
#include <map>
#include <stdexcept>
#include <string>

#define KEPT __attribute__((noinline, used))

extern "C" int hipFree(void*) __attribute__((weak));
extern "C" KEPT int hipDeviceSynchronize() { return hipFree(nullptr); }
KEPT int hipLaunchKernel(const void* kernel, int) { return hipFree((void*)kernel) + 1; }
KEPT static int hipMemset(void* data) { return hipFree(data) + 2; }
KEPT int hipMemcpyAsync(void* data) { return hipFree(data) + 3; }
namespace other {
KEPT int hipMalloc(void* data) { return hipFree(data) + 4; }
}  // namespace other
int hipSetDevice = 1;

__attribute__((always_inline)) inline int drain() {
    return hipDeviceSynchronize() + 1;  // drain-wait
}

int main(int count, char** words) {
    std::map<std::string, int> seen;
    try {
        seen.at(words[0]) = drain();
    } catch (const std::out_of_range&) {
        count += hipDeviceSynchronize();  // main-wait
    }
    return count;
}
