"""Sums and percentiles of many groups of durations, from one sort."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Floats, Ints, Mask, chunks, pick


@dataclass(frozen=True)
class Distributions:
    """Group g holds values_ns[bounds[g] : bounds[g + 1]], rising. An empty group's figures are 0."""

    values_ns: NDArray[Any]
    bounds: Ints
    weights: Floats | None = None
    """How many events each value stands for, where it is one of a sample. Only percentiles use them."""

    @cached_property
    def count(self) -> Ints:
        return np.diff(self.bounds)

    @cached_property
    def total_ns(self) -> Ints:
        filled = np.flatnonzero(self.count)
        total_ns = np.zeros(len(self.count), np.int64)
        total_ns[filled] = np.add.reduceat(self.values_ns, self.bounds[filled], dtype=np.int64)
        return total_ns

    def percentile(self, percent: float) -> Ints:
        """Interpolated between neighbours, and rounded to a nanosecond."""
        filled = np.flatnonzero(self.count)
        place = (self.count[filled] - 1) * (percent / 100)
        if self.weights is not None and 0 < percent < 100:
            place = self._weighted_place(self.weights, filled, percent / 100)
        low, high = (
            self.values_ns[self.bounds[filled] + rounded(place).astype(np.int64)].astype(np.int64)
            for rounded in (np.floor, np.ceil)
        )
        result_ns = np.zeros(len(self.count), np.int64)
        result_ns[filled] = low + np.rint((high - low) * (place % 1)).astype(np.int64)
        return result_ns

    def _weighted_place(self, weights: Floats, groups: Ints, share: float) -> Floats:
        """As if each value stood there as often as its weight says."""
        ends = np.cumsum(weights)
        starts = ends - weights
        first, last = self.bounds[groups], self.bounds[groups + 1] - 1
        rank = starts[first] + (ends[last] - starts[first] - 1) * share
        place = np.clip(np.searchsorted(starts, rank, "right") - 1, first, last)
        return np.array(np.minimum(place + np.maximum(rank - (ends[place] - 1), 0), last) - first)


def sort_keys(group: NDArray[Any], values_ns: Ints, group_count: int) -> tuple[NDArray[Any], int] | None:
    """One integer an event that orders by group and then value, and the bits of the value, if they fit."""
    shift = int(values_ns.max(initial=0)).bit_length()
    bits = shift + group_count.bit_length()
    if bits > 63:
        return None
    keys = np.empty(len(group), np.uint32 if bits <= 32 else np.int64)
    for part in chunks(len(keys)):
        keys[part] = group[part].astype(np.int64) << shift | values_ns[part]
    return keys, shift


def sort_order(group: NDArray[Any], values_ns: Ints, group_count: int) -> Ints:
    """By group and then value."""
    packed = sort_keys(group, values_ns, group_count)
    return np.argsort(packed[0].astype(np.int64, copy=False)) if packed else np.lexsort((values_ns, group))


def distributions(
    group: NDArray[Any], values_ns: Ints, group_count: int, weights: Floats | None = None
) -> Distributions:
    """No value may be negative."""
    packed = sort_keys(group, values_ns, group_count) if weights is None else None
    if packed is None:
        order = sort_order(group, values_ns, group_count)
        bounds = np.searchsorted(group[order], np.arange(group_count + 1))
        return Distributions(values_ns[order], bounds, None if weights is None else weights[order])
    keys, shift = packed
    keys.sort()
    bounds = np.searchsorted(keys, (np.arange(group_count + 1) << shift).astype(keys.dtype))
    keys &= (1 << shift) - 1
    return Distributions(keys, bounds)


def lengths(start_ns: Ints, end_ns: Ints, mask: Mask | None = None) -> Ints:
    """Of the intervals in mask, if one is given. None is negative."""
    length_ns, first = np.empty(len(start_ns) if mask is None else np.count_nonzero(mask), np.int64), 0
    for part in chunks(len(start_ns)):
        part_ns = end_ns[part] - start_ns[part]
        part_ns = part_ns if mask is None else pick(part_ns, mask[part])
        np.maximum(part_ns, 0, out=length_ns[first : (first := first + len(part_ns))])
    return length_ns
