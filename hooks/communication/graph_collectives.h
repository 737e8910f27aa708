// The collectives that were captured into each graph, which count and are sent again at each of its replays.
// A key is a graph's handle or, while it goes on, the complement of a capture's id.
#pragma once
#include "collectives.h"

void graph_collectives_add(const Call *call, uint64_t capture_id, const Collective *collective);
// Replaces what the second key had.
void graph_collectives_copy(const Call *call, uint64_t from_key, uint64_t to_key, bool is_last_use);
bool graph_has_collectives(const Call *call, uint64_t graph);
// After a replay, which has no ticket if it was not recorded. With has_inside, its kernels are going to be sent.
void graph_collectives_replay(Call *call, uint64_t graph, const Event *replay, uint64_t ticket, bool has_inside);
// The graph has become a part of another, whose replays are not followed.
void graph_collectives_lose_count(const Call *call, uint64_t graph);
