// The communicators of RCCL and NCCL: what tells each apart on all its ranks, and how far it has counted.
// They are followed between recordings too, so that a later one finds the counts right.
#pragma once
#include "../core/call.h"

// What the tracer asks the library. It is the `own` of its Runtime.
typedef struct {
  int (*size)(void *handle, int *), (*rank)(void *handle, int *), (*ordinal)(void *handle, int *);
} Questions;

// A copy of what is known of one. Figures that are not are -1.
typedef struct {
  uint32_t id;  // never given out twice, as handles are; 0 if there is no communicator
  int size, ordinal;
} Communicator;

// Each of these is counted apart on a communicator, the second and third also for each peer.
enum { SERIES_COLLECTIVES, SERIES_SENDS, SERIES_RECEIVES, SERIES_SPLITS, SERIES_SHRINKS };

// Counts the captures that began while nothing was recorded. Their graphs may hold collectives that nobody can count.
extern _Atomic uint32_t unseen_capture_count;

// The library has stored a new handle at this place, or is going to. A key of 0 is unknown.
void communicator_expect(const Call *call, void **place, uint64_t key);
// After the call that ends this thread's group. If it succeeded, those handles are there and ready.
void communicators_settle_expected(const Call *call);
// The program is about to use the handle, so the library may be asked about it. One not met before has no key.
Communicator communicator_of(const Call *call, void *handle);
// The key of the next child in that series. All its ranks have the same detail, such as their color.
uint64_t communicator_child_key(void *parent, uint8_t series, uint64_t counted_detail, uint64_t detail);
// Counts one more, and returns its number from 1, or 0 if the count is not known.
uint32_t communicator_count(const Call *call, uint32_t id, uint8_t series, int peer);
// A graph has one of its collectives, whose replays only this recording can count.
void communicator_note_capture(const Call *call, uint32_t id);
// This rank may no longer be in step with the others.
void communicator_lose_count(uint32_t id);
// Returns its id, or 0.
uint32_t communicator_id(void *handle);
void communicator_forget(void *handle);
