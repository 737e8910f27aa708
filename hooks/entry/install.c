// Tells hiptrace which functions of a library to hook, and sets aside the memory that their jumps lead through.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../names.h"
#include "resident.h"
#include "thunks.h"

#define MAX_RUNTIMES 24
// For each hook: a jump to its thunk, and then its first instructions, moved.
#define DETOUR_BYTES 80
#define MOVED_CODE_OFFSET 16
// A five-byte jump reaches 2 GiB, and the moved instructions must reach the library's data too.
#define MAX_DETOUR_DISTANCE (3ul << 29)
#define SEARCH_STEP_BYTES (1ul << 18)

typedef struct {
  uint64_t exports_hash;
  size_t first_hook, end_hook;
  char *detours;
} Plan;

static Runtime runtimes[MAX_RUNTIMES];
static Plan plans[MAX_RUNTIMES];
static _Atomic size_t runtime_count;
static size_t hook_count;
static const char *exports;

size_t hook_index(const Hook *hook) { return (size_t)(hook - hooks); }
Runtime *runtime_at(size_t index) { return index < runtime_count ? &runtimes[index] : NULL; }

static void *find_export(const char *name) {
  char key[256];
  snprintf(key, sizeof key, " %s=", name);
  const char *found = strstr(exports, key);
  return found ? (void *)strtoul(found + strlen(key), NULL, 10) : NULL;
}

static void *map_near(uintptr_t code, size_t bytes) {
  uintptr_t origin = code & -SEARCH_STEP_BYTES;
  // Below the library first: above it, the heap or the stack may need the room to grow.
  for (int direction = -1; direction <= 1; direction += 2)
    for (uintptr_t distance = SEARCH_STEP_BYTES; distance < MAX_DETOUR_DISTANCE; distance += SEARCH_STEP_BYTES) {
      if (direction < 0 && distance >= origin) break;
      void *wanted = (void *)(origin + (uintptr_t)direction * distance);
      void *got = mmap(wanted, bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
      if (got == wanted) return got;
      if (got != MAP_FAILED) munmap(got, bytes);  // an old kernel takes the address for a hint
    }
  return NULL;
}

static bool add_hook(Plan *plan, Runtime *runtime, const Entry *entry, const char *suffix) {
  char name[240];
  snprintf(name, sizeof name, "%s%s", entry->name, suffix);
  void *target = find_export(name);
  if (!target) return true;
  for (size_t index = plan->first_hook; index < plan->end_hook; index++)
    if (hooks[index].target == target) return true;  // two names for one function
  if (plan->end_hook == MAX_HOOKS) return false;
  hooks[plan->end_hook++] = (Hook){.target = target, .entry = entry, .runtime = runtime, .suffix = suffix,
                                   .always = entry->flags & (ALWAYS | REPLAYS | ALTERS_STREAM)};
  runtime->some_code = target;
  return true;
}

static bool add_runtime(const Platform *platform, uint64_t exports_hash) {
  if (runtime_count == MAX_RUNTIMES) return false;
  Runtime *runtime = &runtimes[runtime_count];
  Plan *plan = &plans[runtime_count];
  *runtime = (Runtime){.platform = platform};
  *plan = (Plan){exports_hash, hook_count, hook_count};
  for (const Entry *entry = platform->entries; entry->name; entry++) {
    if (!add_hook(plan, runtime, entry, "")) return false;
    for (const char *const *suffix = platform->per_thread_suffixes; *suffix; suffix++)
      if (!add_hook(plan, runtime, entry, *suffix)) return false;
  }
  size_t count = plan->end_hook - plan->first_hook;
  if (count && !(plan->detours = map_near((uintptr_t)runtime->some_code, count * DETOUR_BYTES))) return false;
  for (size_t index = 0; index < count; index++)
    hooks[hook_count++].original = (Function *)(plan->detours + index * DETOUR_BYTES + MOVED_CODE_OFFSET);
  if (platform->import) platform->import(runtime, find_export);
  runtime_count++;
  return true;
}

static void describe_plan(size_t runtime_index, char *text) {
  const Plan *plan = &plans[runtime_index];
  text += sprintf(text, "[%lu, [", (uintptr_t)&runtimes[runtime_index].activity_slot);
  for (size_t index = plan->first_hook; index < plan->end_hook; index++) {
    const Hook *hook = &hooks[index];
    text += sprintf(text, "%s[\"%s%s\", %lu, %lu, %lu]", index > plan->first_hook ? ", " : "", hook->entry->name,
                    hook->suffix, (uintptr_t)hook->target, (uintptr_t)thunks[index],
                    (uintptr_t)hook->original - MOVED_CODE_OFFSET);
  }
  strcpy(text, "]]");
}

// Takes a library's exports in the mailbox's text, as " NAME=ADDRESS" each, and answers there with JSON: where to
// store the address of HIP's activity slot, and the name, address, thunk and detour of each hook. The same exports
// get the same plan, so a visit can finish the work of one that was killed. False if there is no room.
EXPORT bool hiptrace_plan(char *text, const char *platform_name) {
  const Platform *platforms[] = {&hip_platform, &cuda_platform, &roctx_platform, &libc_platform, &loader_platform};
  exports = text;
  uint64_t hash = hash_text(text, strlen(text));
  for (size_t each = 0; each < sizeof platforms / sizeof *platforms; each++) {
    if (strcmp(platforms[each]->name, platform_name)) continue;
    size_t index = 0;
    while (index < runtime_count && plans[index].exports_hash != hash) index++;
    if (index == runtime_count && !add_runtime(platforms[each], hash)) return false;
    describe_plan(index, text);
    return true;
  }
  return false;
}
