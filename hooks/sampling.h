// Keeps timing within an overhead budget, by timing a fair share of each kernel's launches.
#pragma once
#include "devices.h"

// A hash of the kernel and its launch shape.
uint16_t sampling_shape(const Event *event);
bool sampling_picks(const Event *event, const Device *device);
void sampling_learn(uint16_t shape, int64_t duration_ns);
