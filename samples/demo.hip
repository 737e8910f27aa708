// A small training loop: batches are uploaded on one stream while another runs a network on the
// previous batch, and the optimiser's many small kernels are replayed as one graph.
#include <dlfcn.h>

#include <vector>

#include "sample.h"

constexpr int STEPS = 40, LAYERS = 4, WIDTH = 256, BATCH = 128, BLOCK = 256, TILE = 16;
constexpr int ACTIVATIONS = BATCH * WIDTH, WEIGHTS = WIDTH * WIDTH, PIXELS = 64 * ACTIVATIONS;

// A ROCTx range, where the library is installed.
class Range {
 public:
  explicit Range(const char* name) {
    static const auto push = find<int(const char*)>("roctxRangePushA");
    if (push) push(name);
  }
  ~Range() {
    static const auto pop = find<int()>("roctxRangePop");
    if (pop) pop();
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    void* library = dlopen("libroctx64.so.4", RTLD_LAZY);
    return library ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }
};

namespace net {

template <class T, int Tile, bool Transposed>
__global__ void matmul(const T* left, const T* right, T* product) {
  __shared__ T left_tile[Tile][Tile], right_tile[Tile][Tile];
  const int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * Tile + x, row = blockIdx.y * Tile + y;
  T sum = 0;
  for (int k = 0; k < WIDTH; k += Tile) {
    left_tile[y][x] = left[row * WIDTH + k + x];
    right_tile[y][x] = right[Transposed ? column * WIDTH + k + y : (k + y) * WIDTH + column];
    __syncthreads();
    for (int i = 0; i < Tile; i++) sum += left_tile[y][i] * right_tile[i][x];
    __syncthreads();
  }
  product[row * WIDTH + column] = sum;
}

template <class Function>
__global__ void for_each(int count, Function function) {
  for (int i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK) function(i);
}

__global__ void downsample(const float* pixels, float* features) {
  const int i = blockIdx.x * BLOCK + threadIdx.x;
  features[i] = pixels[i * (PIXELS / ACTIVATIONS)];
}

__global__ void mean_square(const float* values, float* result) {
  float sum = 0;
  for (int i = blockIdx.x * BLOCK + threadIdx.x; i < ACTIVATIONS; i += gridDim.x * BLOCK)
    sum += values[i] * values[i];
  atomicAdd(result, sum / ACTIVATIONS);
}

}  // namespace net

static float* device_floats(size_t count) {
  float* values;
  CHECK(hipMalloc(&values, count * sizeof(float)));
  return values;
}

struct Layer {
  float *weights = device_floats(WEIGHTS), *momentum = device_floats(WEIGHTS), *output = device_floats(ACTIVATIONS);
};

static void forward(const Layer& layer, const float* input, hipStream_t stream) {
  net::matmul<float, TILE, false>
      <<<dim3(WIDTH / TILE, BATCH / TILE), dim3(TILE, TILE), 0, stream>>>(input, layer.weights, layer.output);
  net::for_each<<<16, BLOCK, 0, stream>>>(ACTIVATIONS, [=] __device__(int i) {
    layer.output[i] = fmaxf(layer.output[i], 0);
  });
}

static void backward(const Layer& layer, float* gradient, hipStream_t stream) {
  net::matmul<float, TILE, true>
      <<<dim3(WIDTH / TILE, BATCH / TILE), dim3(TILE, TILE), 0, stream>>>(layer.output, layer.weights, gradient);
}

static void update(const Layer& layer, const float* gradient, hipStream_t stream) {
  net::for_each<<<12, BLOCK, 0, stream>>>(WEIGHTS, [=] __device__(int i) {
    layer.momentum[i] = 0.9f * layer.momentum[i] + gradient[i % ACTIVATIONS];
  });
  net::for_each<<<8, BLOCK, 0, stream>>>(WEIGHTS, [=] __device__(int i) {
    layer.weights[i] -= 0.01f * layer.momentum[i];
  });
}

int main() {
  hipDeviceProp_t device;
  CHECK(hipGetDeviceProperties(&device, 0));
  const hipStream_t upload = new_stream(), compute = new_stream(), metrics = new_stream();
  const hipEvent_t uploaded = new_event(), predicted = new_event();
  const std::vector<Layer> layers(LAYERS);
  float *const batches[] = {device_floats(PIXELS), device_floats(PIXELS)};
  float *features = device_floats(ACTIVATIONS), *gradient = device_floats(ACTIVATIONS), *loss = device_floats(1);
  float* staging;
  CHECK(hipHostMalloc(&staging, PIXELS * sizeof(float)));
  std::fill_n(staging, PIXELS, 0.5f);

  std::vector<float> checkpoint(WEIGHTS, 0.01f);
  for (const Layer& layer : layers) {
    CHECK(hipMemcpy(layer.weights, checkpoint.data(), WEIGHTS * sizeof(float), hipMemcpyHostToDevice));
    CHECK(hipMemsetAsync(layer.momentum, 0, WEIGHTS * sizeof(float), compute));
  }
  const hipGraphExec_t optimiser = instantiate(capture(compute, [&] {
    for (const Layer& layer : layers) update(layer, gradient, compute);
  }));

  const auto prefetch = [&](int step) {
    CHECK(hipMemcpyAsync(batches[step % 2], staging, PIXELS * sizeof(float), hipMemcpyHostToDevice, upload));
    CHECK(hipEventRecord(uploaded, upload));
  };
  prefetch(0);
  for (int step = 0; step < STEPS; step++) {
    const Range whole_step("step");
    CHECK(hipStreamWaitEvent(compute, uploaded, 0));
    prefetch(step + 1);
    {
      const Range range("forward");
      net::downsample<<<ACTIVATIONS / BLOCK, BLOCK, 0, compute>>>(batches[step % 2], features);
      for (int i = 0; i < LAYERS; i++) forward(layers[i], i ? layers[i - 1].output : features, compute);
      CHECK(hipEventRecord(predicted, compute));
    }
    CHECK(hipStreamWaitEvent(metrics, predicted, 0));
    net::mean_square<<<64, BLOCK, 0, metrics>>>(layers.back().output, loss);
    {
      const Range range("backward");
      for (int i = LAYERS; i--;) backward(layers[i], gradient, compute);
    }
    {
      const Range range("optimise");
      CHECK(hipGraphLaunch(optimiser, compute));
    }
    CHECK(hipStreamSynchronize(compute));
    if (step % 10 == 9) {
      const Range range("checkpoint");
      for (const Layer& layer : layers)
        CHECK(hipMemcpy(checkpoint.data(), layer.weights, WEIGHTS * sizeof(float), hipMemcpyDeviceToHost));
    }
  }
  CHECK(hipDeviceSynchronize());
  CHECK(hipGetLastError());
  CHECK(hipHostFree(staging));
  printf("Trained %d steps on %s\n", STEPS, device.name);
}
