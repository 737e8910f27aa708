// Holds memory in the ways that a plain allocation and its free do not show.
#include <dlfcn.h>

#include <vector>

#include "sample.h"

constexpr size_t MIB = 1 << 20;

// These are newer than Debian's headers, or laid out differently there.
struct Location { int type = 1, id; };
struct AllocationProperties { int type = 1, handle_types = 0; Location location; char rest[16] = {}; };

template <typename... Arguments>
static void call(const char* name, Arguments... arguments) {
  check(reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...), name, __FILE__, __LINE__);
}

static void* create(size_t bytes, int ordinal) {
  void* handle;
  const AllocationProperties properties = {.location = {.id = ordinal}};
  call("hipMemCreate", &handle, bytes, &properties, 0ull);
  return handle;
}

int main(int argc, char** argv) {
  constexpr size_t PIECE_BYTES = 64 * MIB;
  char* mapped = nullptr;
  size_t piece_count = 0;
  void* retained;

  return run_steps(argc, argv, {
    // As llama.cpp grows its pool: each handle is released as soon as it is mapped.
    {"map", [&](long count) {
      if (!mapped) call("hipMemAddressReserve", &mapped, 64 * PIECE_BYTES, size_t{0}, nullptr, 0ull);
      for (; count--; piece_count++) {
        void* handle = create(PIECE_BYTES, 0);
        call("hipMemMap", mapped + piece_count * PIECE_BYTES, PIECE_BYTES, size_t{0}, handle, 0ull);
        call("hipMemRelease", handle);
      }
    }},
    {"unmap", [&](long count) { while (count--) call("hipMemUnmap", mapped + --piece_count * PIECE_BYTES, PIECE_BYTES); }},
    {"retain", [&](long) { call("hipMemRetainAllocationHandle", &retained, mapped); }},
    {"create_on", [&](long ordinal) { create(PIECE_BYTES, ordinal); }},
    {"pool_of", [&](long ordinal) {
      void *pool, *address;
      call("hipDeviceGetDefaultMemPool", &pool, static_cast<int>(ordinal));
      call("hipMallocFromPoolAsync", &address, 8 * MIB, pool, new_stream());
    }},
    {"allocate", [&](long mib) {
      void *device, *pinned;
      CHECK(hipMalloc(&device, mib * MIB));
      CHECK(hipHostMalloc(&pinned, MIB));
    }},
    {"register", [&](long mib) {
      std::vector<char> pageable(mib * MIB);
      CHECK(hipHostRegister(pageable.data(), pageable.size(), 0));
      CHECK(hipHostUnregister(pageable.data()));
    }},
    {"device", [](long ordinal) { CHECK(hipSetDevice(ordinal)); }},
    {"reset", [](long) { CHECK(hipDeviceReset()); }},
  });
}
