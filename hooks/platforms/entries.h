// Shorthand for the tables of entry points.
#pragma once
#include "../handlers/handlers.h"
#include "platforms.h"

#define TO_DEVICE .direction = DIRECTION_HOST_TO_DEVICE
#define TO_HOST .direction = DIRECTION_DEVICE_TO_HOST
#define ON_DEVICE .direction = DIRECTION_DEVICE_TO_DEVICE
// A blocking call, and its Async form whose stream is at the given position. `tail` follows the name of both.
#define BOTH(name, tail, handle, stream_position, ...) \
  {name tail, handle, BLOCKING, __VA_ARGS__}, {name "Async" tail, handle, .stream = stream_position, __VA_ARGS__}
// A call whose work on its stream is not timed, and must not be counted into the next kernel.
#define ON_STREAM(name, stream_position) {name, on_stream_work, .stream = stream_position}
// For the patterns of functions that are only watched.
#define WATCH(pattern, watch_flags) {pattern, NULL, watch_flags}
