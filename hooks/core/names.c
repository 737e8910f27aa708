#include "names.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "careful.h"
#include "session.h"

#define CACHE_BITS 17
#define CACHE_WAYS 4
#define REGISTRY_BITS 12
#define MAX_TEXT_BYTES 65536
#define TEXT_KEY (1ull << 63)  // no address has these bits
#define KERNEL_TEXT_KEY (1ull << 62)

// A cache: what falls out is only announced again. Readers take no lock.
static struct {
  _Atomic uint64_t key, value;  // value: generation, epoch and id
} cache[1 << CACHE_BITS] __attribute__((aligned(PAGE_BYTES)));
static _Atomic uint32_t next_id = FIRST_ID;
_Atomic uint16_t names_generation;

typedef struct Registration {
  struct Registration *next;
  const void *host_pointer, *binary;
  const char *name;  // in the registered binary, so valid until that is unregistered
} Registration;
static Registration *registry[1 << REGISTRY_BITS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

char *(*_Atomic demangle)(const char *name, char *buffer, size_t *bytes, int *status);

static size_t spread(uint64_t key, int bits) { return key * GOLDEN_RATIO >> (64 - bits); }
uint64_t names_era(uint16_t epoch) { return (uint32_t)(((uint32_t)names_generation << 16) + session_edition(epoch)); }

uint32_t names_cached_id(uint16_t epoch, uint64_t key) {
  for (size_t way = 0, first = spread(key, CACHE_BITS); way < CACHE_WAYS; way++) {
    if (cache[first ^ way].key != key) continue;
    uint64_t value = cache[first ^ way].value;
    if (cache[first ^ way].key == key && value >> 32 == names_era(epoch)) return (uint32_t)value;
  }
  return 0;
}

void names_remember(uint64_t current, uint64_t key, uint32_t id) {
  size_t first = spread(key, CACHE_BITS), slot = first ^ id % CACHE_WAYS;
  pthread_mutex_lock(&lock);
  for (size_t way = CACHE_WAYS; way--;)
    if (cache[first ^ way].value >> 32 != current) slot = first ^ way;
  for (size_t way = 0; way < CACHE_WAYS; way++)
    if (cache[first ^ way].key == key) slot = first ^ way;
  cache[slot].key = 0;
  cache[slot].value = current << 32 | id;
  cache[slot].key = key;
  pthread_mutex_unlock(&lock);
}

uint32_t names_announce(uint16_t epoch, uint64_t key, Fact fact, const char *text, size_t text_bytes) {
  uint64_t current = names_era(epoch);
  uint32_t id = next_id++;
  fact.numbers[0] = id;
  if (!ring_has_room(ring) || !ring_put_fact(ring, epoch, fact, text, text_bytes)) return 0;
  names_remember(current, key, id);
  return id;
}

typedef struct {
  uintptr_t address;  // in: where it is now; out: where it was linked
  int64_t mapped_at;  // by which the recorder sees whether the file has been replaced
  char path[PATH_MAX];
} Place;

const ElfW(Phdr) *binary_holds(const struct dl_phdr_info *binary, uintptr_t address, uint32_t flags) {
  for (const ElfW(Phdr) *segment = binary->dlpi_phdr; segment < binary->dlpi_phdr + binary->dlpi_phnum; segment++)
    if (segment->p_type == PT_LOAD && (segment->p_flags & flags) == flags &&
        address - binary->dlpi_addr - segment->p_vaddr < segment->p_memsz)
      return segment;
  return NULL;
}

static int match_binary(struct dl_phdr_info *binary, size_t size, void *data) {
  (void)size;
  Place *place = data;
  const ElfW(Phdr) *segment = binary_holds(binary, place->address, 0);
  if (!segment) return 0;
  place->address -= binary->dlpi_addr;
  place->mapped_at = (int64_t)(binary->dlpi_addr + segment->p_vaddr);
  if (!*binary->dlpi_name) place->path[later(0, readlink("/proc/thread-self/exe", place->path, PATH_MAX - 1))] = 0;
  else if (!realpath(binary->dlpi_name, place->path)) snprintf(place->path, PATH_MAX, "%s", binary->dlpi_name);
  return 1;
}

// Not dladdr, which scans symbols and waits for any dlopen in progress.
static void locate(const void *address, Place *place) {
  place->address = (uintptr_t)address;
  place->path[0] = 0;
  place->mapped_at = 0;
  if (!dl_iterate_phdr(match_binary, place)) place->address = 0;
}

static uint32_t announce_kernel(uint16_t epoch, uint64_t key, const KernelInfo *info, uint8_t device_id,
                                const Place *place) {
  char *text;
  // Also a plain name, since the runtime takes a kernel called "f" for the type float.
  char *demangled = info->name && demangle ? demangle(info->name, NULL, NULL, &(int){0}) : NULL;
  int bytes = asprintf(&text, "%.*s%c%s%c%.*s", MAX_TEXT_BYTES, info->name ?: "", 0, place ? place->path : "", 0,
                       MAX_TEXT_BYTES, demangled ?: "");
  free(demangled);
  if (bytes < 0) return 0;
  Fact fact = {FACT_KERNEL, .numbers = {0, place ? (int64_t)place->address : 0, device_id,
                                        info->registers, info->lds_bytes, info->scratch_bytes, place ? place->mapped_at : 0}};
  uint32_t id = names_announce(epoch, key, fact, text, (size_t)bytes);
  free(text);
  return id;
}

uint32_t known_kernel_id(uint16_t epoch, const void *function) {
  return function ? names_cached_id(epoch, (uintptr_t)function) : 0;
}

uint32_t host_pointer_kernel_id(const Call *call, const void *function) {
  KernelInfo info = {NULL, -1, -1, -1};
  pthread_mutex_lock(&lock);
  for (Registration *each = registry[spread((uintptr_t)function, REGISTRY_BITS)]; each && !info.name; each = each->next)
    if (each->host_pointer == function) info.name = each->name;
  pthread_mutex_unlock(&lock);
  if (!info.name && call->runtime->name_of_host_pointer) {
    call_begins_setup(call);
    info.name = call->runtime->name_of_host_pointer(function, NULL);
  }
  Place place;
  locate(function, &place);
  // Outside every binary it can only be a function handle, which newer runtimes take here too.
  if (!info.name && !place.address) return 0;
  return announce_kernel(call->epoch, (uintptr_t)function, &info, 0, &place);
}

uint32_t function_kernel_id(uint16_t epoch, const void *function, const KernelInfo *info, uint8_t device_id) {
  return announce_kernel(epoch, (uintptr_t)function, info, device_id, NULL);
}

uint64_t hash_text(const char *text, size_t bytes) {
  uint64_t hash = bytes;
  for (size_t done = 0; done < bytes; done += 8) {
    uint64_t word = 0;
    memcpy(&word, text + done, bytes - done < 8 ? bytes - done : 8);
    hash = mix(hash, word);
  }
  return hash >> 2;
}

uint32_t named_kernel_id(uint16_t epoch, const char *name) {
  uint64_t key = hash_text(name, strnlen(name, MAX_TEXT_BYTES)) | KERNEL_TEXT_KEY;
  return names_cached_id(epoch, key) ?: announce_kernel(epoch, key, &(KernelInfo){name, -1, -1, -1}, 0, NULL);
}

uint32_t text_id(uint16_t epoch, const char *text) {
  size_t bytes = strnlen(text, MAX_TEXT_BYTES);
  uint64_t key = hash_text(text, bytes) | TEXT_KEY;
  uint32_t id = names_cached_id(epoch, key);
  return id && next_id - id < TEXT_LIFETIME_IDS ? id : names_announce(epoch, key, (Fact){.what = FACT_TEXT}, text, bytes);
}

__attribute__((noinline)) static uint32_t announce_site(uint16_t epoch, const void *address) {
  Place place;
  locate(address, &place);
  Fact fact = {FACT_SITE, .numbers = {0, (int64_t)place.address, place.mapped_at}};
  return names_announce(epoch, (uintptr_t)address, fact, place.path, strlen(place.path));
}

uint32_t site_id(uint16_t epoch, const void *address) {
  return names_cached_id(epoch, (uintptr_t)address) ?: announce_site(epoch, address);
}

uint32_t error_id(const Call *call) {
  char number[32];
  snprintf(number, sizeof number, "error %d", call_error(call));
  return text_id(call->epoch, call->runtime->platform->error_name(call->runtime, call_error(call)) ?: number);
}

void names_register(const void *host_pointer, const char *name, const void *binary) {
  Registration *registration = malloc(sizeof *registration);
  if (!registration) return;
  Registration **bucket = &registry[spread((uintptr_t)host_pointer, REGISTRY_BITS)];
  pthread_mutex_lock(&lock);
  *registration = (Registration){*bucket, host_pointer, binary, name};
  *bucket = registration;
  pthread_mutex_unlock(&lock);
}

void names_unregister(const void *binary) {
  pthread_mutex_lock(&lock);
  for (size_t bucket = 0; bucket < 1 << REGISTRY_BITS; bucket++)
    for (Registration **link = &registry[bucket], *each; (each = *link);) {
      if (each->binary != binary) {
        link = &each->next;
        continue;
      }
      *link = each->next;
      free(each);
    }
  pthread_mutex_unlock(&lock);
  names_forget_addresses();
}

void names_forget_addresses(void) { names_generation++; }

void names_rest(void) {
  pthread_mutex_lock(&lock);
  madvise(cache, sizeof cache, MADV_DONTNEED);
  pthread_mutex_unlock(&lock);
}

void names_after_fork(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  names_generation++;
}
