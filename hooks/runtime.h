// The seam between the tracer and a platform: one table of entry points, and a few functions.
#pragma once
#include "ring.h"

#define MAX_ARGUMENTS 14
#define MAX_DEVICES 64
#define NOT_READY 600
#define PER_THREAD_STREAM ((void *)2)
#define EXPORT __attribute__((visibility("default")))

typedef struct Call Call;
typedef struct Device Device;
typedef struct Runtime Runtime;
typedef void *GpuEvent;
typedef uint64_t Word;
// Every hooked function takes integers only, so one signature forwards them all: six words in registers, the rest
// on the stack. A dim3 takes two.
typedef Word Function(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

enum {
  ALWAYS = 1 << 0,       // handled with no recording on, too
  TRACKS = 1 << 1,       // handled while paused, too
  BLOCKING = 1 << 2,     // the call waits for the GPU work that it makes
  HOST_POINTER = 1 << 3, // the kernel is given by its registered host pointer, not by a function handle
  DIM3 = 1 << 4,         // grid and block are dim3 values, not three arguments each
  WORK_ITEMS = 1 << 5,   // the grid counts work-items
  BINDABLE = 1 << 6,     // an Ext launch can stand in for it
  PINNED = 1 << 7,       // allocates or frees host memory
  PITCHED = 1 << 8,      // the row size is returned, through the argument that size[0] names
  REPLAYS = 1 << 9,      // launches a HIP graph, which needs care for good: see activity.c
  BARE = 1 << 10,        // runs in signal handlers or inside the loader, where thread-local storage is not safe
  ALTERS_STREAM = 1 << 11,  // may end a stream or begin its capture, which the collector's flush must not meet
};

// How to handle one exported function. Positions count arguments from 1, so that 0 means none.
typedef struct {
  const char *name;
  void (*handle)(Call *);
  uint16_t flags;
  uint8_t stream;
  uint8_t events;          // of an Ext launch: start, then stop, then flags unless it has none
  bool has_launch_flags;
  uint8_t to, from, copy_kind, direction;
  uint8_t size[3];         // multiplied together and with unit_bytes
  uint8_t unit_bytes;
  uint8_t extent_offset, extent_rank;  // the sizes stand in the struct that is the first argument
  const char *shown_as;    // the name in the trace, where the export's is mangled
} Entry;

typedef struct {
  char name[256], architecture[256];
  int ordinal, compute_units, wave_size;
} DeviceInfo;

typedef struct {
  const char *name;
  int registers, lds_bytes, scratch_bytes;
} KernelInfo;

typedef enum { MEMORY_UNKNOWN, MEMORY_DEVICE, MEMORY_PINNED, MEMORY_PAGEABLE } Memory;

typedef void *Finder(const char *name);

typedef struct {
  const char *name;
  const Entry *entries;                  // ends with an empty one
  const char *per_thread_suffixes[3];    // spellings in which stream 0 is the thread's own
  bool has_call_sites;                   // the caller is the program, and not a runtime in between
  // How long a device takes to start work on a busy and an idle stream, in hundredths of what a marker takes.
  int busy_gap_percent, busy_fill_gap_percent, idle_gap_percent;
  int after_submit_ns;                   // how much longer than a marker's a launch call goes on after submitting
  void (*import)(Runtime *, Finder *);   // must not call the runtime, which may not be initialised
  void (*start)(Runtime *);              // at the program's first call: sets version, title and methods
  // A context owns events and streams: it is a device's ordinal + 1 in HIP, a CUcontext in CUDA, 0 if unknown.
  uintptr_t (*context_of)(Runtime *, void *stream);
  uintptr_t (*switch_context)(Runtime *, uintptr_t context);  // returns the one before
  void (*describe_device)(Runtime *, uintptr_t context, DeviceInfo *);
  void (*describe_function)(Runtime *, Device *, void *function, KernelInfo *);
  bool (*has_primary_context)(Runtime *, int ordinal);
  // Before the program destroys a stream on which this many markers were recorded. May be NULL.
  void (*release_markers)(const Call *, Device *, void *stream, uint32_t marker_count);
  Memory (*memory_at)(Runtime *, const void *pointer);
  const char *(*error_name)(Runtime *, int error);
} Platform;

// One loaded copy of a platform's library. A function that it lacks is NULL.
struct Runtime {
  const Platform *platform;
  void *some_code;
  _Atomic bool started, binds, distrusts_activity;
  bool has_activity;
  bool bound_needs_report;  // a bound event gives only its kernel's end
  _Atomic uint32_t announced_edition;
  bool is_adopted, launches_block, has_sticky_errors;
  int version;
  unsigned event_flags;
  char title[48];
  _Atomic(Device *) devices[MAX_DEVICES];
  // Where HIP keeps its one activity callback, and how far a thread's correlation id lies from its thread pointer.
  _Atomic(void *) *activity_slot;
  intptr_t correlation_offset;
  uint64_t agreed_count, failed_count;  // of its activity records

  // The same in both platforms.
  int (*get_version)(int *);
  int (*create_event)(GpuEvent *, unsigned flags);
  int (*destroy_event)(GpuEvent);
  int (*record_event)(GpuEvent, void *stream);
  int (*elapsed_ms)(float *, GpuEvent, GpuEvent);
  int (*create_stream)(void **, unsigned flags, int priority);
  int (*destroy_stream)(void *);
  int (*stream_flags)(void *, unsigned *);
  int (*is_capturing)(void *, int *);
  int (*exchange_capture_mode)(int *);
  int (*device_attribute)(int *, int attribute, int ordinal);
  int (*function_attribute)(int *, int attribute, void *function);
  // HIP only.
  int (*query_stream)(void *);
  int (*synchronize_stream)(void *);
  int (*launch_host_function)(void *stream, void (*)(void *), void *argument);
  int (*peek_error)(void);
  int (*take_error)(void);
  const char *(*name_of_host_pointer)(const void *, void *stream);
  Function *ext_launch, *ext_module_launch;
  void *own;  // what only the platform's file calls
};

enum { RELAXED_CAPTURE = 2 };
enum { ATTRIBUTE_LDS_BYTES = 1, ATTRIBUTE_SCRATCH_BYTES = 3, ATTRIBUTE_REGISTERS = 4 };

extern const Platform hip_platform, cuda_platform, roctx_platform, libc_platform, loader_platform;
extern const Entry hip_entries[], cuda_entries[];
