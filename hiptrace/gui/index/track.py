"""One row of slices, and what it looks like at a given resolution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]
Ids = NDArray[np.int32]

# Room that is never written takes no memory, and a large factor makes copying rare.
_GROWTH = 4
_FEW_SLICES = 16
_CACHED_SLICES = 1 << 15
_MANY_KEYS = 256


@dataclass(frozen=True)
class PixelSample:
    """One value a pixel."""

    share: NDArray[np.float64]
    """The part of the pixel's time that slices cover."""
    is_used: NDArray[np.bool_]
    """A slice touches the pixel, if only one of no length."""
    position: NDArray[np.intp]
    """The slice that stands for a used pixel. A longer one is likelier to."""
    left: NDArray[np.float64]
    width: NDArray[np.float64]
    """Of that slice, in pixels."""


class Track:
    """Slices whose starts and ends both ascend. Where two overlap, the later hides the earlier's tail.

    It costs 20 bytes a slice. The running sum of shown lengths gives the covered time of any span by two
    binary searches, and its steps give the lengths, so ends are not stored.
    """

    def __init__(self) -> None:
        self._count = 0
        self._ids: Ids = np.empty(0, np.int32)
        self._start_ns: Times = np.empty(0, np.int64)
        self._covered_ns: Times = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._count

    @property
    def ids(self) -> Ids:
        return self._ids[: self._count]

    @property
    def start_ns(self) -> Times:
        return self._start_ns[: self._count]

    @property
    def total_ns(self) -> int:
        return int(self._covered_ns[self._count])

    def length_ns(self, positions: NDArray[Any] | int) -> Times:
        length_ns: Times = self._covered_ns[positions + 1] - self._covered_ns[positions]
        return length_ns

    def cut(self, count: int) -> None:
        """Keeps the first count slices."""
        self._count = count

    def extend(self, ids: Ids, start_ns: Times, end_ns: Times) -> None:
        first, end = self._count, self._count + len(ids)
        if first == end:
            return
        if end > len(self._ids):
            room = end * _GROWTH
            self._ids = _grown(self._ids, first, room)
            self._start_ns = _grown(self._start_ns, first, room)
            self._covered_ns = _grown(self._covered_ns, first + 1, room + 1)
        covered_ns = self._covered_ns
        if first:
            until_next_ns = start_ns[0] - self._start_ns[first - 1]
            covered_ns[first] = min(covered_ns[first], covered_ns[first - 1] + until_next_ns)
        self._ids[first:end], self._start_ns[first:end] = ids, start_ns
        steps_ns = covered_ns[first + 1 : end + 1]
        np.minimum(end_ns[:-1], start_ns[1:], out=steps_ns[:-1])
        steps_ns[-1] = end_ns[-1]
        steps_ns -= start_ns
        np.cumsum(covered_ns[first : end + 1], out=covered_ns[first : end + 1])
        self._count = end

    def nearest(self, time_ns: float, reach_ns: float) -> int | None:
        """The position of the slice at a time, or else of the nearest one within reach."""
        after = int(np.searchsorted(self.start_ns, int(time_ns // 1), "right"))
        positions = np.arange(max(after - 1, 0), min(after + 1, self._count))
        if not len(positions):
            return None
        ahead_ns = self._start_ns[positions] - time_ns
        distance_ns = np.maximum(ahead_ns, -ahead_ns - self.length_ns(positions))
        return int(positions[distance_ns.argmin()]) if distance_ns.min() <= reach_ns else None

    def sample(self, origin_ns: int, pixel_ns: float, pixels: int) -> PixelSample | None:
        """None where the span is empty. Times become floats only once origin_ns is taken off them."""
        edges_ns = np.arange(pixels + 1) * pixel_ns
        whole_edges_ns = origin_ns + np.ceil(edges_ns).astype(np.int64)
        first, end = np.searchsorted(self.start_ns, whole_edges_ns[[0, -1]])
        first = max(first - 1, 0)
        if first >= end:
            return None
        start_ns, covered_ns = self._start_ns[first:end], self._covered_ns[first : end + 1]
        begun = _count_below(start_ns, whole_edges_ns)
        last = np.maximum(begun - 1, 0)
        before_ns = covered_ns[last]
        since_start_ns, length_ns = edges_ns - (start_ns[last] - origin_ns), covered_ns[last + 1] - before_ns
        inside_ns = np.minimum(since_start_ns, length_ns)
        np.maximum(inside_ns, 0, out=inside_ns)
        busy_ns = (before_ns[1:] - before_ns[:-1]) + (inside_ns[1:] - inside_ns[:-1])
        has_start = begun[1:] > begun[:-1]
        is_used = has_start | (busy_ns > 0)
        if not is_used.any():
            return None
        # Among a few slices, the one amid the busy time. Among many, the last is as fair a sample.
        position = last[1:].copy()
        few = np.flatnonzero(has_start & (begun[1:] - begun[:-1] <= _FEW_SLICES))
        middle_ns = before_ns[few] + (inside_ns[few] + busy_ns[few] / 2).astype(np.int64)
        position[few] = np.minimum(_count_below(covered_ns, middle_ns + 1) - 1, position[few])
        left = (start_ns[position] - origin_ns) / pixel_ns
        width = (covered_ns[position + 1] - covered_ns[position]) / pixel_ns
        return PixelSample(busy_ns / pixel_ns, is_used, position + first, left, width)


def _count_below(rising: Times, keys: Times) -> NDArray[np.intp]:
    """The same as searchsorted. Halving for all keys at once lets their cache misses overlap."""
    if len(rising) < _CACHED_SLICES or len(keys) < _MANY_KEYS:
        return np.searchsorted(rising, keys)
    low, size = np.zeros(len(keys), np.intp), len(rising)
    while size > 1:
        half = size // 2
        low += (rising[half:].take(low) < keys) * half
        size -= half
    low += rising.take(low) < keys
    return low


def _grown(values: NDArray[Any], used: int, room: int) -> NDArray[Any]:
    grown = np.empty(room, values.dtype)
    grown[:used] = values[:used]
    return grown
