"""Bytes in use over time, from the allocations and frees that were recorded."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from hiptrace.analysis.core.columns import Ints, ops_of, rows_of, split
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace

_THINNED_RUNS = 256


@dataclass(frozen=True)
class MemoryTrack:
    """From time_ns[i] on, bytes_in_use[i] are allocated."""

    time_ns: Ints
    bytes_in_use: Ints
    calls: Ints
    """The allocation or free at each time. These three are rows of the trace."""
    allocations: Ints
    never_freed: Ints


def memory_tracks(trace: Trace) -> dict[int, MemoryTrack]:
    """By GPU, with NONE for pinned host memory. Freeing what was allocated unseen changes nothing."""
    events, ops = trace.events, trace.ops
    if not ops_of(trace, Kind.ALLOC).any():
        return {}
    allocations, frees = (
        rows_of(trace, ops_of(trace, kind), Status.DONE) for kind in (Kind.ALLOC, Kind.FREE)
    )
    is_of_recorded = np.isin(events.parent[frees], allocations)
    frees = frees[is_of_recorded]
    free_of = np.full(len(allocations), NONE)
    free_of[np.searchsorted(allocations, events.parent[frees])] = frees
    tracks = {}
    for device, part in split(trace.gpu_of_ops()[events.op[allocations]]).items():
        rows, free = allocations[part], free_of[part]
        size, is_freed = ops["bytes"][events.op[rows]], free != NONE
        # A free counts from its start, because another thread may get the memory before it returns.
        called_ns, made_ns = events.call_start_ns[free], events.call_end_ns[rows]
        freed_ns = np.maximum(called_ns, made_ns)
        time_ns = np.concatenate([made_ns, freed_ns[is_freed]])
        order = np.argsort(time_ns, kind="stable")
        in_use = np.cumsum(np.concatenate([size, -size[is_freed]])[order])
        calls = np.concatenate([rows, free[is_freed]])[order]
        tracks[device] = MemoryTrack(time_ns[order], in_use, calls, rows, rows[~is_freed])
    return tracks


@dataclass(frozen=True)
class MemoryUse:
    """A MemoryTrack as changes, so that those of several parts add up."""

    time_ns: Ints
    change_bytes: Ints
    allocations: int
    frees: int
    thinned_until_ns: int = EARLIEST_NS
    """Before this, only enough changes are kept to give the peak and the bytes in use at the end."""
    is_exact: bool = True
    """False if changes of another part fell among thinned ones, which makes the peak an estimate."""

    @classmethod
    def of(cls, track: MemoryTrack, first_row: int = 0) -> MemoryUse:
        """Rows before the first are allocations that an earlier part has counted."""
        own = track.calls >= first_row
        return cls(
            track.time_ns[own],
            np.diff(track.bytes_in_use, prepend=0)[own],
            int((track.allocations >= first_row).sum()),
            len(track.allocations) - len(track.never_freed),
        )

    def __add__(self, other: MemoryUse) -> MemoryUse:
        time_ns = np.concatenate([self.time_ns, other.time_ns])
        order = np.argsort(time_ns, kind="stable")
        is_apart = all(
            each.time_ns.min(initial=LATEST_NS) >= thinned.thinned_until_ns
            for each, thinned in ((self, other), (other, self))
        )
        return MemoryUse(
            time_ns[order],
            np.concatenate([self.change_bytes, other.change_bytes])[order],
            self.allocations + other.allocations,
            self.frees + other.frees,
            max(self.thinned_until_ns, other.thinned_until_ns),
            self.is_exact and other.is_exact and is_apart,
        )

    def shifted(self, by_ns: int) -> MemoryUse:
        return replace(self, time_ns=self.time_ns + by_ns, thinned_until_ns=self.thinned_until_ns + by_ns)

    def thinned(self, most_changes: int) -> MemoryUse:
        """Of the older changes, keeps the highest and the last level of each run."""
        old = len(self.time_ns) - most_changes // 2
        if len(self.time_ns) <= most_changes:
            return self
        level = np.cumsum(self.change_bytes)
        bounds = np.linspace(0, old, min(old, _THINNED_RUNS) + 1).astype(np.int64).tolist()
        peaks = [first + level[first:end].argmax() for first, end in itertools.pairwise(bounds)]
        kept = np.union1d(np.array(peaks), np.append(np.array(bounds[1:]) - 1, np.arange(old, len(level))))
        until_ns = max(self.thinned_until_ns, int(self.time_ns[old - 1]))
        changes = np.diff(level[kept], prepend=0)
        return replace(self, time_ns=self.time_ns[kept], change_bytes=changes, thinned_until_ns=until_ns)
