// ROCTx ranges and marks. ROCTX_LIBRARY names the library, which is loaded before HIP starts.
#include <dlfcn.h>

#include <thread>

#include "sample.h"

extern "C" __global__ void inside() {}
extern "C" __global__ void outside() {}

template <class Result = int, class... Arguments>
static Result roctx(const char* name, Arguments... arguments) {
  static const char* const chosen = getenv("ROCTX_LIBRARY");
  static void* const library = dlopen(chosen ? chosen : "libroctx64.so.4", RTLD_NOW);
  void* function = library ? dlsym(library, name) : nullptr;
  check(!function, name, __FILE__, __LINE__);
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

static void push(const char* text) { printf("push %d\n", roctx("roctxRangePushA", text)); }
static void pop(long = 0) { printf("pop %d\n", roctx("roctxRangePop")); }

int main(int argc, char** argv) {
  hipStream_t stream = nullptr;
  return run_steps(argc, argv, {
    {"push", [](long number) { push(("range " + std::to_string(number)).c_str()); }},
    {"push_odd", [](long) {
      push("caf\xc3\xa9 \xff [bold]\x1b[2J");
      pop();
      push(std::string(100'000, 'x').c_str());
      pop();
      push(nullptr);
      pop();
    }},
    {"pop", pop},
    {"numbered", [&](long count) {  // as PyTorch names its operators' ranges
      for (long number = 0; number < count; number++) {
        roctx("roctxRangePushA", ("aten::mm, seq = " + std::to_string(number)).c_str());
        inside<<<1, 64, 0, stream>>>();
        roctx("roctxRangePop");
        if (number % 1000 == 0) CHECK(hipDeviceSynchronize());
      }
    }},
    {"nested", [](long depth) {
      for (long level = 0; level < depth; level++) roctx("roctxRangePushA", std::to_string(level).c_str());
      while (depth--) roctx("roctxRangePop");
    }},
    {"flood", [](long count) { while (count--) roctx("roctxRangePushA", "brief"), roctx("roctxRangePop"); }},
    {"mark", [](long) { roctx<void>("roctxMarkA", "a mark"); }},
    {"handed_over", [](long) {
      const auto range = roctx<uint64_t>("roctxRangeStartA", "handed over");
      printf("range %lu\n", range);
      std::thread([=] { roctx<void>("roctxRangeStop", range); }).join();
    }},
    {"other_thread", [](long) { std::thread([] { push("other thread"); pop(); pop(); }).join(); }},
    {"pause", [](long) { CHECK(roctx("roctxProfilerPause", uint64_t{0})); }},
    {"resume", [](long) { CHECK(roctx("roctxProfilerResume", uint64_t{0})); }},
    {"name_stream", [&](long) { CHECK(roctx("roctxNameHipStream", "uploads", stream = new_stream())); }},
    {"named_streams", [](long count) {
      for (long number = 0; number < count; number++) {
        const hipStream_t brief = new_stream();
        CHECK(roctx("roctxNameHipStream", ("s" + std::to_string(number)).c_str(), brief));
        inside<<<10, 64, 0, brief>>>();
        CHECK(hipStreamDestroy(brief));
        fprintf(stderr, "handle %p\n", static_cast<void*>(brief));
      }
    }},
    {"inside", [&](long count) { while (count--) inside<<<10, 64, 0, stream>>>(); }},
    {"outside", [&](long count) { while (count--) outside<<<10, 64, 0, stream>>>(); }},
    {"sync", [](long) { CHECK(hipDeviceSynchronize()); }},
  });
}
