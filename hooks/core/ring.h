// The memory that a traced process shares with the recorder. hiptrace/capture/ring/layout.py mirrors this file, and a
// test holds the two together. The recorder keeps its own mapping, so records outlive the process.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RING_MAGIC 0x3630474e49525448  // "HTRING06": changes whenever this file or entry/resident.h does
#define RING_SLOTS (1u << 19)
#define EXITED (1u << 8)
#define FIRST_ID 8192  // the ids below name the hooks
#define TEXT_LIFETIME_IDS (1u << 17)  // so that a recorder can forget older texts
#define RING_SKIP_SLOTS (1u << 16)
#define RING_SEATS 4
#define RESULTS_PER_RECORD 3
#define NO_TICKET UINT64_MAX
#define BRANCH_STREAM 0x80000000u  // in a stream id: a queue that the runtime chose for a branch of a graph

// These five have the values of their namesakes in hiptrace/trace/model.py.
enum { KIND_KERNEL, KIND_COPY, KIND_FILL, KIND_REPLAY, KIND_WAIT, KIND_STREAM_WAIT, KIND_ALLOC, KIND_FREE,
       KIND_LOAD, KIND_RANGE, KIND_MARK, KIND_CALL, KIND_SAMPLE, KIND_COLLECTIVE };
enum { STATUS_TIMED, STATUS_FAILED, STATUS_UNTIMED, STATUS_UNFINISHED, STATUS_SAMPLED_OUT, STATUS_DONE };
enum { METHOD_NONE, METHOD_BOUND, METHOD_MARKERS, METHOD_CHAINED, METHOD_ACTIVITY, METHOD_AT_MOST };
enum { DIRECTION_UNKNOWN, DIRECTION_HOST_TO_DEVICE, DIRECTION_DEVICE_TO_HOST, DIRECTION_DEVICE_TO_DEVICE,
       DIRECTION_HOST_TO_HOST };
enum { HOSTMEMORY_UNKNOWN, HOSTMEMORY_PINNED, HOSTMEMORY_PAGEABLE };

// Calls from which the recorder learns what is linked to what. In the trace their kind is KIND_CALL.
enum { KIND_EVENT_RECORD = 64, KIND_MAP, KIND_UNMAP, KIND_RETAIN, KIND_RESET };

enum { TYPE_EVENT, TYPE_RETURN, TYPE_RESULTS, TYPE_FACT, TYPE_TEXT };

// A fact is sent once a recording, before the first event that needs it. Comments give numbers; texts.
enum {
  FACT_TEXT,         // id; text
  FACT_KERNEL,       // id, link-time address, device, registers, LDS bytes, scratch bytes, mapping; name, binary,
                     // demangled name
  FACT_SITE,         // id, link-time address, mapping; binary
  FACT_THREAD,       // tid; name
  FACT_DEVICE,       // id, ordinal, compute units, wave size; name, architecture, bus id, UUID
  FACT_STREAM,       // id, device, is null, is blocking, handle
  FACT_STREAM_NAME,  // handle; name
  FACT_RUNTIME,      // ; name and version
  FACT_PAUSE,        // is paused, time
  FACT_IMAGE,        // ; a loaded module's bytes
  FACT_IMAGE_FILE,   // ; a loaded module's path
  FACT_NOTE,         // ; a sentence for the user
  FACT_STREAM_END,   // handle
  FACT_CODE,         // id, Python's minor version, first line, first traceable position, and of its name and its file the
                     // bytes and the bytes of a character; name, file and line table, with nothing between them
  FACT_STACK,        // id, the id of the call's site; StackFrames, the innermost first
  FACT_CAPTURED,     // the ids of a capture, of its next kernel, and of the stack that launched that
  FACT_COMMUNICATOR, // id, key, size, rank
  FACT_COLLECTIVE,   // id, communicator, type, peer, count, count of the larger buffer, and in a graph the ids of the stack
                     // that captured it and of its kernel
};

// A frame is a position in a Python code object, a native site, or a remark that stands for no code.
typedef struct {
  uint32_t id;
  int32_t position;
} StackFrame;
enum { POSITION_OF_NATIVE = -2, POSITION_OF_REMARK = -3 };
enum { REMARK_LEFT_OUT = 1, REMARK_GIL, REMARK_COLLECTING };

