// Follows a stream capture to the executable graphs that are made of it, so that their kernels can be given the stacks
// that captured them. What is not known, or has been forgotten, gives none.
#pragma once
#include "../core/call.h"

typedef struct {
  uint32_t id, kernel_count;  // an id of 0 means none
  bool is_branched;
} Capture;

// The runtime's own id of the capture that the stream is in, or 0.
uint64_t capture_id_of(const Call *call, void *stream);
// After the call has put a kernel into that capture.
void capture_add_kernel(const Call *call, void *stream, uint32_t kernel_id, uint32_t stack_id);
// Each gives a graph, or an executable one, its capture.
void capture_end(const Call *call, uint64_t capture_id, Word graph);
void capture_pass_on(const Call *call, Word from_graph, Word to_graph);
Capture capture_of_graph(const Call *call, Word graph);
// Forgets them all and gives their memory back, after a recording.
void captures_rest(void);
