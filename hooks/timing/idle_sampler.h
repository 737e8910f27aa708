// While the GPU idles, samples the Python stack of the thread that launched last. That thread is never stopped.
#pragma once
#include "../core/call.h"

// After each call that gave the GPU work.
void idle_sampler_note_work(const Call *call);
