#include "streams.h"

#include <stdlib.h>

#include "reporter.h"
#include "session.h"

#define BUCKET_BITS 8
#define NON_BLOCKING 1
#define FLUSH_INTERVAL_NS 40000000

static _Atomic(Stream *) buckets[1 << BUCKET_BITS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t alterations = PTHREAD_RWLOCK_INITIALIZER;  // the collector's flush is the writer

static _Atomic(Stream *) *bucket_of(uintptr_t key, uintptr_t owner) {
  return &buckets[(key + owner) * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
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

static Stream *free_stream(uintptr_t key, uintptr_t owner, Device *device, uint16_t epoch) {
  _Atomic(Stream *) *bucket = bucket_of(key, owner);
  for (Stream *stream = *bucket; stream; stream = stream->next)
    if (!is_current(stream, epoch) && !is_current(stream, (uint16_t)ring->epoch ?: epoch)) return stream;
  Stream *stream = calloc(1, sizeof *stream);
  if (!stream) return NULL;
  stream->lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  stream->device = device;
  stream->next = *bucket;
  *bucket = stream;
  return stream;
}

static void announce_stream(const Call *call, Stream *stream, void *handle, uint32_t edition) {
  unsigned flags = 0;
  if (handle > PER_THREAD_STREAM && call->runtime->stream_flags)
    succeeded(call, call->runtime->stream_flags(handle, &flags));
  Device *device = stream->device;
  if (handle && !(flags & NON_BLOCKING)) device->has_blocking_streams = true;
  device_announce(device, call->epoch);
  Fact fact = {FACT_STREAM, .numbers = {stream->id, device->id, !handle, !(flags & NON_BLOCKING), (intptr_t)handle}};
  if (ring_put_fact(ring, call->epoch, fact, NULL, 0)) stream->announced_edition = edition;
}

static Stream *add_stream(const Call *call, void *handle, Device *device, uintptr_t key, uintptr_t owner) {
  static uint32_t last_id;
  pthread_mutex_lock(&table_lock);
  Stream *stream = find_stream(key, owner, call->epoch);
  if (!stream && ring_has_room(ring) && (stream = free_stream(key, owner, device, call->epoch))) {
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
    stream->epoch = call->epoch;
  }
  pthread_mutex_unlock(&table_lock);
  return stream;
}

void *stream_handle(const Call *call, void *passed) {
  // 1 is the legacy name of the null stream, which some runtimes take for a pointer.
  if ((uintptr_t)passed > 1) return passed;
  bool is_legacy_in_cuda = passed && call->runtime->platform == &cuda_platform;
  return *call->hook->suffix && !is_legacy_in_cuda ? PER_THREAD_STREAM : NULL;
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
  if (!succeeded(call, call->runtime->is_capturing(handle, &status))) return false;
  if (stream && !status) stream->may_be_capturing = false;
  return status;
}

void stream_break_chain(Stream *stream) {
  if (stream && stream->device->chained_stream) stream->device->chained_stream = NULL;
}

static bool may_flush(const Stream *stream) {
  Runtime *runtime = stream->device->runtime;
  // A flush of the null stream would make the blocking streams wait for each other.
  if (!stream->handle) return !stream->device->has_blocking_streams;
  int status = 0;
  return stream->handle != PER_THREAD_STREAM && !runtime->is_capturing(stream->handle, &status) && !status;
}

void stream_flush(Stream *stream, uint32_t stream_id, int64_t now) {
  Device *device = stream->device;
  Runtime *runtime = device->runtime;
  if (now - stream->flushed_ns < FLUSH_INTERVAL_NS || pthread_rwlock_trywrlock(&alterations)) return;
  stream->flushed_ns = now;
  stream->is_drained = false;
  if (is_current(stream, (uint16_t)ring->last_epoch) && stream->id == stream_id && may_flush(stream)) {
    runtime->platform->switch_context(runtime, device->context);
    stream->is_drained = !runtime->query_stream(stream->handle);
  }
  pthread_rwlock_unlock(&alterations);
}

void streams_begin_altering(const Call *call) {
  bool is_destroy = call->entry->handle == on_destroy_stream;
  if (is_destroy) reporter_before_destroy(call, pointer_at(call, 1));
  pthread_rwlock_rdlock(&alterations);
  // Just after a recording, the collector still flushes its streams.
  if (call->epoch || !is_destroy) return;
  Stream *stream = find_stream(call->argument[1], 0, (uint16_t)ring->last_epoch);
  if (stream) stream->epoch = 0;
}

void streams_end_altering(void) { pthread_rwlock_unlock(&alterations); }

void stream_describe(const Stream *stream, Event *event) {
  if (!stream) return;
  event->stream = stream->id;
  event->device = stream->device->id;
}

static void *handle_argument(const Call *call) { return stream_handle(call, pointer_at(call, call->entry->stream)); }

void on_stream_work(Call *call) {
  void *handle = handle_argument(call);
  // A stream that is not yet known has no chain, and is not worth a lane.
  if (handle > PER_THREAD_STREAM) stream_break_chain(find_stream((uintptr_t)handle, 0, call->epoch));
  else devices_break_chains();
  forward(call);
}

void on_begin_capture(Call *call) {
  void *handle = handle_argument(call);
  Stream *stream = handle ? stream_of(call, handle) : NULL;
  forward(call);
  if (stream) stream->may_be_capturing = true;
}

void on_destroy_stream(Call *call) {
  // Before, because another thread may be given the same handle before this call returns.
  Stream *stream = find_stream(call->argument[1], 0, call->epoch);
  const Platform *platform = call->runtime->platform;
  if (stream && stream->marker_count && platform->release_markers && !stream_is_capturing(call, stream, pointer_at(call, 1)))
    platform->release_markers(call, stream->device, pointer_at(call, 1), stream->marker_count);
  if (stream) stream->epoch = 0;
  ring_put_fact(ring, call->epoch, (Fact){FACT_STREAM_END, .numbers = {(int64_t)call->argument[1]}}, NULL, 0);
  forward(call);
}
