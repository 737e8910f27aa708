// Turns pointers and texts into small ids, telling the recorder what each stands for the first time.
#pragma once
#include <link.h>

#include "call.h"

// The runtime's own __cxa_demangle, if it has one. HIP 7 names a graph's kernels by it, so the recorder is told that
// spelling too.
extern char *(*_Atomic demangle)(const char *name, char *buffer, size_t *bytes, int *status);

// 0 if the kernel has not been seen in this recording.
uint32_t known_kernel_id(uint16_t epoch, const void *function);
uint32_t host_pointer_kernel_id(const Call *call, const void *function);
uint32_t function_kernel_id(uint16_t epoch, const void *function, const KernelInfo *info, uint8_t device_id);
uint32_t named_kernel_id(uint16_t epoch, const char *name);
uint32_t text_id(uint16_t epoch, const char *text);
uint32_t site_id(uint16_t epoch, const void *address);
uint32_t error_id(const Call *call);
// For any other key, which is a hash. Each returns 0 if it has no id.
uint32_t names_cached_id(uint16_t epoch, uint64_t key);
uint32_t names_announce(uint16_t epoch, uint64_t key, Fact fact, const char *text, size_t text_bytes);
// Gives an id one more key. The era is taken before the id is looked up, since both end when code is unloaded.
void names_remember(uint64_t era, uint64_t key, uint32_t id);
uint64_t names_era(uint16_t epoch);

uint64_t hash_text(const char *text, size_t bytes);

static inline uint64_t mix(uint64_t hash, uint64_t word) {
  __uint128_t product = (__uint128_t)(hash ^ word ^ 0xa0761d6478bd642f) * GOLDEN_RATIO;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

// The loaded segment with these flags that the address lies in, or NULL.
const ElfW(Phdr) *binary_holds(const struct dl_phdr_info *binary, uintptr_t address, uint32_t flags);

void names_register(const void *host_pointer, const char *name, const void *binary);
void names_unregister(const void *binary);
// Code was unloaded, so an address may come to mean something else.
void names_forget_addresses(void);
// Empties the cache and gives its memory back, after a recording.
void names_rest(void);
extern _Atomic uint16_t names_generation;  // counts those calls
void names_after_fork(void);
