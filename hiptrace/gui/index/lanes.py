"""A lane is one labelled row of the timeline. It stacks as many tracks as its slices' overlaps need."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.intervals import union
from hiptrace.gui.index.track import Ids, Times, Track
from hiptrace.gui.viewport import Span

MAX_TRACKS = 128
Intervals = Callable[[Ids], tuple[Times, Times]]


class Role(IntEnum):
    """What a lane shows. The comment names the table that its owner is a row of."""

    RANGES = 0  # threads
    CALLS = 1
    PROJECTED = 2
    FAILED = 3  # processes
    UNTIMED = 4
    UNFINISHED = 5
    BUSY = 6  # devices
    GAPS = 7
    MEMORY = 8
    STREAMLESS = 9
    REPLAYS = 10  # streams
    WORK = 11


ON_GPU = (Role.STREAMLESS, Role.REPLAYS, Role.WORK)
ON_HOST = (Role.RANGES, Role.CALLS, Role.FAILED, Role.UNTIMED, Role.UNFINISHED)
OF_EVENTS = ON_GPU + ON_HOST


class LaneKey(NamedTuple):
    role: Role
    owner: int


class Pick(NamedTuple):
    """One slice."""

    key: LaneKey
    id: int


class Lane:
    """Slices known by id, whose times are looked up. Those of an event lane are rows of the trace."""

    def __init__(self, key: LaneKey, intervals: Intervals) -> None:
        self.key = key
        self.intervals = intervals
        self._tracks: list[Track] = []
        self._pending: list[Ids] = []
        self.too_deep = 0
        """Slices under the last track, which are not drawn."""

    @property
    def depth(self) -> int:
        """Leaves what is pending unsorted, so that a lane out of sight costs nothing."""
        return len(self._tracks) or min(len(self._pending), 1)

    @property
    def tracks(self) -> list[Track]:
        self.settle()
        return self._tracks

    def add(self, ids: Ids) -> None:
        """A slice may be added again when its end has changed."""
        if len(ids):
            self._pending.append(ids)

    def clear(self) -> None:
        self._tracks, self._pending = [], []

    def settle(self) -> None:
        """Sorts in what is pending. It costs by the slices that start after the earliest of those."""
        if not self._pending:
            return
        ids, self._pending = np.concatenate(self._pending), []
        start_ns, end_ns = self.intervals(ids)
        from_ns = start_ns.min()
        slices = _Slices(ids, start_ns, end_ns)
        earlier: list[_Slices] = []
        for track in self._tracks:
            # It also gives up the slice before, which the new ones may overlap.
            kept = max(int(np.searchsorted(track.start_ns, from_ns)) - 1, 0)
            tail = track.ids[kept:]
            track.cut(kept)
            old = _Slices(tail, *self.intervals(tail))
            earlier.append(old.where(old.start_ns < from_ns))
            slices = old.where(old.start_ns >= from_ns).then(slices)
        slices = slices.in_order()
        for depth in range(MAX_TRACKS):
            if depth < len(earlier):
                slices = earlier[depth].then(slices)
            elif len(slices.ids):
                self._tracks.append(Track())
            else:
                break
            top, slices = slices.peeled()
            self._tracks[depth].extend(*top)
        self.too_deep += len(slices.ids)

    def span_of(self, slice_id: int) -> Span:
        start_ns, end_ns = self.intervals(np.array([slice_id], np.int32))
        return Span(int(start_ns[0]), int(end_ns[0]))

    def depth_of(self, slice_id: int) -> int | None:
        start_ns = self.span_of(slice_id).start_ns
        for depth, track in enumerate(self.tracks):
            first, end = np.searchsorted(track.start_ns, [start_ns, start_ns + 1])
            if slice_id in track.ids[first:end]:
                return depth
        return None

    def neighbour(self, slice_id: int, step: int) -> int | None:
        """The slice that starts next (step 1) or last (step -1), on any track."""
        time_ns = self.span_of(slice_id).start_ns
        found: list[tuple[int, int]] = []
        for track in self.tracks:
            first, end = np.searchsorted(track.start_ns, [time_ns, time_ns + 1])
            near = slice(max(first - 1, 0), end + 1)
            found += zip(track.start_ns[near].tolist(), track.ids[near].tolist(), strict=True)
        beyond = sorted(each for each in found if (each > (time_ns, slice_id)) == (step > 0))
        others = [other for _, other in beyond[::step] if other != slice_id]
        return others[0] if others else None


def fixed_lane(key: LaneKey, start_ns: Times, end_ns: Times) -> Lane:
    """A lane whose ids count the given intervals."""
    lane = Lane(key, lambda ids: (start_ns[ids], end_ns[ids]))
    lane.add(np.arange(len(start_ns), dtype=np.int32))
    lane.settle()
    return lane


class BusyTrack(Track):
    """The union of all that was added."""

    def add(self, start_ns: Times, end_ns: Times) -> None:
        kept = max(int(np.searchsorted(self.start_ns, start_ns.min())) - 1, 0)
        old_start_ns = self.start_ns[kept:]
        old_end_ns = old_start_ns + self.length_ns(np.arange(kept, len(self)))
        busy = union(np.concatenate([old_start_ns, start_ns]), np.concatenate([old_end_ns, end_ns]))
        self.cut(kept)
        self.extend(np.zeros(len(busy), np.int32), busy.start_ns, busy.end_ns)


class _Slices(NamedTuple):
    ids: Ids
    start_ns: Times
    end_ns: Times

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> _Slices:
        return _Slices(self.ids[chosen], self.start_ns[chosen], self.end_ns[chosen])

    def then(self, later: _Slices) -> _Slices:
        if not len(self.ids):
            return later
        pairs: Iterable[Any] = zip(self, later, strict=True)
        return _Slices(*map(np.concatenate, pairs))

    def in_order(self) -> _Slices:
        """By start and then longest first, each slice once."""
        if (self.start_ns[1:] > self.start_ns[:-1]).all():
            return self
        slices = self.where(np.argsort(self.start_ns, kind="stable"))
        is_tied = slices.start_ns[1:] == slices.start_ns[:-1]
        if not is_tied.any():
            return slices
        tied = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        order = np.arange(len(slices.ids))
        order[tied] = tied[np.lexsort((slices.ids[tied], -slices.end_ns[tied], slices.start_ns[tied]))]
        slices = slices.where(order)
        return slices.where(np.append(True, slices.ids[1:] != slices.ids[:-1]))

    def peeled(self) -> tuple[_Slices, _Slices]:
        """Those that fit one track, and the rest: all inside another, or half under the one before."""
        start_ns, end_ns = self.start_ns, self.end_ns
        if (start_ns[1:] >= end_ns[:-1]).all():
            return self, self.where(np.empty(0, np.intp))
        reached_ns = np.maximum.accumulate(end_ns)[:-1]
        stays = np.append(True, (end_ns[1:] > reached_ns) | (start_ns[1:] >= reached_ns))
        while True:
            top = np.flatnonzero(stays)
            left, right = top[:-1], top[1:]
            overlap_ns = end_ns[left] - start_ns[right]
            hides = overlap_ns > start_ns[right] - start_ns[left]
            if not hides.any():
                return self.where(stays), self.where(~stays)
            # In a chain of such overlaps every other one sinks, so that a long chain needs few tracks.
            index = np.arange(len(hides))
            place_in_chain = index - np.maximum.accumulate(np.where(hides, -1, index))
            stays[right[place_in_chain % 2 == 1]] = False
