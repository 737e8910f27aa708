"""Sums and percentiles of many groups of durations, from one sort."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Floats, Ints, Mask, chunks, pick

EXACT_BITS = 63
_COARSER_BITS = (12, 10, 8)


@dataclass(frozen=True)
class Distributions:
    """Group g holds values_ns[bounds[g] : bounds[g + 1]], rising. An empty group's figures are 0."""

    values_ns: NDArray[Any]
    bounds: Ints
    weights: NDArray[Any] | None = None
    """How many events each value stands for. Only percentiles use them."""
    bits: int = EXACT_BITS
    """How many leading bits of each value are kept. It then lies in the middle of those that share them."""

    @property
    def error(self) -> float:
        """The most that a percentile can be off, as a share of itself."""
        return 0 if self.bits == EXACT_BITS else 2.0**-self.bits

    @property
    def group(self) -> Ints:
        return np.repeat(np.arange(len(self.count)), self.count)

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
        first, last = self.bounds[filled], self.bounds[filled + 1] - 1
        if self.weights is None or percent in (0, 100):
            whole, fraction = np.divmod((last - first) * (percent / 100), 1)
            place = first + whole.astype(np.int64)
        else:
            place, fraction = self._weighted_place(first, last, percent / 100)
        low, high = (self.values_ns[each].astype(np.int64) for each in (place, np.minimum(place + 1, last)))
        result_ns = np.zeros(len(self.count), np.int64)
        result_ns[filled] = low + np.rint((high - low) * fraction).astype(np.int64)
        return result_ns

    @cached_property
    def _ranks(self) -> Floats:
        return np.append(0.0, np.cumsum(self.repeats()))

    def repeats(self) -> NDArray[Any]:
        return np.ones(len(self.values_ns), np.int64) if self.weights is None else self.weights

    def _weighted_place(self, first: Ints, last: Ints, share: float) -> tuple[Ints, Floats]:
        """As if each value stood there as often as its weight says. Also how far it is towards the next."""
        ahead = self._ranks[first]
        rank = (self._ranks[last + 1] - ahead - 1) * share
        place = np.clip(np.searchsorted(self._ranks, ahead + rank, "right") - 1, first, last)
        return place, np.maximum(rank - (self._ranks[place + 1] - ahead - 1), 0)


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
    group: NDArray[Any], values_ns: Ints, group_count: int, weights: NDArray[Any] | None = None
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


def merged(parts: Sequence[tuple[Ints, Distributions]], group_count: int, most_values: int) -> Distributions:
    """Each part comes with the new number of each of its groups. Equal values become one, with a weight.

    If more than most_values remain, they are rounded until they are fewer, but to no less than 8 bits.
    """
    parts = [(groups, _without_repeats(part, part.bits)) for groups, part in parts]
    bits = min(part.bits for _, part in parts)
    group = np.concatenate([groups[part.group] for groups, part in parts])
    values_ns = np.concatenate([part.values_ns for _, part in parts], dtype=np.int64)
    weights = np.concatenate([part.repeats() for _, part in parts])
    whole = _without_repeats(distributions(group, values_ns, group_count, weights), bits)
    for coarser in _COARSER_BITS:
        if len(whole.values_ns) > most_values and coarser < whole.bits:
            whole = _without_repeats(whole, coarser)
    return whole


def _without_repeats(spread: Distributions, bits: int) -> Distributions:
    values_ns = spread.values_ns
    if bits != EXACT_BITS:
        dropped = np.maximum(np.frexp(values_ns)[1] - bits, 0).astype(np.int64)
        values_ns = (values_ns >> dropped << dropped) + (1 << dropped >> 1)
    is_first = np.ones(len(values_ns) + 1, bool)
    np.not_equal(values_ns[1:], values_ns[:-1], out=is_first[1:-1])
    is_first[spread.bounds] = True
    firsts = np.flatnonzero(is_first)
    weights = np.diff(firsts if spread.weights is None else np.append(0, np.cumsum(spread.weights))[firsts])
    return Distributions(values_ns[firsts[:-1]], np.searchsorted(firsts, spread.bounds), weights, bits)


def lengths(start_ns: Ints, end_ns: Ints, mask: Mask | None = None) -> Ints:
    """Of the intervals in mask, if one is given. None is negative."""
    length_ns, first = np.empty(len(start_ns) if mask is None else np.count_nonzero(mask), np.int64), 0
    for part in chunks(len(start_ns)):
        part_ns = end_ns[part] - start_ns[part]
        part_ns = part_ns if mask is None else pick(part_ns, mask[part])
        np.maximum(part_ns, 0, out=length_ns[first : (first := first + len(part_ns))])
    return length_ns
