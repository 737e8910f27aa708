// Reads memory that may not be there.
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE_BYTES 4096

// Returns how many bytes could be read. Another thread may unmap them meanwhile.
static inline size_t read_with_care(void *to, const void *from, size_t bytes) {
  size_t in_page = PAGE_BYTES - (uintptr_t)from % PAGE_BYTES, first = bytes < in_page ? bytes : in_page;
  struct iovec pieces[] = {{(void *)from, first}, {(char *)from + first, bytes - first}};
  ssize_t done = process_vm_readv(gettid(), &(struct iovec){to, bytes}, 1, pieces, 2, 0);
  return done < 0 ? 0 : (size_t)done;
}

// Sandboxes that forbid process_vm_readv allow this call, which reads the word before it refuses the first argument.
static inline bool is_readable(const uint64_t *word) {
  return word && syscall(SYS_rt_sigprocmask, -1, word, NULL, sizeof *word) < 0 && errno == EINVAL;
}
