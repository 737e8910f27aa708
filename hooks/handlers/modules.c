// Code that comes and goes: registered binaries and loaded modules.
#include <elf.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "../core/names.h"
#include "../core/session.h"
#include "handlers.h"

#define MAX_IMAGE_BYTES (8u << 20)
#define BUNDLE_MAGIC "__CLANG_OFFLOAD_BUNDLE__"

void on_register_binary(Call *call) {
  names_forget_addresses();
  forward(call);
}

void on_register_function(Call *call) {
  names_register(pointer_at(call, 2), pointer_at(call, 4), pointer_at(call, 1));
  ring->registered_kernels++;
  forward(call);
}

void on_register_variable(Call *call) {
  ring->registered_variables++;
  forward(call);
}

void on_unregister_binary(Call *call) {
  forward(call);
  names_unregister(pointer_at(call, 1));
}

void on_unload(Call *call) {
  // Before, because another thread may be given one of its handles again before this call returns.
  names_forget_addresses();
  forward_recorded(call);
}

void on_load(Call *call) {
  forward_timed(call);
  call_put_finished(call, (Event){.kind = KIND_LOAD});
}

static uint64_t read_number(const char *at, size_t bytes) {
  uint64_t number = 0;
  memcpy(&number, at, bytes);
  return number;
}

// The call does not say how long an image is. This reads only what the runtime has just read. 0 if unknown.
static uint64_t image_bytes(const char *image) {
  if (!strncmp(image, ELFMAG, SELFMAG)) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return header.e_shoff + (uint64_t)header.e_shnum * header.e_shentsize;
  }
  if (!strncmp(image, "CCOB", 4)) {
    uint64_t version = read_number(image + 4, 2);
    return version == 2 ? read_number(image + 8, 4) : version == 3 ? read_number(image + 8, 8) : 0;
  }
  if (strncmp(image, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC))) return 0;
  uint64_t end = 0;
  const char *entry = image + strlen(BUNDLE_MAGIC) + 8;
  for (uint64_t count = read_number(entry - 8, 8); count--; entry += 24 + read_number(entry + 16, 8)) {
    uint64_t bytes = read_number(entry + 8, 8);
    if (bytes) end = (uint64_t)later((int64_t)end, (int64_t)(read_number(entry, 8) + bytes));
  }
  return end;
}

// The program may free the image as soon as the call returns, so the recorder gets a copy to read metadata from.
void on_load_image(Call *call) {
  on_load(call);
  uint64_t bytes = call_error(call) ? 0 : image_bytes(pointer_at(call, 2));
  if (bytes && bytes <= MAX_IMAGE_BYTES)
    ring_put_fact(ring, call->epoch, (Fact){.what = FACT_IMAGE}, pointer_at(call, 2), bytes);
}

void on_load_file(Call *call) {
  on_load(call);
  char path[PATH_MAX];
  if (!call_error(call) && realpath(pointer_at(call, 2), path))
    ring_put_fact(ring, call->epoch, (Fact){.what = FACT_IMAGE_FILE}, path, strlen(path));
}
