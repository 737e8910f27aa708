"""Routes the events of a trace to their lanes, at once or as they arrive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Mask, pick, split
from hiptrace.gui.index.lanes import ON_GPU, BusyTrack, Lane, LaneKey, Pick, Role
from hiptrace.gui.index.track import Ids, Times
from hiptrace.gui.viewport import Span
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Progress, Status, Trace, has_text, is_gpu_work, no_progress
from hiptrace.trace.reader import Change

OPEN_END_NS = 1 << 61
"""Stands for the end of a call or range that has not returned."""
_CHUNK_ROWS = 1 << 19
_THREADS = 2
# The kernels of a replay are reported late. Until this long after, it is not taken as closed to view.
_INSIDE_PATIENCE_NS = 10**9
_NO_ROWS: Ids = np.empty(0, np.int32)


class EventLanes:
    """The lanes of some of a trace's events."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.lanes: dict[LaneKey, Lane] = {}
        self._routes = dict.fromkeys(("host", "gpu", "process", "device"), _NO_ROWS)

    def lane(self, key: LaneKey) -> Lane:
        if key not in self.lanes:
            self.lanes[key] = Lane(key, self.gpu_times if key.role in ON_GPU else self.call_times)
        return self.lanes[key]

    def gpu_times(self, rows: Ids) -> tuple[Times, Times]:
        events = self.trace.events
        start_ns = events.gpu_start_ns.take(rows)
        return start_ns, np.maximum(events.gpu_end_ns.take(rows), start_ns)

    def call_times(self, rows: Ids) -> tuple[Times, Times]:
        events = self.trace.events
        start_ns = events.call_start_ns.take(rows)
        end_ns = np.maximum(events.call_end_ns.take(rows), start_ns)
        instant = np.flatnonzero(end_ns == start_ns)
        end_ns[instant[self.trace.events.is_open(rows[instant])]] = OPEN_END_NS
        return start_ns, end_ns

    def pick_of(self, row: int, *, on_gpu: bool) -> Pick | None:
        """The slice of an event's GPU work or of its call."""
        events = self.trace.events
        code = int(self._route("gpu" if on_gpu else "host")[events.op[row]])
        is_absent = code == NONE or (on_gpu and events.status[row] != Status.TIMED)
        return None if is_absent else Pick(_key(code), row)

    def lanes_with(self, ops: Mask, *, on_gpu: bool) -> list[Lane]:
        codes = np.unique(self._route("gpu" if on_gpu else "host")[: len(ops)][ops]).tolist()
        return [self.lanes[_key(code)] for code in codes if code != NONE and _key(code) in self.lanes]

    def add_calls(self, rows: Ids) -> None:
        for code, part in self._grouped("host", rows):
            self.lane(_key(code)).add(part)

    def add_work(self, timed_rows: Ids) -> None:
        for code, part in self._grouped("gpu", timed_rows):
            self.lane(_key(code)).add(part)

    def _grouped(self, side: str, rows: Ids) -> Iterator[tuple[int, Ids]]:
        for code, part in split(self._route(side).take(self.trace.events.op.take(rows))).items():
            if code != NONE:
                yield code, rows[part]

    def _route(self, side: str) -> Ids:
        """For each op, the code of its lane on the host or the GPU, or its process or device."""
        first = len(self._routes[side])
        if len(ops := self.trace.ops[first:]):
            for each, codes in _routes(ops, self.trace.gpu_of_ops(first)).items():
                self._routes[each] = np.concatenate([self._routes[each], codes], dtype=np.int32)
        return self._routes[side]


