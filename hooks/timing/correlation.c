// The runtime's own way to set the word goes through a struct whose size differs in every release, so the variable
// is found instead. It is declared initial-exec, which gives it a TPOFF64 relocation. It is 0 between calls. And
// every one of the runtime's hundreds of entry points loads its offset, which no other variable can claim.
#include "correlation.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#define MIN_LOADS 100
#define MOV_OPCODE 0x8b

typedef struct {
  uintptr_t bias, slot;
  size_t loads;
} Search;

// Counts `mov slot(%rip), REGISTER`.
static int count_loads(struct dl_phdr_info *library, size_t size, void *data) {
  (void)size;
  Search *search = data;
  if (library->dlpi_addr != search->bias) return 0;
  for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) || segment->p_filesz < 6) continue;
    const uint8_t *at = (const uint8_t *)(search->bias + segment->p_vaddr), *end = at + segment->p_filesz - 5;
    for (; search->loads < MIN_LOADS && (at = memchr(at, MOV_OPCODE, (size_t)(end - at))); at++) {
      int32_t distance;
      memcpy(&distance, at + 2, sizeof distance);
      search->loads += (uintptr_t)at + 6 + (uintptr_t)(intptr_t)distance == search->slot;
    }
  }
  return 1;
}

intptr_t correlation_find(const void *some_code) {
  struct link_map *library;
  if (!dladdr1(some_code, &(Dl_info){0}, (void **)&library, RTLD_DL_LINKMAP)) return 0;
  const Elf64_Rela *relocations = NULL;
  size_t bytes = 0, candidates = 0;
  for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_RELASZ) bytes = entry->d_un.d_val;
    // The loader makes this address absolute, unless the section is read-only.
    if (entry->d_tag == DT_RELA)
      relocations = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < library->l_addr ? library->l_addr : 0));
  }
  intptr_t found = 0;
  for (size_t index = 0; relocations && index < bytes / sizeof *relocations; index++) {
    if (ELF64_R_TYPE(relocations[index].r_info) != R_X86_64_TPOFF64) continue;
    Search search = {library->l_addr, library->l_addr + relocations[index].r_offset};
    intptr_t offset = *(const intptr_t *)search.slot;
    if (offset % 8 || *correlation_at(offset)) continue;
    dl_iterate_phdr(count_loads, &search);
    if (search.loads < MIN_LOADS) continue;
    found = offset;
    candidates++;
  }
  return candidates == 1 ? found : 0;
}
