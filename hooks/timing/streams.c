#include "streams.h"

#include <stdlib.h>
#include <string.h>

#include "../core/session.h"
#include "reporter.h"

#define BUCKET_BITS 8
#define NON_BLOCKING 1
#define FLUSH_INTERVAL_NS 40000000
#define MAX_FLUSH_WAIT_NS 200000

static _Atomic(Stream *) buckets[1 << BUCKET_BITS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t alterations = PTHREAD_RWLOCK_INITIALIZER;  // the collector's flush is the writer

static _Atomic(Stream *) *bucket_of(uintptr_t key, uintptr_t owner) {
  return &buckets[(key + owner) * GOLDEN_RATIO >> (64 - BUCKET_BITS)];
}

// What was learned in an earlier recording is void, because streams came and went unseen since.
static bool is_current(const Stream *stream, uint16_t epoch) {
  return stream->epoch == epoch && stream->life == stream->device->life;
}

static Stream *find_stream(uintptr_t key, uintptr_t owner, uint16_t epoch) {
  for (Stream *stream = *bucket_of(key, owner); stream; stream = stream->next)
    if (is_current(stream, epoch) && stream->key == key && stream->owner == owner) return stream;
  return NULL;
}

static Stream *take_entry(uintptr_t key, uintptr_t owner, Device *device, uint16_t epoch) {
  _Atomic(Stream *) *bucket = bucket_of(key, owner);
  for (Stream *stream = *bucket; stream; stream = stream->next)
    if (!is_current(stream, epoch) && !is_current(stream, (uint16_t)ring->epoch ?: epoch)) return stream;
  Stream *stream = aligned_alloc(_Alignof(Stream), sizeof *stream);
  if (!stream) return NULL;
  memset(stream, 0, sizeof *stream);
  stream->lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  stream->device = device;
  stream->next = *bucket;
  *bucket = stream;
  return stream;
}

static void announce_stream(const Call *call, Stream *stream, void *handle, uint32_t edition) {
  unsigned flags = 0;
  if (handle > PER_THREAD_STREAM && call->runtime->stream_flags)
    SUCCEEDS(call, call->runtime->stream_flags(handle, &flags));
  Device *device = stream->device;
  if (handle && !(flags & NON_BLOCKING)) device->has_blocking_streams = true;
  device_announce(device, call->epoch);
  Fact fact = {FACT_STREAM, .numbers = {stream->id, device->id, !handle, !(flags & NON_BLOCKING), (intptr_t)handle}};
  if (ring_put_fact(ring, call->epoch, fact, NULL, 0)) stream->announced_edition = edition;
}

static Stream *add_stream(const Call *call, void *handle, Device *device, uintptr_t key, uintptr_t owner) {
  static uint32_t last_id;
  call_begins_setup(call);
  pthread_mutex_lock(&table_lock);
  Stream *stream = find_stream(key, owner, call->epoch);
  if (!stream && ring_has_room(ring) && (stream = take_entry(key, owner, device, call->epoch))) {
    stream->epoch = 0;
    stream->key = key;
    stream->handle = handle;
    stream->owner = owner;
    stream->id = last_id = last_id % (BRANCH_STREAM - 1) + 1;
    stream->device = device;
    stream->life = device->life;
    stream->may_be_capturing = handle != NULL;
    stream_break_chain(stream);
    stream->announced_edition = stream->marker_count = 0;
    stream->chained_count = 0;
    stream->epoch = call->epoch;
  }
  pthread_mutex_unlock(&table_lock);
  return stream;
}

void *stream_handle(const Call *call, void *passed) {
  // 1 is the legacy name of the null stream, which some runtimes take for a pointer.
  if ((uintptr_t)passed > 1) return passed;
  bool is_legacy = passed && call->runtime->platform->has_legacy_handle;
  return call->hook->is_per_thread && !is_legacy ? PER_THREAD_STREAM : NULL;
}

Stream *stream_of(const Call *call, void *handle) {
  Device *device = NULL;
  uintptr_t key = (uintptr_t)handle, owner = handle == PER_THREAD_STREAM ? call->thread->tid : 0;
  if (handle <= PER_THREAD_STREAM && !(key = (uintptr_t)(device = device_of(call, NULL)))) return NULL;
  if (owner) reporter_before_thread_exit(call->runtime);
  Stream *stream = find_stream(key, owner, call->epoch);
  if (!stream && (device = device ?: device_of(call, handle))) stream = add_stream(call, handle, device, key, owner);
  uint32_t edition = session_edition(call->epoch);
  if (stream && stream->announced_edition != edition) announce_stream(call, stream, handle, edition);
  return stream;
}

bool stream_is_capturing(const Call *call, Stream *stream, void *handle) {
  if (!handle || (stream && !stream->may_be_capturing) || !call->runtime->is_capturing) return false;
  int status = 0;
  if (!SUCCEEDS(call, call->runtime->is_capturing(handle, &status))) return false;
  if (stream && !status) stream->may_be_capturing = false;
  return status;
}

void stream_break_chain(Stream *stream) {
  if (stream && stream->device->chained_stream) stream->device->chained_stream = NULL;
}

Stream *stream_known_as(void *handle) { return find_stream((uintptr_t)handle, 0, (uint16_t)ring->last_epoch); }

void stream_describe(const Stream *stream, Event *event) {
  if (!stream) return;
  event->stream = stream->id;
  event->device = stream->device->id;
}

bool stream_can_be_flushed(const Stream *stream) {
  // A flush of the null stream would make the blocking streams wait for each other.
  return stream->handle ? stream->handle != PER_THREAD_STREAM : !stream->device->has_blocking_streams;
}

bool stream_has_ended(const Timer *timer) {
  return !is_current(timer->stream, timer->use.epoch) || timer->stream->id != timer->use.stream_id;
}

static bool is_in_capture(const Stream *stream) {
  int status = 0;
  return stream->handle && (stream->device->runtime->is_capturing(stream->handle, &status) || status);
}

// HIP 7 flushes only in a query that finds work unfinished. So a stream that has run dry gets a marker first, which
// is then waited for, lest the program's own query find it.
static void flush_drained(Timer *timer) {
  Runtime *runtime = timer->device->runtime;
  void *handle = timer->stream->handle;
  if (!timer->flusher && runtime->create_event(&timer->flusher, runtime->event_flags)) return;
  timer->was_on_stream = true;
  if (runtime->record_event(timer->flusher, handle)) return;
  int64_t deadline_ns = now_ns() + MAX_FLUSH_WAIT_NS;
  while (runtime->query_stream(handle) == NOT_READY && now_ns() < deadline_ns) continue;
}

void stream_flush(Timer *timer, int64_t now, bool is_last) {
  Stream *stream = timer->stream;
  Runtime *runtime = timer->device->runtime;
  if (now - stream->flushed_ns < FLUSH_INTERVAL_NS || pthread_rwlock_trywrlock(&alterations)) return;
  stream->flushed_ns = now;
  bool is_safe = stream_can_be_flushed(stream) || (is_last && !stream->handle);
  if (is_safe && !stream_has_ended(timer) && timer->use.epoch == ring->last_epoch && !is_in_capture(stream)) {
    runtime->platform->switch_context(runtime, timer->device->context);
    if (!runtime->query_stream(stream->handle)) {
      stream->drained_ns = now;
      if (runtime->bound_needs_report && timer->use.kind != KIND_REPLAY) flush_drained(timer);
    }
  }
  pthread_rwlock_unlock(&alterations);
}

void streams_hold_flushes(void) { pthread_rwlock_rdlock(&alterations); }
void streams_allow_flushes(void) { pthread_rwlock_unlock(&alterations); }
