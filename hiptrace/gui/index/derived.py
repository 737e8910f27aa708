"""The lanes that come from analysis of the whole trace: idle gaps, memory, and ranges on the GPU."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Floats, Ints, gather, split
from hiptrace.analysis.idle.gaps import Gaps, find_gaps
from hiptrace.analysis.stats.memory import MemoryTrack, memory_tracks
from hiptrace.analysis.stats.ranges import project_ranges
from hiptrace.gui.index.lanes import Lane, LaneKey, Pick, Role, fixed_lane
from hiptrace.gui.viewport import Span
from hiptrace.trace.model import Progress, Trace


@dataclass
class Derived:
    lanes: dict[LaneKey, Lane] = field(default_factory=dict)
    gaps: dict[int, Gaps] = field(default_factory=dict)
    memory: dict[int, MemoryTrack] = field(default_factory=dict)
    peak_bytes: dict[int, int] = field(default_factory=dict)
    range_rows: dict[int, Ints] = field(default_factory=dict)
    """By thread, the range that each slice of its projected lane stands for."""

    until_ns: int | None = None
    """Where the trace was still growing, the time that it had reached."""

    def rows_of(self, key: LaneKey, ids: NDArray[Any]) -> NDArray[Any]:
        """The events that slices stand for. A gap stands for the call that is blamed for it."""
        if key.role == Role.GAPS:
            return gather(self.gaps[key.owner].blamed_row, ids)
        return self.range_rows[key.owner][ids] if key.role == Role.PROJECTED else ids

    def row_of(self, pick: Pick) -> int:
        return int(self.rows_of(pick.key, np.array([pick.id]))[0])

    def projection_of(self, row: int) -> Pick | None:
        for thread, rows in self.range_rows.items():
            if len(found := np.flatnonzero(rows == row)):
                return Pick(LaneKey(Role.PROJECTED, thread), int(found[0]))
        return None

    def counterpart(self, pick: Pick, earlier: Derived) -> Pick | None:
        """The slice that starts where one of an earlier analysis did."""
        start_ns, lane = earlier.lanes[pick.key].span_of(pick.id).start_ns, self.lanes.get(pick.key)
        depth = earlier.lanes[pick.key].depth_of(pick.id)
        if lane is None or depth is None or depth >= lane.depth:
            return None
        position = lane.tracks[depth].nearest(start_ns, 0)
        return None if position is None else Pick(pick.key, int(lane.tracks[depth].ids[position]))

    def most_bytes(self, device: int, span: Span, pixels: int) -> Ints:
        """The most that was in use in each pixel's time."""
        track = self.memory[device]
        edges_ns = span.start_ns + (np.arange(pixels + 1) * (span.length_ns / pixels)).astype(np.int64)
        changes = np.searchsorted(track.time_ns, edges_ns, "right")
        most: Ints = np.where(changes[:-1] > 0, track.bytes_in_use[changes[:-1] - 1], 0)
        changing = np.flatnonzero(np.diff(changes))
        if len(changing):
            peaks = np.maximum.reduceat(track.bytes_in_use[: changes[-1]], changes[changing])
            most[changing] = np.maximum(most[changing], peaks)
        return most

    def memory_share(self, device: int, span: Span, pixels: int) -> Floats:
        return self.most_bytes(device, span, pixels) / max(self.peak_bytes[device], 1)


def derive(trace: Trace, progress: Progress) -> Derived:
    derived = Derived(memory=memory_tracks(trace))
    derived.peak_bytes = {device: int(track.bytes_in_use.max()) for device, track in derived.memory.items()}
    progress(0.1)
    derived.gaps = find_gaps(trace)
    progress(0.7)
    for device, gaps in derived.gaps.items():
        if len(gaps):
            key = LaneKey(Role.GAPS, device)
            derived.lanes[key] = fixed_lane(key, gaps.start_ns, gaps.end_ns)
    progress(0.8)
    ranges = project_ranges(trace)
    timed = np.flatnonzero(ranges.timed)
    op = gather(trace.events.op, ranges.row[timed])
    for thread, part in split(gather(trace.ops["thread"], op)).items():
        key, own = LaneKey(Role.PROJECTED, thread), timed[part]
        derived.range_rows[thread] = ranges.row[own]
        derived.lanes[key] = fixed_lane(key, ranges.gpu_start_ns[own], ranges.gpu_end_ns[own])
    return derived
