"""Which events a search matches, and the match that comes next."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import GPU_KINDS, Mask, gather, ops_of, rows_of
from hiptrace.gui.index.events import EventLanes, TraceIndex
from hiptrace.gui.index.lanes import Lane, Pick, Role
from hiptrace.gui.index.track import Track
from hiptrace.trace.model import Kind, Status, Trace

_FIRST_SCAN, _LONGEST_SCAN = 1 << 8, 1 << 17
_NOT_ON_GPU = (Role.FAILED, Role.UNTIMED, Role.UNFINISHED)


class Matcher:
    """Matches text, in any case, in the names of an event, its call and its error; or else one kernel."""

    def __init__(self, trace: Trace, *, text: str = "", kernel: int | None = None) -> None:
        self._trace, self._text, self.kernel = trace, text.casefold(), kernel
        self._names: list[bool] = []
        self._ops: Mask = np.empty(0, bool)

    @property
    def ops(self) -> Mask:
        trace = self._trace
        ops = trace.ops[len(self._ops) :]
        if not len(ops):
            return self._ops
        if self.kernel is not None:
            found = (ops["name"] == self.kernel) & (ops["kind"] == Kind.KERNEL)
        else:
            text = self._text
            self._names += [
                text in name.short.casefold()
                or text in name.full.casefold()
                or text in name.mangled.casefold()
                for name in trace.names[len(self._names) :]
            ]
            names = np.array([*self._names, False])
            found = names[ops["name"]] | names[ops["api"]] | names[ops["error"]]
        self._ops = np.concatenate([self._ops, found])
        return self._ops

    def count(self, index: TraceIndex) -> int:
        return int(index.op_counts[self.ops[: len(index.op_counts)]].sum())


def lanes_of_matches(trace: Trace, ops: Mask) -> EventLanes:
    """Drawn over the dimmed rest, these show a rare match at any zoom."""
    lanes = EventLanes(trace)
    rows = rows_of(trace, ops).astype(np.int32)
    lanes.add_calls(rows)
    lanes.add_work(rows[trace.events.status[rows] == Status.TIMED])
    for lane in lanes.lanes.values():
        lane.settle()
    return lanes


def next_match(index: TraceIndex, ops: Mask, beyond: tuple[int, int], step: int) -> Pick | None:
    """The first match after (step 1) or before (step -1) a start time and row."""
    # Work counts once: on the GPU, or else in the lane that says why it is not there.
    work = ops & ops_of(index.trace, *GPU_KINDS)
    calls = ops & ~work
    places: list[tuple[Lane, Mask]] = [
        *((lane, ops) for lane in index.lanes_with(ops, on_gpu=True)),
        *((lane, calls) for lane in index.lanes_with(calls, on_gpu=False)),
        *((lane, work) for key, lane in index.lanes.items() if key.role in _NOT_ON_GPU and work.any()),
    ]
    best: tuple[tuple[int, int], Pick] | None = None
    for lane, wanted in places:
        for track in lane.tracks:
            found = _scan(index.trace, track, wanted, beyond, best[0][0] if best else None, step)
            if found and (best is None or (found < best[0]) == (step > 0)):
                best = found, Pick(lane.key, found[1])
    return best[1] if best else None


def _scan(
    trace: Trace, track: Track, ops: Mask, beyond: tuple[int, int], until_ns: int | None, step: int
) -> tuple[int, int] | None:
    near_ns, far_ns = beyond[0], step * (1 << 62) if until_ns is None else until_ns
    first, end = np.searchsorted(track.start_ns, [min(near_ns, far_ns), max(near_ns, far_ns) + 1])
    rows, start_ns = track.ids[first:end][::step], track.start_ns[first:end][::step]
    done, size = 0, _FIRST_SCAN
    while done < len(rows):
        for position in done + np.flatnonzero(gather(ops, gather(trace.events.op, rows[done : done + size]))):
            found = int(start_ns[position]), int(rows[position])
            if found != beyond and (found > beyond) == (step > 0):
                return found
        done, size = done + size, min(size * 4, _LONGEST_SCAN)
    return None
