// What HSA's copy engines took over each piece of a copy.
//
// HIP's record of a copy runs from its first packet to its last, so it includes the host's staging and pinning, and
// waits for other engines. But HIP gives each piece a signal, and later asks HSA for that signal's times.
#pragma once
#include "../core/call.h"

// Handlers of the calls that submit a piece, and of the one that reads its times.
void on_engine_copy(Call *call), on_engine_copy_time(Call *call);
