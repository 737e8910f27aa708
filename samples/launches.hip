// Every way to launch a kernel. Each step launches 3 x 2 x 2 blocks of 32 x 2 x 1 threads, with 128 bytes
// of shared memory, and then waits. The entry points that only newer runtimes have are looked up by name.
#include <dlfcn.h>
#include <hip/hip_ext.h>

#include <vector>

#include "sample.h"

extern "C" __global__ void from_program() {}

extern "C" hipError_t hipLaunchKernel_spt(const void*, dim3, dim3, void**, size_t, hipStream_t);
extern "C" hipError_t hipLaunchCooperativeKernel_spt(const void*, dim3, dim3, void**, uint32_t, hipStream_t);

static const dim3 GRID(3, 2, 2), BLOCK(32, 2, 1);
constexpr unsigned SHARED = 128;

struct ModuleLaunch {  // hipFunctionLaunchParams
  hipFunction_t function;
  dim3 grid, block;
  unsigned shared_bytes;
  hipStream_t stream;
  void** arguments;
};

template <class Bytes>
struct LaunchConfig {  // hipLaunchConfig_t and HIP_LAUNCH_CONFIG
  dim3 grid, block;
  Bytes shared_bytes;
  hipStream_t stream;
  void* attributes = nullptr;
  unsigned attribute_count = 0;
};

template <class... Arguments>
static hipError_t call(const char* name, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, name);
  return function ? reinterpret_cast<hipError_t (*)(Arguments...)>(function)(arguments...) : hipErrorNotSupported;
}

int main(int argc, char** argv) {
  const void* kernel = reinterpret_cast<const void*>(from_program);
  const hipFunction_t function = function_of(load_module(), "from_module");
  const hipStream_t stream = new_stream();
  const hipEvent_t start = new_event(), stop = new_event();
  void* no_arguments[] = {nullptr};
  void** arguments = no_arguments;

  int devices;
  CHECK(hipGetDeviceCount(&devices));
  std::vector<hipLaunchParams> on_each_device;
  for (int device = devices; device--;) {
    CHECK(hipSetDevice(device));
    on_each_device.push_back({const_cast<void*>(kernel), GRID, BLOCK, arguments, SHARED, new_stream()});
  }

  // These take the size of the grid in threads, and the last block along x is not full.
  const auto by_threads = [&](auto launch, auto... rest) {
    return launch(function, 90u, 4u, 2u, 32u, 2u, 1u, size_t{SHARED}, stream, arguments, nullptr, rest...);
  };
  const auto by_blocks = [&](auto launch, auto... rest) {
    return launch(function, 3u, 2u, 2u, 32u, 2u, 1u, SHARED, stream, arguments, rest...);
  };
  const auto named = [](const char* name) { return [=](auto... all) { return call(name, all...); }; };

  const std::map<std::string, std::function<hipError_t()>> paths = {
    {"chevrons", [&] { from_program<<<GRID, BLOCK, SHARED, stream>>>(); return hipGetLastError(); }},
    {"null_stream", [&] { return hipLaunchKernel(kernel, GRID, BLOCK, arguments, SHARED, nullptr); }},
    {"thread_stream", [&] { return hipLaunchKernel(kernel, GRID, BLOCK, arguments, SHARED, hipStreamPerThread); }},
    {"spt", [&] { return hipLaunchKernel_spt(kernel, GRID, BLOCK, arguments, SHARED, nullptr); }},
    {"cooperative", [&] { return hipLaunchCooperativeKernel(kernel, GRID, BLOCK, arguments, SHARED, stream); }},
    {"cooperative_spt", [&] {
      return hipLaunchCooperativeKernel_spt(kernel, GRID, BLOCK, arguments, SHARED, nullptr);
    }},
    {"ext", [&] { return hipExtLaunchKernel(kernel, GRID, BLOCK, arguments, SHARED, stream, nullptr, nullptr, 0); }},
    {"ext_stop", [&] { return hipExtLaunchKernel(kernel, GRID, BLOCK, arguments, SHARED, stream, nullptr, stop, 0); }},
    {"ext_both", [&] { return hipExtLaunchKernel(kernel, GRID, BLOCK, arguments, SHARED, stream, start, stop, 0); }},
    {"by_pointer", [&] {
      CHECK(hipConfigureCall(GRID, BLOCK, SHARED, stream));
      return hipLaunchByPtr(kernel);
    }},
    {"multi_device", [&] { return hipExtLaunchMultiKernelMultiDevice(on_each_device.data(), devices, 0); }},
    {"cooperative_multi_device", [&] {
      return hipLaunchCooperativeKernelMultiDevice(on_each_device.data(), devices, 0);
    }},
    {"config", [&] {
      const LaunchConfig<size_t> config{GRID, BLOCK, SHARED, stream};
      return call("hipLaunchKernelExC", &config, kernel, arguments);
    }},
    {"module", [&] { return by_blocks(hipModuleLaunchKernel, nullptr); }},
    {"module_cooperative", [&] { return by_blocks(named("hipModuleLaunchCooperativeKernel")); }},
    {"module_ext", [&] { return by_threads(hipExtModuleLaunchKernel, nullptr, nullptr, 0u); }},
    {"module_ext_both", [&] { return by_threads(hipExtModuleLaunchKernel, start, stop, 0u); }},
    {"module_ext_c", [&] { return by_threads(named("hipExtModuleLaunchKernel"), nullptr, nullptr, size_t{0}); }},
    {"module_hcc", [&] { return by_threads(hipHccModuleLaunchKernel, nullptr, nullptr); }},
    {"module_hcc_c", [&] { return by_threads(named("hipHccModuleLaunchKernel"), nullptr, nullptr); }},
    {"module_multi_device", [&] {
      ModuleLaunch launch{function, GRID, BLOCK, SHARED, stream, arguments};
      return call("hipModuleLaunchCooperativeKernelMultiDevice", &launch, 1u, 0u);
    }},
    {"module_config", [&] {
      const LaunchConfig<unsigned> config{GRID, BLOCK, SHARED, stream};
      return call("hipDrvLaunchKernelEx", &config, function, arguments, nullptr);
    }},
  };
  Steps steps;
  for (const auto& [name, path] : paths)
    steps[name] = [launch = path, devices](long count) {
      while (count--) CHECK(launch());
      for (int device = devices; device--;) {
        CHECK(hipSetDevice(device));
        CHECK(hipDeviceSynchronize());
      }
    };
  return run_steps(argc, argv, steps);
}
