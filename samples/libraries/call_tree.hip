// Native frames of every shape, for samples/python/launch_tree.py to put between its own. Each launch has its number as
// its grid, and prints the stack that libgcc's unwinder sees.
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <ucontext.h>

#include <vector>

#include "../sample.h"

#define FRAME extern "C" __attribute__((noinline))
using Next = void (*)();

__global__ void leaf() {}

// Keeps a frame's memory, and so the frame itself, alive across the call before it.
static void keep(const volatile void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

FRAME void launch_quietly(int number) {
  CHECK(hipLaunchKernel(reinterpret_cast<void*>(leaf), number, 1, nullptr, 0, nullptr));
}

FRAME void launch(int number) {
  void* frames[2048];
  const int count = backtrace(frames, std::size(frames));
  for (int index = 1; index < count; index++) {
    Dl_info found;
    link_map* binary;
    if (!dladdr1(frames[index], &found, reinterpret_cast<void**>(&binary), RTLD_DL_LINKMAP)) continue;
    const auto path = std::filesystem::canonical(*binary->l_name ? binary->l_name : "/proc/self/exe");
    printf("%s+%lu ", path.filename().c_str(), reinterpret_cast<uintptr_t>(frames[index]) - binary->l_addr);
  }
  puts("");
  fflush(stdout);
  CHECK(hipLaunchKernel(reinterpret_cast<void*>(leaf), number, 1, nullptr, 0, nullptr));
}

FRAME void by_plain(Next next, int size) { next(), keep(&size); }
FRAME void by_tail_call(Next next, int) { next(); }

FRAME void by_large_frame(Next next, int) {
  char room[40000];
  next(), keep(room);
}

// What it leaves unwritten still holds the return addresses of earlier calls.
FRAME void by_alloca(Next next, int size) {
  void* room = alloca(size);
  keep(room), next(), keep(room);
}

FRAME void by_aligned_alloca(Next next, int size) {
  alignas(256) char aligned[256];
  void* room = alloca(size);
  keep(room), next(), keep(aligned), keep(room);
}

FRAME void by_handler_of_exception(Next next, int size) {
  try {
    throw size;
  } catch (int) {
    next();
  }
}

FRAME void by_fiber(Next next, int) {
  std::vector<char> stack(1 << 20);
  ucontext_t caller, fiber;
  getcontext(&fiber);
  fiber.uc_stack = {stack.data(), 0, stack.size()};
  fiber.uc_link = &caller;
  makecontext(&fiber, next, 0);
  swapcontext(&caller, &fiber);
}

// The number's bits choose the frames, which all have one size. So the stacks differ in nothing but return addresses.
FRAME void spell(int number, int bits);
FRAME void spell_0(int number, int bits) { spell(number, bits), keep(&number); }
FRAME void spell_1(int number, int bits) { spell(number, bits), keep(&bits); }

FRAME void spell(int number, int bits) {
  if (!bits) launch_quietly(number);
  else (number >> (bits - 1) & 1 ? spell_1 : spell_0)(number, bits - 1);
  keep(&number);
}

FRAME void recurse(int number, int depth) {
  if (depth) recurse(number, depth - 1);
  else launch_quietly(number);
  keep(&depth);
}

FRAME void wait_for_gpu() { CHECK(hipDeviceSynchronize()); }
