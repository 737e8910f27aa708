// The seam between the tracer and a platform: one table of entry points, and a few functions.
#pragma once
#include "ring.h"

#define MAX_ARGUMENTS 14
#define MAX_DEVICES 64
#define MAX_RUNTIMES 24
#define MAX_HOOKS 8000
#define DEINITIALIZED 4
#define NOT_READY 600
#define PER_THREAD_STREAM ((void *)2)
#define HIP_VERSION(major, minor) ((major) * 10000000 + (minor) * 100000)
#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
// Words are read past the caller's arguments, and from frames that may have ended.
#define READS_OTHER_FRAMES __attribute__((no_sanitize("address")))
#define GOLDEN_RATIO 0x9e3779b97f4a7c15  // of 2^64: a product with it spreads a key over the high bits

typedef struct Call Call;
typedef struct Device Device;
typedef struct Runtime Runtime;
typedef void *GpuEvent;
typedef uint64_t Word;
// Every function that has a handler takes integers only, so one signature forwards them all: six words in registers,
// the rest on the stack. A dim3 takes two.
typedef Word Function(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

enum {
  ALWAYS = 1 << 0,            // handled with no recording on, too
  TRACKS = 1 << 1,            // handled while paused, too
  BARE = 1 << 2,              // handled at once, also inside another call, a signal handler or the loader
  RECORDED = 1 << 3,          // goes into the trace, though it is handled ALWAYS or only watched
  BLOCKING = 1 << 4,          // the call waits for the GPU work that it makes
  HOST_POINTER = 1 << 5,      // the kernel is given by its registered host pointer, not by a function handle
  DIM3 = 1 << 6,              // grid and block are dim3 values, not three arguments each
  WORK_ITEMS = 1 << 7,        // the grid counts work-items
  BINDABLE = 1 << 8,          // an Ext launch can stand in for it
  PINNED = 1 << 9,            // allocates host memory
  OUTLIVES_CONTEXT = 1 << 10, // allocates memory that a reset does not free
  REPLAYS = 1 << 11,          // launches a HIP graph, which needs care for good: see timing/activity.c
  ALTERS_STREAM = 1 << 12,    // the collector must not flush a stream meanwhile, as one whose capture begins
  CAPTURES = 1 << 13,         // begins a capture
  // Of RCCL's and NCCL's functions.
  ENCLOSES = 1 << 14,            // the runtime's calls inside it are recorded too
  COUNT_OF_EACH_RANK = 1 << 15,  // the larger buffer holds the count once for each rank
  COUNT_LISTS = 1 << 16,         // the sizes are two lists, with a count for each rank
  // Of functions that are only watched.
  SUBMITS_NOTHING = 1 << 17,  // so the markers around it stay chained
  NO_STATUS = 1 << 18,        // what it returns is not an error of its own
  LEFT_ALONE = 1 << 19,       // it is not hooked
};

// How to handle one exported function. Positions count arguments from 1, so that 0 means none.
typedef struct {
  const char *name;
  void (*handle)(Call *);  // NULL for a function that is only watched: see handlers/watch.c
  uint32_t flags;
  uint8_t stream;
  uint8_t event;           // in an Ext launch its start event, which the stop event and any flags follow
  bool has_launch_flags;
  uint8_t to, from, copy_kind, direction;
  uint8_t size[3];         // multiplied together and with unit_bytes
  uint8_t unit_bytes;
  uint8_t communicator, data_type, peer;
  uint8_t series;          // in which a collective is counted
  const char *operation;   // its name in the trace
  // Fills in what stands in memory that the arguments point to, which is read only once the runtime has accepted it.
  void (*describe)(const Call *, Event *);
  const char *shown_as;    // the name in the trace, where the export's is mangled
} Entry;

typedef struct {
  char name[256], architecture[256], bus_id[32], uuid[48];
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
  const Entry *patterns;                 // for all other exports: shell patterns, of which the first that fits applies
  const char *per_thread_suffixes[3];    // spellings in which stream 0 is the thread's own
  bool has_legacy_handle;                // in those spellings too, stream 1 is the null stream
  bool has_call_sites;                   // the caller is the program, and not a runtime in between
  // How long a device takes to start work on a busy and an idle stream, in hundredths of what a marker takes.
  int busy_gap_percent, busy_fill_gap_percent, idle_gap_percent;
  int after_submit_ns;                   // how much longer than a marker's a launch call goes on after submitting
  bool submits_last;                     // a launch call that is slow without losing its CPU is slow before it submits
  bool shares_queues;                    // streams take turns on a few hardware queues
  void (*import)(Runtime *, Finder *);   // must not call the runtime, which may not be initialised
  void (*start)(Runtime *);              // at the program's first call: sets version, title and methods
  // A context owns events and streams: it is a device's ordinal + 1 in HIP, a CUcontext in CUDA, 0 if unknown.
  uintptr_t (*context_of)(Runtime *, void *stream);
  uintptr_t (*switch_context)(Runtime *, uintptr_t context);  // returns the one before
  int (*ordinal_of)(Runtime *, uintptr_t context);
  void (*describe_device)(Runtime *, int ordinal, DeviceInfo *);
  void (*describe_function)(Runtime *, Device *, void *function, KernelInfo *);
  bool (*has_primary_context)(Runtime *, int ordinal);
  // Before the program destroys a stream on which this many markers were recorded. May be NULL.
  void (*release_markers)(const Call *, Device *, void *stream, uint32_t marker_count);
  Memory (*memory_at)(Runtime *, const void *pointer, int *ordinal);
  const char *(*error_name)(Runtime *, int error);
} Platform;

// One loaded copy of a platform's library. A function that it lacks is NULL.
struct Runtime {
  const Platform *platform;
  void *some_code;
  _Atomic bool started, binds, distrusts_activity, has_launched;
  bool has_activity;
  bool bound_needs_report;  // a bound event gives only its kernel's end
  _Atomic uint32_t announced_edition;
  bool is_adopted, launches_block, has_sticky_errors;
  int version;
  int host_memory_type, array_memory_type;  // as the structs of 2D and 3D copies spell them
  unsigned event_flags;
  char title[48];
  _Atomic(Device *) devices[MAX_DEVICES];
  // Where HIP keeps its one activity callback, and how far a thread's correlation id lies from its thread pointer.
  _Atomic(void *) *activity_slot;
  intptr_t correlation_offset;
  _Atomic(void *) own_callback;                 // set once hiptrace has put it there
  _Atomic uint64_t agreed_count, failed_count;  // of its activity records
  _Atomic uint32_t replay_proofs, other_proofs;  // work that had events beside its records, to prove them
  _Atomic int64_t proving_since_ns;             // when the collector was first ready to read such work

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
  int (*bus_id)(char *, int bytes, int ordinal);
  int (*uuid)(uint8_t[16], int ordinal);
  // HIP only.
  int (*query_stream)(void *);
  int (*synchronize_stream)(void *);
  int (*capture_info)(void *stream, int *status, unsigned long long *id);
  int (*launch_host_function)(void *stream, void (*)(void *), void *argument);
  int (*peek_error)(void);
  int (*take_error)(void);
  const char *(*name_of_host_pointer)(const void *, void *stream);
  Function *ext_launch, *ext_module_launch;
  // HSA only.
  int (*system_info)(int attribute, void *value);
  void *own;  // what only the platform's file calls
};

enum { RELAXED_CAPTURE = 2 };
enum { ATTRIBUTE_LDS_BYTES = 1, ATTRIBUTE_SCRATCH_BYTES = 3, ATTRIBUTE_REGISTERS = 4 };

// Those that are hooked, in the order of their loading.
extern Runtime runtimes[MAX_RUNTIMES];
extern _Atomic size_t runtime_count;

static inline bool is_reporting_to_us(const Runtime *runtime) {
  return runtime->own_callback && *runtime->activity_slot == runtime->own_callback;
}
