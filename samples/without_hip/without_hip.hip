// HIP's language without its runtime: the program itself defines what the compiler's launch code calls.
// With INLINED, the optimiser is free to leave none of those functions standing.
#include <stdio.h>

#ifdef INLINED
#define ENTRY extern "C" inline __attribute__((always_inline))
#else
#define ENTRY extern "C" __attribute__((noinline))
#endif

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

static struct {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
} pending;
static void* fat_binary;
static const void* kernels[8];
static const char* names[8];
static int kernel_count;

extern "C" void** __hipRegisterFatBinary(void* wrapper) {
  fat_binary = wrapper;
  return &fat_binary;
}

extern "C" void __hipUnregisterFatBinary(void**) { kernel_count = 0; }

extern "C" int __hipRegisterFunction(void**, const void* kernel, char*, const char* name, int, void*, void*, void*,
                                     void*, void*) {
  kernels[kernel_count] = kernel;
  names[kernel_count++] = name;
  return 0;
}

ENTRY int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0, void* stream = nullptr) {
  pending = {grid, block, shared_bytes, stream};
  return 0;
}

extern "C" int __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pending.grid, *block = pending.block, *shared_bytes = pending.shared_bytes, *stream = pending.stream;
  return 0;
}

ENTRY int hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t, void*) {
  for (int i = 0; i < kernel_count; i++)
    if (kernels[i] == kernel) printf("%s: %u blocks of %u threads\n", names[i], grid.x, block.x);
  return 0;
}

__attribute__((global)) void scale(float*) {}
__attribute__((global)) void shift(float*) {}

int main() {
  for (int i = 0; i < 3; i++) scale<<<8, 64>>>(nullptr);
  shift<<<2, 128>>>(nullptr);
}
