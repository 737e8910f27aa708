// Makes the runtime's activity records differ from what hiptrace knows, as those of a later release might.
// A lie is told for good, and must come before the attach.
#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <cstring>

#include "sample.h"

extern "C" __global__ void alone() {}
extern "C" __global__ void inside() {}

struct Record {
  uint32_t domain, command, operation;
  uint64_t correlation;
  int64_t start, end;
  int device;
  uint64_t queue;
  const char* name;
};
using Callback = int(int domain, uint32_t operation, const void* record);
using Lie = std::function<const void*(Record&)>;

constexpr size_t PAGE_BYTES = 4096;
static Callback* volatile* listener;
static const Lie* lie;

static int tell(int domain, uint32_t operation, const void* given) {
  constexpr int GPU_ACTIVITY = 2;
  Callback* const callback = *listener;
  if (!callback) return -1;
  const bool is_record = domain == GPU_ACTIVITY && reinterpret_cast<uintptr_t>(given) > PAGE_BYTES;
  if (!is_record) return callback(domain, operation, given);
  Record records[2] = {*static_cast<const Record*>(given)};
  const void* told = (*lie)(records[0]);
  return told ? callback(domain, operation, told) : 0;
}

static void* new_page(void* near, int protection) {
  return mmap(near, PAGE_BYTES, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Takes the runtime's own slot, and rewrites hipRegisterTracerCallback to fill another one.
static void stand_between(const Lie& chosen) {
  lie = &chosen;
  auto* const code = static_cast<char*>(dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback"));
  auto* const page = code - reinterpret_cast<uintptr_t>(code) % PAGE_BYTES;
  auto* const slot = static_cast<char*>(new_page(page - (1 << 30), PROT_READ | PROT_WRITE));
  listener = reinterpret_cast<Callback**>(slot);
  reinterpret_cast<void (*)(Callback*)>(code)(tell);

  const ptrdiff_t distance = slot - (code + 7);
  CHECK(distance != static_cast<int32_t>(distance));
  std::array<uint8_t, 8> store = {0x48, 0x89, 0x3d, 0, 0, 0, 0, 0xc3};  // mov %rdi, distance(%rip); ret
  memcpy(&store[3], &distance, sizeof(int32_t));
  CHECK(mprotect(page, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC));
  memcpy(code, store.data(), store.size());
  CHECK(mprotect(page, 2 * PAGE_BYTES, PROT_READ | PROT_EXEC));
}

int main(int argc, char** argv) {
  const hipStream_t stream = new_stream();
  const hipGraphExec_t graph = instantiate(capture(stream, [&] {
    for (int node = 0; node < 3; node++) inside<<<30, 64, 0, stream>>>();
  }));

  static const auto* const unreadable = static_cast<const char*>(new_page(nullptr, PROT_NONE));
  static const auto& lies = *new std::map<std::string, Lie>{
    {"none", [](Record& record) { return &record; }},
    {"silence", [](Record&) { return nullptr; }},
    {"small_pointer", [](Record&) { return reinterpret_cast<void*>(2); }},
    {"wild_pointer", [](Record&) { return unreadable; }},
    {"wild_name", [](Record& record) { return record.name = unreadable, &record; }},
    {"correlation", [](Record& record) { return record.correlation = 0, &record; }},
    {"added_field", [](Record& record) {
      memmove(&record.end, &record.start, sizeof record - offsetof(Record, start));
      return record.start = 0, &record;
    }},
    {"shifted", [](Record& record) {
      return memmove(&record.operation, &record, sizeof record), &record;
    }},
    {"swapped_times", [](Record& record) { return std::swap(record.start, record.end), &record; }},
    {"other_unit", [](Record& record) { return record.start /= 10, record.end /= 10, &record; }},
    {"early_start", [](Record& record) { return record.start -= 100'000'000, &record; }},
  };
  Steps steps = {
    {"alone", [&](long count) { while (count--) alone<<<20, 64, 0, stream>>>(); }},
    {"replay", [&](long count) { while (count--) CHECK(hipGraphLaunch(graph, stream)); }},
    {"sync", [&](long) { CHECK(hipStreamSynchronize(stream)); }},
  };
  for (const auto& each : lies) steps[each.first] = [&each](long) { stand_between(each.second); };
  return run_steps(argc, argv, steps);
}
