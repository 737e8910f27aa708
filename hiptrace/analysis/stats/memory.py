"""Bytes in use over time, from the allocations and frees that were recorded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Ints, ops_of, rows_of, split
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace


@dataclass(frozen=True)
class MemoryTrack:
    """From time_ns[i] on, bytes_in_use[i] are allocated."""

    time_ns: Ints
    bytes_in_use: Ints
    allocations: Ints
    """Rows of the trace."""
    never_freed: Ints


def memory_tracks(trace: Trace) -> dict[int, MemoryTrack]:
    """By GPU, with NONE for pinned host memory. Freeing what was allocated unseen changes nothing."""
    events, ops = trace.events, trace.ops
    if not ops_of(trace, Kind.ALLOC).any():
        return {}
    allocations, frees = (
        rows_of(trace, ops_of(trace, kind), Status.DONE) for kind in (Kind.ALLOC, Kind.FREE)
    )
    frees = frees[np.isin(events.parent[frees], allocations)]
    free_of = np.full(len(allocations), NONE)
    free_of[np.searchsorted(allocations, events.parent[frees])] = frees
    tracks = {}
    for device, part in split(trace.gpu_of_ops()[events.op[allocations]]).items():
        rows, free = allocations[part], free_of[part]
        size, is_freed = ops["bytes"][events.op[rows]], free != NONE
        # A free counts from its start, because another thread may get the memory before it returns.
        freed_ns = np.maximum(events.call_start_ns[free], events.call_end_ns[rows])[is_freed]
        time_ns = np.concatenate([events.call_end_ns[rows], freed_ns])
        order = np.argsort(time_ns, kind="stable")
        in_use = np.cumsum(np.concatenate([size, -size[is_freed]])[order])
        tracks[device] = MemoryTrack(time_ns[order], in_use, rows, rows[~is_freed])
    return tracks
