// A code object for hipModuleLoad.
#include <hip/hip_runtime.h>

extern "C" __global__ void from_module() {}
extern "C" __global__ void from_module_too() {}
