// Turns pointers and texts into small ids, telling the recorder what each stands for the first time.
#pragma once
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
uint64_t hash_text(const char *text, size_t bytes);

void names_register(const void *host_pointer, const char *name, const void *binary);
void names_unregister(const void *binary);
// Code was unloaded, so an address may come to mean something else.
void names_forget_addresses(void);
void names_after_fork(void);
