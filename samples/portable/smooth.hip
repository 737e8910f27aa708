// Smooths two signals, each on a stream of its own. One source for both platforms:
//   hipcc smooth.hip
//   nvcc -x cu --extended-lambda smooth.hip
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "gpu.h"

constexpr int SAMPLES = 1 << 16, BLOCK = 256, PASSES = 20;

static void check(hipError_t error) {
  if (!error) return;
  fprintf(stderr, "%s\n", hipGetErrorName(error));
  exit(1);
}

template <class T, int RADIUS>
__global__ void blur(const T* in, T* out) {
  __shared__ T tile[BLOCK + 2 * RADIUS];
  const int first = blockIdx.x * BLOCK - RADIUS;
  for (int i = threadIdx.x; i < BLOCK + 2 * RADIUS; i += BLOCK) tile[i] = in[(first + i + SAMPLES) % SAMPLES];
  __syncthreads();
  T sum = 0;
  for (int i = 0; i <= 2 * RADIUS; i++) sum += tile[threadIdx.x + i];
  out[blockIdx.x * BLOCK + threadIdx.x] = sum / (2 * RADIUS + 1);
}

template <class Body>
__global__ void for_each(Body body) {
  body(blockIdx.x * BLOCK + threadIdx.x);
}

void sharpen(float* data, hipStream_t stream) {
  for_each<<<SAMPLES / BLOCK, BLOCK, 0, stream>>>([=] __device__(int i) { data[i] *= 2; });
  for_each<<<SAMPLES / BLOCK, BLOCK, 0, stream>>>([=] __device__(int i) { data[i] += 1; });
}

template <class T, int RADIUS>
struct Signal {
  T *host, *front, *back;
  hipStream_t stream;

  Signal() {
    check(hipStreamCreate(&stream));
    check(hipHostMalloc(reinterpret_cast<void**>(&host), SAMPLES * sizeof(T)));
    check(hipMalloc(&front, SAMPLES * sizeof(T)));
    check(hipMalloc(&back, SAMPLES * sizeof(T)));
    for (int i = 0; i < SAMPLES; i++) host[i] = i % 7;
    check(hipMemcpyAsync(front, host, SAMPLES * sizeof(T), hipMemcpyHostToDevice, stream));
    check(hipMemsetAsync(back, 0, SAMPLES * sizeof(T), stream));
  }

  void smooth() {
    blur<T, RADIUS><<<SAMPLES / BLOCK, BLOCK, 0, stream>>>(front, back);
    std::swap(front, back);
  }

  double finish() {
    check(hipStreamSynchronize(stream));
    std::vector<T> result(SAMPLES);
    check(hipMemcpy(result.data(), front, SAMPLES * sizeof(T), hipMemcpyDeviceToHost));
    for (T* buffer : {front, back}) check(hipFree(buffer));
    check(hipHostFree(host));
    check(hipStreamDestroy(stream));
    return result[SAMPLES / 2];
  }
};

int main() {
  Signal<float, 2> fine;
  Signal<double, 8> coarse;
  for (int pass = 0; pass < PASSES; pass++) {
    fine.smooth();
    coarse.smooth();
  }
  sharpen(fine.front, fine.stream);
  check(hipGetLastError());
  check(hipDeviceSynchronize());
  const double first = fine.finish(), second = coarse.finish();
  printf("%.4f %.4f\n", first, second);
}