// Its position in the ring is its ticket, by which its return and result find it. An id of 0 means none.
typedef struct {
  uint8_t kind, status;
  union {
    uint8_t direction;
    uint8_t stratum;  // when sampling, gives it an op of its own: a hash of the launches before it, or of its graph
    uint8_t outlives_context;  // of an allocation
  };
  uint8_t host_memory;
  uint8_t blocking, device;
  uint16_t api;
  union { uint32_t error, capture; };  // capture: of a kernel in a graph
  uint32_t tid, stream, name;
  uint32_t origin;  // a stack or a site; in a graph, the replay's
  // The place counts from 1, and is 0 where branches leave it open.
  union { uint32_t shared_bytes, place_in_capture, collective; };
  union {
    struct { uint32_t grid[3], block[3]; };  // of a kernel that has a tid
    struct {
      uint64_t bytes;
      uint64_t link;    // an allocation's address or handle, a GPU event, a range's id, or a replay's ticket
      union {
        uint64_t handle;  // of the allocation that is mapped at link
        // Of a collective. The second tells a graph's kernels apart, and is 0 where they are not going to be sent.
        struct { uint32_t sequence, kernel_number; };
      };
    };
  };
  int64_t start_ns, end_ns;  // of the call; with no tid, of work inside a graph
} Event;

typedef struct {
  uint64_t ticket;  // or, with by_id, the id of a range
  int64_t end_ns;
  uint32_t error, by_id;
  uint32_t gave_up;  // a polling loop ended before what it waited for, or a collective was only rehearsed
  // Of a collective: the ticket of the work that carries it, and where that ran.
  uint32_t stream;
  uint64_t carrier;
  uint8_t device;
} Return;

typedef struct {
  uint64_t ticket;
  int64_t start_ns;
  uint64_t duration_ns : 48;
  uint64_t is_provisional : 8;  // an estimate, which an exact result will replace
  uint64_t method : 8;          // METHOD_NONE: it could not be timed after all
} Result;

typedef struct {
  uint32_t what, text_bytes;  // the texts follow in TYPE_TEXT records, with a NUL between them
  int64_t numbers[8];
} Fact;

typedef struct {
  _Atomic uint32_t stamp;  // the low bits of position + 1, stored last
  uint8_t type, count;     // count: of results
  uint16_t epoch;
  union {
    Event event;
    Return returned;
    Result results[RESULTS_PER_RECORD];
    Fact fact;
    char text[72];
  };
} Record;

// A recorder's place at the ring. There are several, so that one recording can run inside another.
typedef struct {
  _Atomic uint32_t holder;  // a robust futex: the kernel clears the thread id in it if the recorder dies
  uint32_t pid, fd;         // where another recorder can open the ring
  uint32_t stage;
  uint64_t tail;
} Seat;

typedef struct {
  uint64_t magic;
  // Set by the recorders.
  _Atomic uint32_t epoch;  // numbers the recording, from 1 to 65535; 0 while there is none
  _Atomic uint32_t last_epoch, paused, no_timing, overhead_ppm, filters;
  _Atomic uint64_t tail;   // of the slowest
  _Atomic uint32_t joins;  // counts those that came to a running recording, and so need every fact again
  _Atomic uint32_t no_stacks;
  // Set by the process.
  _Alignas(64) _Atomic uint64_t head;
  _Alignas(64) _Atomic uint64_t dropped_launches;
  _Atomic uint64_t dropped_others, adjusted_times, registered_kernels, registered_variables;
  _Atomic int64_t first_drop_ns, last_drop_ns;
  _Atomic uint32_t exit_status;  // with EXITED, or 0 until then
  _Alignas(64) Seat seats[RING_SEATS];
  _Alignas(4096) _Atomic uint32_t skip[RING_SKIP_SLOTS];  // skip[id % size] == id: do not time that kernel
  Record records[RING_SLOTS];
} Ring;

// Maps a ring from a file, or from private memory if fd is -1, in place of the old one if there is one. Returns NULL
// on failure.
Ring *ring_map(Ring *old, int fd);
// The first recorder that is still alive, or NULL.
const Seat *ring_live_seat(const Ring *ring);
// Takes the page faults of the ring's first lap ahead of the writers. For one thread to call, often.
void ring_prepare_pages(Ring *ring);
// Events stop short of a full ring, which leaves room for the facts and results of those already in it.
bool ring_has_room(Ring *ring);
void ring_count_drop(Ring *ring, uint8_t kind, int64_t now_ns);
// Returns its ticket, or NO_TICKET if it was dropped and counted.
uint64_t ring_put_event(Ring *ring, uint16_t epoch, const Event *event);
bool ring_put(Ring *ring, uint16_t epoch, uint8_t type, uint8_t count, const void *body, size_t bytes);
bool ring_put_fact(Ring *ring, uint16_t epoch, Fact fact, const void *text, size_t text_bytes);
