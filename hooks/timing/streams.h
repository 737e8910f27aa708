// What the tracer keeps for each stream that the program uses.
#pragma once
#include "timers.h"

// What is known of the work before a timer on its stream.
typedef struct {
  uint32_t stream_id;
  int64_t event_gpu_ns;  // of the last end event, or INT64_MIN
  int64_t end_ns;        // on the host's clock, as it was sent
  bool was_marker;       // that event was a marker, and nothing has come since
} Predecessor;

// Never freed, so a stale pointer is harmless: one that is out of use is given to the next new stream.
struct Stream {
  _Atomic(Stream *) next;
  _Atomic uintptr_t key, owner;  // the handle, or the device of a null or per-thread stream; the latter's thread
  _Atomic uint32_t epoch;        // 0 once destroyed
  _Atomic uint32_t announced_edition;
  uint32_t id, life;
  Device *device;
  void *handle;
  // Asking costs time that grows with the number of streams, so it is done only after a call that can start one.
  _Atomic bool may_be_capturing;
  // Held from a launch to its marker, so that the collector sees timers in the order that the GPU runs them.
  pthread_mutex_t lock;
  int64_t last_submit_ns;
  uint64_t chained_count;
  uint32_t marker_count;
  uint32_t bound_id;  // equals id once a bound launch here carries a start event, to become the reference

  // The collector's and the runtime's reporting thread's, on a cache line that launches do not touch.
  _Alignas(64) Timer *first, *last;
  Stream *next_busy;
  Predecessor collected;
  Timer *last_previewed;  // the newest that has a provisional result, and what comes before the next
  Predecessor previewed;
  int64_t looked_ahead_ns, flushed_ns, waiting_since_ns;
  int64_t drained_ns;                       // when a flush last found it empty
  int64_t ended_call_ns, reported_call_ns;  // the latest calls whose work is known to have ended, and was reported
};

// The handle that stands for what the program passed, in the calls that we make ourselves.
void *stream_handle(const Call *call, void *passed);
static inline void *stream_argument(const Call *call) { return stream_handle(call, pointer_at(call, call->entry->stream)); }
// NULL for a stream that the runtime does not know.
Stream *stream_of(const Call *call, void *handle);
// NULL unless the latest recording has met it.
Stream *stream_known_as(void *handle);
void stream_describe(const Stream *stream, Event *event);
bool stream_is_capturing(const Call *call, Stream *stream, void *handle);
// Work that is not timed went to the stream, so the next must not be measured from the last marker.
void stream_break_chain(Stream *stream);
// Whether the stream that the timer's work went to has been destroyed, which waits for that work.
bool stream_has_ended(const Timer *timer);

// HIP holds a stream's activity records back until something flushes it, which is not safe on every stream.
bool stream_can_be_flushed(const Stream *stream);
// Now and then. With is_last, the program is about to end or to reset the device, and no order matters any more.
void stream_flush(Timer *timer, int64_t now, bool is_last);
// Around a call that may end a stream or begin its capture, recorded or not, and around a query.
void streams_hold_flushes(void);
void streams_allow_flushes(void);
