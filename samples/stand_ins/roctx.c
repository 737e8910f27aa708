// Stands in for both of AMD's ROCTx libraries. Like them, it does nothing until a tool listens.
#include <stdatomic.h>
#include <stdint.h>

// The real functions are far longer than the jump that a hook writes over their start.
#define API __attribute__((noinline, patchable_function_entry(16)))

static _Thread_local int depth;
static _Atomic uint64_t last_range;

API void roctxMarkA(const char* text) {}
API int roctxRangePushA(const char* text) { return depth++; }
API int roctxRangePop(void) { return depth ? --depth : -1; }
API uint64_t roctxRangeStartA(const char* text) { return ++last_range; }
API void roctxRangeStop(uint64_t range) {}

#ifdef ROCPROFILER_SDK
API int roctxProfilerPause(uint64_t thread) { return 0; }
API int roctxProfilerResume(uint64_t thread) { return 0; }
API int roctxNameOsThread(const char* name) { return 0; }
API int roctxNameHipStream(const char* name, const void* stream) { return 0; }
#endif
