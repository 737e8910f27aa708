// Keeps timing within an overhead budget, by timing a fair share of each kernel's launches.
#pragma once
#include "devices.h"

bool sampling_picks(const Event *event, const Device *device);
