"""Finds a level for each slice of a lane, since Perfetto drops one that overlaps another without nesting."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, split
from hiptrace.analysis.core.selection import EARLIEST_NS

_REMEMBERED_SLICES = 1 << 13


class _Lane:
    def __init__(self) -> None:
        # The first entry stands for all the slices that were forgotten.
        self._start_ns = self._end_ns = np.array([EARLIEST_NS])
        self._side_busy_until_ns: list[int] = []

    def place(self, start_ns: Ints, end_ns: Ints) -> Ints:
        """The slices are in order of their starts."""
        before = np.searchsorted(self._start_ns, end_ns) - 1
        is_free = self._end_ns[before] <= start_ns
        is_free[1:] &= np.maximum.accumulate(end_ns)[:-1] <= start_ns[1:]
        levels = np.zeros(len(start_ns), np.int64)
        sides = self._side_busy_until_ns
        for index in np.flatnonzero(~is_free).tolist():
            side = next(
                (side for side, until_ns in enumerate(sides) if until_ns <= start_ns[index]), len(sides)
            )
            sides[side : side + 1] = [int(end_ns[index])]
            levels[index] = side + 1
        # They are disjoint, so their starts and ends sort alike.
        self._start_ns, self._end_ns = (
            np.sort(np.concatenate([old, new[is_free]]), kind="stable")[-_REMEMBERED_SLICES:].copy()
            for old, new in ((self._start_ns, start_ns), (self._end_ns, end_ns))
        )
        self._start_ns[0] = EARLIEST_NS
        return levels


class DisjointLevels:
    """Takes slices piece by piece. One that would overlap any other gets a level above 0."""

    def __init__(self) -> None:
        self._lanes: defaultdict[int, _Lane] = defaultdict(_Lane)

    def place(self, lane: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
        levels, positions = np.zeros(len(lane), np.int64), np.arange(len(lane))
        for number, part in split(lane).items():
            rows = positions[part][np.argsort(start_ns[part], kind="stable")]
            levels[rows] = self._lanes[number].place(start_ns[rows], end_ns[rows])
        return levels


def nesting_levels(lane: Ints, start_ns: Ints, end_ns: Ints, is_raised: Mask | None = None) -> Ints:
    """For each slice, the first level on which it nests in or is apart from all that start before it."""
    order = np.lexsort((-end_ns, start_ns, lane))
    stacks: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    found = []
    lowest = np.zeros(len(lane), int) if is_raised is None else is_raised.astype(int)
    columns = (column[order].tolist() for column in (lane, start_ns, end_ns, lowest))
    for number, start, end, level in zip(*columns, strict=True):
        while True:
            open_ends = stacks[number, level]
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            if not open_ends or end <= open_ends[-1]:
                break
            level += 1
        open_ends.append(end)
        found.append(level)
    levels = np.empty(len(order), np.int64)
    levels[order] = found
    return levels
