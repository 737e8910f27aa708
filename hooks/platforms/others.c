// The libraries beside a runtime, of which only a few functions matter.
#include "../handlers/handlers.h"
#include "../stacks/python.h"
#include "../timing/collector.h"
#include "../timing/engines.h"
#include "platforms.h"

const Platform roctx_platform = {
  .name = "roctx",
  .has_call_sites = true,
  .entries = (const Entry[]){
    {"roctxMarkA", on_mark, TRACKS},
    {"roctxRangePushA", on_push, TRACKS},
    {"roctxRangePop", on_pop, TRACKS},
    {"roctxRangeStartA", on_start, TRACKS},
    {"roctxRangeStop", on_stop, TRACKS},
    {"roctxProfilerPause", on_pause, TRACKS},
    {"roctxProfilerResume", on_resume, TRACKS},
    {"roctxNameHipStream", on_name_stream, TRACKS},
    {"roctxNameOsThread", on_name_thread, TRACKS},
    {0},
  },
};

const Platform annotations_platform = {
  .name = "annotations",
  .entries = (const Entry[]){
    {"hiptrace_mark", on_mark, TRACKS},
    {"hiptrace_range_start", on_start, TRACKS},
    {"hiptrace_range_stop", on_stop, TRACKS},
    {0},
  },
};

const Platform python_platform = {.name = "python", .import = python_import, .entries = (const Entry[]){{0}}};

static void import_hsa(Runtime *runtime, Finder *find) { runtime->system_info = find("hsa_system_get_info"); }

// Here an event is the signal that a piece of a copy completes.
const Platform hsa_platform = {
  .name = "hsa",
  .import = import_hsa,
  .entries = (const Entry[]){
    {"hsa_amd_memory_async_copy", on_engine_copy, BARE, .event = 8},
    {"hsa_amd_memory_async_copy_on_engine", on_engine_copy, BARE, .event = 8},
    {"hsa_amd_memory_async_copy_rect", on_engine_copy, BARE, .event = 10},
    {"hsa_amd_profiling_get_async_copy_time", on_engine_copy_time, BARE},
    {0},
  },
};

const Platform libc_platform = {.name = "libc", .entries = (const Entry[]){{"_exit", on_quick_exit, ALWAYS | BARE}, {0}}};
