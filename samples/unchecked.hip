// Launches without looking at any error, as many programs do. On a machine with no GPU it ends as if all were well.
#include <hip/hip_runtime.h>

extern "C" __global__ void hopeful() {}

int main() {
  for (int i = 0; i < 3; i++) hopeful<<<1, 64>>>();
  (void)hipDeviceSynchronize();
}
