// Kernels whose names are hard to find or to show. It is also built stripped, and without PIE.
#include <utility>

#include "sample.h"

__global__ void overloaded(int*) {}
__global__ void overloaded(float*) {}
__global__ void halves(_Float16*) {}
static __global__ void file_local() {}
extern "C" __global__ void unmangled() {}

namespace {
__global__ void anonymous() {}
}

namespace outer::inner {
template <class T, int N>
__global__ void templated(T*) {}
}

template <class Function>
__global__ void apply(Function function) {
  function();
}

template <class Sequence>
__global__ void long_name() {}

int main(int argc, char** argv) {
  return run_steps(argc, argv, {{"all", [](long) {
    overloaded<<<1, 1>>>(static_cast<int*>(nullptr));
    overloaded<<<2, 1>>>(static_cast<float*>(nullptr));
    halves<<<3, 1>>>(nullptr);
    file_local<<<4, 1>>>();
    unmangled<<<5, 1>>>();
    anonymous<<<6, 1>>>();
    outer::inner::templated<float, 4><<<7, 1>>>(nullptr);
    outer::inner::templated<double, 8><<<8, 1>>>(nullptr);
    apply<<<9, 1>>>([] __device__() {});
    apply<<<10, 1>>>([] __device__() {});
    long_name<std::make_integer_sequence<int, 750>><<<11, 1>>>();
    CHECK(hipGetLastError());
    CHECK(hipDeviceSynchronize());
  }}});
}
