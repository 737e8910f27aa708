// Builds with hipcc and with nvcc. Tests find a call's line by the word in its comment.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#else
#define hipMalloc cudaMalloc
#define hipDeviceSynchronize cudaDeviceSynchronize
#define hipLaunchKernelGGL(kernel, grid, block, shared, stream, ...) kernel<<<grid, block, shared, stream>>>(__VA_ARGS__)
#endif

__device__ int counter;
__constant__ float table[16];
__managed__ double samples[4];

template <class T> __global__ void scale(T* data) { data[threadIdx.x] *= table[counter] + samples[1]; }
template <class F> __global__ void each(F body) { body(threadIdx.x); }

__global__ void tiled(float* data) {
    __shared__ float tile[256];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[255 - threadIdx.x];
}

extern "C" __global__ void scratchy(int* data) {
    volatile int own[100];
    own[data[0]] = 1;
    data[1] = own[data[2]];
}

static __global__ void private_kernel(int*) {}

namespace {
struct Clear {
    __device__ void operator()(int) const {}
};
__global__ void hidden(int*) {}
}  // namespace

namespace physics {
__global__ void advance() {}

struct Solver {
    void step() {
        advance<<<1, 1>>>();     // step-launch
        hipDeviceSynchronize();  // step-wait
    }
};
}  // namespace physics

template <class T> static void fill(T* data) {
    each<<<1, 1>>>([=] __device__(int i) { data[i] = 0; });  // fill-launch
}

int main() {
    float* data;
    hipMalloc(&data, 1024);                                     // main-malloc
    scale<<<1, 1>>>(data);                                      // main-launch
    scale<<<1, 1>>>((double*)data);                             // main-launch
    hipLaunchKernelGGL(tiled, dim3(1), dim3(256), 0, 0, data);  // main-launch
    scratchy<<<1, 1>>>(nullptr);                                // main-launch
    private_kernel<<<1, 1>>>(nullptr);                          // main-launch
    hidden<<<1, 1>>>(nullptr);                                  // main-launch
    each<<<1, 1>>>(Clear{});                                    // main-launch
    each<<<1, 1>>>([=] __device__(int i) { data[i] = 1; });     // main-launch
    each<<<1, 1>>>([=] __device__(int i) { data[i] = 2; });     // main-launch
    each<<<1, 1>>>([=] __device__(long i) { data[i] = 3; });    // main-launch
    fill(data);
    physics::Solver().step();
    return 0;
}
