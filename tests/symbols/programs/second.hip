// A second translation unit, and so a second bundle.
#if !__HIP_DEVICE_COMPILE__
#include <hip/hip_runtime.h>
#endif
extern "C" __attribute__((global)) void second(int* data) {
    __attribute__((shared)) volatile int cells[CELLS];
    cells[*data] = 1;
}
