// What the tracer keeps for each stream that the program uses.
#pragma once
#include "devices.h"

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
  uint32_t marker_count;
  uint32_t bound_id;  // equals id once a bound launch here carries a start event, to become the reference

  // The collector's own.
  Timer *first, *last;
  Stream *next_busy;
  uint32_t collected_id;  // the rest are of this stream
  int64_t last_marker_gpu_ns, last_end_ns;
  bool last_was_marker;
  int64_t waiting_since_ns, flushed_ns;  // for activity records
  bool is_drained;                       // it had no work left at the last flush
};

// The handle that stands for what the program passed, in the calls that we make ourselves.
void *stream_handle(const Call *call, void *passed);
// NULL for a stream that the runtime does not know.
Stream *stream_of(const Call *call, void *handle);
bool stream_is_capturing(const Call *call, Stream *stream, void *handle);
// Work that is not timed went to the stream, so the next must not be measured from the last marker.
void stream_break_chain(Stream *stream);
// HIP holds a stream's activity records back until something flushes it. This does, where that is safe, now and then.
void stream_flush(Stream *stream, uint32_t stream_id, int64_t now);
// Around every call that has the flag ALTERS_STREAM, recorded or not.
void streams_begin_altering(const Call *call);
void streams_end_altering(void);
void stream_describe(const Stream *stream, Event *event);
