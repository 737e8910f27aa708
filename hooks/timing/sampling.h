// Keeps timing within an overhead budget, by timing a fair share of each kernel's launches.
#pragma once
#include "devices.h"

// A hash of the kernel, its launch shape and its stratum.
uint16_t sampling_shape(const Event *event);
// Also sets a kernel's stratum.
bool sampling_picks(Thread *thread, Event *event, const Device *device);
void sampling_learn(uint16_t shape, int64_t duration_ns);
