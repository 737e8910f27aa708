// The C library's search tree, for nodes that begin with a 64-bit key.
#pragma once
#include <search.h>
#include <stdint.h>
#include <stdlib.h>

static inline int tree_compare(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

static inline void *tree_find(void **tree, uint64_t key) {
  void **found = tfind(&key, tree, tree_compare);
  return found ? *found : NULL;
}

// The key must be new. Returns a node of zeros that has it, or NULL if there is no memory.
static inline void *tree_add(void **tree, uint64_t key, size_t bytes) {
  uint64_t *node = calloc(1, bytes);
  if (node) *node = key;
  return node && tsearch(node, tree, tree_compare) ? node : (free(node), NULL);
}
