#include "native.h"

#include <stdlib.h>
#include <string.h>

#include "../core/careful.h"
#include "../core/names.h"
#include "call_frames.h"

// Of a frame, unwinding reads at most the caller's rbp, a saved CFA and the return address.
#define MAX_READS (3 * MAX_NATIVE_FRAMES + 1)
#define FIRST_TABLE_SLOTS 256
// Beyond this a thread forgets what it knows, and unwinds again.
#define MAX_KNOWN_BYTES (16 << 20)
#define CACHE_LINE_BYTES 64
#define MAX_STACK_BYTES (1 << 30)

typedef struct __attribute__((packed, aligned(4))) {
  int32_t slot;  // in words from the hooked call's return address
  Word value;
} Read;

// The rest of a stack, from where it parts from one that was known before. Together they make a trie.
typedef struct {
  uint64_t hash;  // of the whole stack's return addresses
  uint32_t count;
  Read reads[];
} Branch;

typedef struct {
  uint64_t key;
  Branch *branch;
} Slot;

struct NativeStacks {
  Slot *table;
  size_t slot_count, branch_count, bytes;
  uint16_t generation;
  // The last unwinding.
  const Word *caller;
  uintptr_t readable_page;
  size_t read_count;
  Read reads[MAX_READS];
  NativeFrames frames;
};

static void forget_branches(NativeStacks *known) {
  for (size_t index = 0; index < known->slot_count; index++) free(known->table[index].branch);
  memset(known->table, 0, known->slot_count * sizeof *known->table);
  known->branch_count = known->bytes = 0;
  known->generation = names_generation;
}

NativeStacks *native_create(void) {
  NativeStacks *known = malloc(sizeof *known);
  Slot *table = calloc(FIRST_TABLE_SLOTS, sizeof *table);
  if (!known || !table) return free(known), free(table), NULL;
  known->table = table;
  known->slot_count = FIRST_TABLE_SLOTS;
  forget_branches(known);
  return known;
}

void native_destroy(NativeStacks *known) {
  forget_branches(known);
  free(known->table);
  free(known);
}

// Nothing tells where a fiber's stack ends, so each page is tried before it is read.
READS_OTHER_FRAMES static bool read_slot(NativeStacks *known, const Word *slot, Word *value) {
  uintptr_t address = (uintptr_t)slot, page = address / PAGE_BYTES;
  if (address % sizeof *slot || address - (uintptr_t)(known->caller - 1) > MAX_STACK_BYTES) return false;
  if (page != known->readable_page && !is_readable(slot)) return false;
  known->readable_page = page;
  known->reads[known->read_count++] = (Read){(int32_t)(slot - known->caller), *value = *slot};
  return true;
}

// Moves both slots on to those of the calling frame.
static bool step_out(NativeStacks *known, FrameRule rule, const Word **return_slot, const Word **rbp_slot) {
  Word rbp = 0, cfa = (Word)(*return_slot + 1);
  if (rule.cfa == CFA_UNKNOWN || (rule.cfa != CFA_FROM_RSP && !read_slot(known, *rbp_slot, &rbp))) return false;
  cfa = (rule.cfa == CFA_FROM_RSP ? cfa : rbp) + (Word)rule.cfa_offset;
  if (rule.cfa == CFA_SAVED && !read_slot(known, (const Word *)cfa, &cfa)) return false;
  if (cfa <= (Word)(*return_slot + 1)) return false;
  *return_slot = (const Word *)(cfa - sizeof(Word));
  if (rule.cfa == CFA_SAVED) *rbp_slot = (const Word *)rbp;
  else if (rule.rbp_offset == RBP_LOST) *rbp_slot = NULL;
  else if (rule.rbp_offset != RBP_UNCHANGED) *rbp_slot = (const Word *)(cfa + (Word)rule.rbp_offset);
  return true;
}

static uint64_t unwind(NativeStacks *known, const Word *caller) {
  int saved_errno = errno;
  NativeFrames *frames = &known->frames;
  known->caller = caller;
  known->readable_page = (uintptr_t)caller / PAGE_BYTES;
  known->read_count = frames->count = 0;
  uint64_t hash = 0;
  const Word *return_slot = caller, *rbp_slot = caller - 1;
  for (Word address; frames->count < MAX_NATIVE_FRAMES && read_slot(known, return_slot, &address);) {
    FrameRule rule = frame_rule_at(address);
    if (rule.cfa == CFA_NOT_CODE) break;
    frames->slots[frames->count++] = return_slot;
    hash = mix(hash, address);
    if (!step_out(known, rule, &return_slot, &rbp_slot)) break;
  }
  errno = saved_errno;
  return hash;
}

const NativeFrames *native_frames(NativeStacks *known, const Word *caller) {
  unwind(known, caller);
  return &known->frames;
}

static Slot *find_slot(Slot *table, size_t slot_count, uint64_t key) {
  size_t index = key & (slot_count - 1);
  while (table[index].branch && table[index].key != key) index = (index + 1) & (slot_count - 1);
  return &table[index];
}

static bool make_room(NativeStacks *known) {
  if (2 * known->branch_count < known->slot_count) return true;
  Slot *table = calloc(2 * known->slot_count, sizeof *table);
  if (!table) return false;
  for (const Slot *old = known->table; old < known->table + known->slot_count; old++)
    if (old->branch) *find_slot(table, 2 * known->slot_count, old->key) = *old;
  free(known->table);
  known->table = table;
  known->slot_count *= 2;
  return true;
}

__attribute__((noinline)) static uint64_t learn(NativeStacks *known, const Word *caller, uint64_t key, size_t shared_reads) {
  uint64_t hash = unwind(known, caller);
  if (known->bytes > MAX_KNOWN_BYTES || shared_reads > known->read_count) return forget_branches(known), hash;
  size_t count = known->read_count - shared_reads, bytes = sizeof(Branch) + count * sizeof(Read);
  Branch *branch = make_room(known) ? malloc(bytes) : NULL;
  if (!branch) return hash;
  *branch = (Branch){hash, (uint32_t)count};
  memcpy(branch->reads, known->reads + shared_reads, count * sizeof(Read));
  *find_slot(known->table, known->slot_count, key) = (Slot){key, branch};
  known->branch_count++;
  known->bytes += bytes + 4 * sizeof(Slot);
  return hash;
}

// Each slot is read only if all before it have matched, and so lies in a live frame.
READS_OTHER_FRAMES uint64_t native_hash(NativeStacks *known, const Word *caller) {
  if (known->generation != names_generation) forget_branches(known);
  uint64_t key = mix(mix(0, (Word)caller), *caller);
  size_t shared_reads = 0;
  for (const Branch *branch; (branch = find_slot(known->table, known->slot_count, key)->branch);) {
    const Read *read = branch->reads, *end = read + branch->count;
    // In a real step it has left the cache, and its lines then come side by side.
    for (const char *line = (const char *)read; line < (const char *)end; line += CACHE_LINE_BYTES) __builtin_prefetch(line);
    while (read < end && caller[read->slot] == read->value) read++;
    if (read == end) return branch->hash;
    shared_reads += (size_t)(read - branch->reads) + 1;
    key = mix(key + shared_reads, caller[read->slot]);
  }
  return learn(known, caller, key, shared_reads);
}
