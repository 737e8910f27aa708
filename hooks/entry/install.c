// Tells hiptrace which functions of a library to hook, and sets aside the memory that their jumps lead through.
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../core/names.h"
#include "../platforms/platforms.h"
#include "dispatch.h"
#include "resident.h"

// For each hook: the code that takes it to hook_arrival, and then its first instructions, moved.
#define DETOUR_BYTES 96
#define MOVED_CODE_OFFSET 32
// A five-byte jump reaches 2 GiB, and the moved instructions must reach the library's data too.
#define MAX_DETOUR_DISTANCE (3ul << 29)
#define SEARCH_STEP_BYTES (1ul << 18)
#define MAX_NAME_BYTES 240
#define MAX_HOOKS_OF_LIBRARY 4000  // their description must fit the mailbox

typedef struct {
  uint64_t exports_hash;
  size_t first_hook, end_hook;
} Plan;

static Hook hooks[MAX_HOOKS];
static Plan plans[MAX_RUNTIMES];
static const char *exports;

static void *find_export(const char *name) {
  char key[MAX_NAME_BYTES + 2];
  snprintf(key, sizeof key, " %s=", name);
  const char *found = strstr(exports, key);
  return found ? (void *)strtoul(found + strlen(key), NULL, 10) : NULL;
}

static char *map_near(uintptr_t code, size_t bytes) {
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

// False if there is no room.
static bool add_hook(Plan *plan, Hook hook, const char *name) {
  if (!hook.target) return true;
  for (size_t index = plan->first_hook; index < plan->end_hook; index++)
    if (hooks[index].target == hook.target) return true;  // two names for one function
  bool has_room = plan->end_hook < MAX_HOOKS && plan->end_hook - plan->first_hook < MAX_HOOKS_OF_LIBRARY;
  if (!has_room || !(hook.name = hook.entry->shown_as ?: strdup(name))) return false;
  hook.is_always_entered = hook.entry->flags & (ALWAYS | REPLAYS | ALTERS_STREAM | CAPTURES);
  hook.id = (uint16_t)(plan->end_hook + 1);
  hooks[plan->end_hook++] = hook;
  hook.runtime->some_code = hook.target;
  return true;
}

static bool add_handled(Plan *plan, Runtime *runtime) {
  const Platform *platform = runtime->platform;
  for (const Entry *entry = platform->entries; entry->name; entry++) {
    Hook hook = {.target = find_export(entry->name), .entry = entry, .runtime = runtime};
    if (!add_hook(plan, hook, entry->name)) return false;
    hook.is_per_thread = true;
    for (const char *const *suffix = platform->per_thread_suffixes; *suffix; suffix++) {
      char name[MAX_NAME_BYTES];
      snprintf(name, sizeof name, "%s%s", entry->name, *suffix);
      hook.target = find_export(name);
      if (!add_hook(plan, hook, name)) return false;
    }
  }
  return true;
}

static bool add_watched(Plan *plan, Runtime *runtime) {
  for (const char *at = exports; runtime->platform->patterns && (at = strchr(at, ' '));) {
    char name[MAX_NAME_BYTES];
    size_t bytes = strcspn(++at, "=");
    if (bytes >= sizeof name || !at[bytes]) continue;
    *stpncpy(name, at, bytes) = 0;
    const Entry *entry = runtime->platform->patterns;
    while (entry->name && fnmatch(entry->name, name, 0)) entry++;
    Hook hook = {.target = (void *)strtoul(at + bytes + 1, NULL, 10), .entry = entry, .runtime = runtime};
    if (entry->name && !(entry->flags & LEFT_ALONE) && !add_hook(plan, hook, name)) return false;
  }
  return true;
}

static bool add_runtime(const Platform *platform, uint64_t exports_hash) {
  if (runtime_count == MAX_RUNTIMES) return false;
  Runtime *runtime = &runtimes[runtime_count];
  Plan *plan = &plans[runtime_count];
  size_t first_hook = runtime_count ? plan[-1].end_hook : 0;
  *runtime = (Runtime){.platform = platform};
  *plan = (Plan){exports_hash, first_hook, first_hook};
  if (!add_handled(plan, runtime) || !add_watched(plan, runtime)) return false;
  size_t count = plan->end_hook - first_hook;
  char *detours = count ? map_near((uintptr_t)runtime->some_code, count * DETOUR_BYTES) : NULL;
  if (count && !detours) return false;
  for (size_t index = 0; index < count; index++)
    hooks[first_hook + index].original = (Function *)(detours + index * DETOUR_BYTES + MOVED_CODE_OFFSET);
  if (platform->import) platform->import(runtime, find_export);
  runtime_count++;
  return true;
}

static void describe_plan(size_t runtime_index, char *text) {
  const Plan *plan = &plans[runtime_index];
  text += sprintf(text, "[%lu, %lu, [", (uintptr_t)&runtimes[runtime_index].activity_slot, (uintptr_t)hook_arrival);
  for (size_t index = plan->first_hook; index < plan->end_hook; index++) {
    const Hook *hook = &hooks[index];
    text += sprintf(text, "%s[%lu, %lu, %lu]", index > plan->first_hook ? ", " : "", (uintptr_t)hook->target,
                    (uintptr_t)hook, (uintptr_t)hook->original - MOVED_CODE_OFFSET);
  }
  strcpy(text, "]]");
}

// Takes a library's functions in the mailbox's text, as " NAME=ADDRESS" each, and answers there with JSON: where to
// store the address of HIP's activity slot, where hooks arrive, and the function, Hook and detour of each. The same
// exports get the same plan, so a visit can finish the work of one that was killed. False if there is no room.
EXPORT bool hiptrace_plan(char *text, const char *platform_name) {
  const Platform *platforms[] = {&hip_platform, &hsa_platform, &cuda_platform, &roctx_platform, &annotations_platform,
                                 &nccl_platform, &python_platform, &libc_platform, &loader_platform};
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