class TraceIndex(EventLanes):
    """The lanes of all events. An update costs by its own size and by the work in flight."""

    def __init__(self, trace: Trace, *, is_growing: bool = False, progress: Progress = no_progress) -> None:
        super().__init__(trace)
        self.busy: dict[int, BusyTrack] = {}
        self.inside_counts: Counter[int] = Counter()
        """For each replay whose inside was seen, its events."""
        self.op_counts = np.zeros(0, np.int64)
        self._bounds_ns: list[int] = []
        self._in_flight = self._open = self._unproven_replays = _NO_ROWS
        count = len(trace.events)
        with ThreadPoolExecutor(_THREADS) as pool:
            for first in range(0, count, _CHUNK_ROWS):
                rows = np.arange(first, min(first + _CHUNK_ROWS, count), dtype=np.int32)
                self._add(rows, rows, pool.map)
                list(pool.map(Lane.settle, self.lanes.values()))
                progress((first + len(rows)) / count)
        self._conclude(is_growing)

    @property
    def extent(self) -> Span | None:
        return Span(min(self._bounds_ns), max(self._bounds_ns)) if self._bounds_ns else None

    def update(self, change: Change, *, is_growing: bool) -> None:
        new = np.arange(change.new_rows.start, change.new_rows.stop, dtype=np.int32)
        still_open = self.trace.events.is_open(self._open)
        returned, self._open = self._open[~still_open], self._open[still_open]
        self.add_calls(returned)
        self._widen(self.trace.events.call_start_ns[returned], self.trace.events.call_end_ns[returned])
        self._add(new, np.concatenate([np.unique(change.amended_rows).astype(np.int32), new]), map)
        self._conclude(is_growing)

    def _add(self, new: Ids, changed: Ids, run: Callable[..., Iterator[Any]]) -> None:
        events = self.trace.events
        self._route("host")
        status = events.status.take(changed)
        timed = changed[status == Status.TIMED]
        list(run(lambda work: work(), [lambda: self._add_new_calls(new), lambda: self._add_timed(timed)]))
        if len(timed) == len(changed):
            return
        for role, wanted in (
            (Role.FAILED, status == Status.FAILED),
            (Role.UNTIMED, (status == Status.UNTIMED) | (status == Status.SAMPLED_OUT)),
        ):
            for process, part in self._grouped("process", changed[wanted]):
                self.lane(LaneKey(role, process)).add(part)
        unfinished = new[events.status.take(new) == Status.UNFINISHED]
        self._open = np.concatenate([self._open, unfinished[self.trace.events.is_open(unfinished)]])
        kind = self.trace.ops["kind"][events.op[unfinished]]
        is_work = is_gpu_work(kind)
        self._in_flight = np.concatenate([self._in_flight, unfinished[is_work]])

    def _add_new_calls(self, rows: Ids) -> None:
        if not len(rows):
            return
        self.add_calls(rows)
        events = self.trace.events[rows[0] : rows[-1] + 1]
        has_call = self._route("host").take(events.op) != NONE
        self._widen(pick(events.call_start_ns, has_call), pick(events.call_end_ns, has_call))
        counts = np.bincount(events.op, minlength=len(self.trace.ops))
        counts[: len(self.op_counts)] += self.op_counts
        self.op_counts = counts

    def _add_timed(self, rows: Ids) -> None:
        events = self.trace.events
        self.add_work(rows)
        parents = events.parent.take(rows)
        replays, counts = np.unique(parents[parents != NONE], return_counts=True)
        self.inside_counts.update(dict(zip(replays.tolist(), counts.tolist(), strict=True)))
        is_replay = self._route("gpu").take(events.op.take(rows)) % len(Role) == Role.REPLAYS
        if is_replay.any():
            self._unproven_replays = np.concatenate([self._unproven_replays, rows[is_replay]])
            self._widen(*self.gpu_times(rows[is_replay]))
            rows = rows[~is_replay]
        self._add_busy(rows)

    def _add_busy(self, rows: Ids) -> None:
        for device, part in self._grouped("device", rows):
            times = self.gpu_times(part)
            self._widen(*times)
            self.busy.setdefault(device, BusyTrack()).add(*times)

    def _widen(self, start_ns: Times, end_ns: Times) -> None:
        if len(start_ns):
            self._bounds_ns += [int(start_ns.min()), int(end_ns.max())]

    def _conclude(self, is_growing: bool) -> None:
        events = self.trace.events
        if extent := self.extent:
            self._bounds_ns = [extent.start_ns, extent.end_ns]
        self._in_flight = self._in_flight[events.status[self._in_flight] == Status.UNFINISHED]
        for process in range(len(self.trace.processes)):
            if lane := self.lanes.get(LaneKey(Role.UNFINISHED, process)):
                lane.clear()
        for process, part in self._grouped("process", self._in_flight):
            self.lane(LaneKey(Role.UNFINISHED, process)).add(part)

        replays = self._unproven_replays
        replays = replays[np.array([row not in self.inside_counts for row in replays.tolist()], bool)]
        now_ns = extent.end_ns if is_growing and extent else OPEN_END_NS
        is_overdue = events.gpu_end_ns[replays] < now_ns - _INSIDE_PATIENCE_NS
        self._add_busy(replays[is_overdue])
        self._unproven_replays = replays[~is_overdue]


def _key(code: int) -> LaneKey:
    return LaneKey(Role(code % len(Role)), code // len(Role))


def _routes(ops: NDArray[np.void], gpus: NDArray[Any]) -> dict[str, NDArray[Any]]:
    def coded(role: Any, owner: NDArray[Any]) -> NDArray[Any]:
        codes: NDArray[Any] = np.where(owner == NONE, NONE, owner * len(Role) + role)
        return codes

    host_role = np.where(has_text(ops["kind"]) | (ops["kind"] == Kind.SAMPLE), Role.RANGES, Role.CALLS)
    stream_role = np.where(ops["kind"] == Kind.REPLAY, Role.REPLAYS, Role.WORK)
    gpu = np.where(ops["stream"] == NONE, coded(Role.STREAMLESS, gpus), coded(stream_role, ops["stream"]))
    return {
        "host": coded(host_role, ops["thread"]),
        "gpu": gpu,
        "process": ops["process"],
        "device": gpus,
    }
