// Gives each distinct stack an id, and tells the recorder its frames the first time.
#pragma once
#include "python.h"

// Of the thread that made the call. With --no-stacks it is that of the call's site, or 0.
uint32_t stack_id(const Call *call);
// Of Python frames that were read from another thread, below a remark such as REMARK_GIL, or 0.
uint32_t sampled_stack_id(uint16_t epoch, const PythonFrame *frames, size_t count, uint32_t remark);
