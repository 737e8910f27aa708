// Sends the kernels, copies and fills that were reported inside a replay. For the collector.
#pragma once
#include "timers.h"

void graph_work_send(Timer *replay, int64_t host_minus_report_ns);
