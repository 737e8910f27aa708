"""Pairs two ranks' kernels by when they end, where the trace does not number their collectives.

The kernels of one collective end together. So the two series of ends have the same rhythm, whatever the
offset between the hosts' clocks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hiptrace.analysis.core.columns import Ints
from hiptrace.trace.catalog import NONE

_MOST_OFFSET_NS = 60 * 10**9
_SLACK_NS = 20_000
_PROBED, _MOST_SHIFT = 32, 128
_PAIRED_AT_ONCE = 512


class Series(NamedTuple):
    """One rank's kernels, in the order of their ends."""

    end_ns: Ints
    duration_ns: Ints
    terms: Ints
    """A number that is the same for the kernels of one collective."""


def partners(own: Series, other: Series, *, shares_clock: bool) -> Ints:
    """For each of its own kernels, the other's of the same collective, or NONE. The other has no fewer."""
    offset_ns = 0 if shares_clock else _offset_ns(own, other)
    partner = _partners_at(offset_ns, own, other)
    if offset_ns and 2 * np.count_nonzero(partner != NONE) < len(partner):
        # A series with many kernels missing has no rhythm, so only the clocks are left to go by.
        return _partners_at(0, own, other)
    return partner


def _partners_at(first_offset_ns: int, own: Series, other: Series) -> Ints:
    count = len(own.end_ns)
    partner = np.full(count, NONE)
    # Clocks drift, so the offset is carried outwards from the middle, where it was measured.
    blocks = np.array_split(np.arange(count), -(-count // _PAIRED_AT_ONCE))
    middle = len(blocks) // 2
    for side in (blocks[middle:], blocks[:middle][::-1]):
        offset_ns = first_offset_ns
        for block in side:
            end_ns = own.end_ns[block] - offset_ns
            nearest = _nearest(other.end_ns, end_ns)
            apart_ns = end_ns - other.end_ns[nearest]
            # The one that ends later must have begun before the other ended.
            reach_ns = np.where(apart_ns > 0, own.duration_ns[block], other.duration_ns[nearest])
            is_pair = (np.abs(apart_ns) <= reach_ns + _SLACK_NS) & (own.terms[block] == other.terms[nearest])
            is_pair &= _nearest(own.end_ns, other.end_ns[nearest] + offset_ns) == block
            partner[block[is_pair]] = nearest[is_pair]
            if is_pair.any() and len(blocks) > 1:
                offset_ns += int(np.median(apart_ns[is_pair]))
    return _filled_by_order(partner, own, other)


def _filled_by_order(partner: Ints, own: Series, other: Series) -> Ints:
    """Long collectives end further apart than a short one lasts, so an offset may be too rough for that.

    Where both ranks have as many kernels between two pairs, or beyond the outermost, their order tells.
    """
    paired, alone = np.flatnonzero(partner != NONE), np.flatnonzero(partner == NONE)
    if 2 * len(paired) < len(partner):
        return partner
    shifts = np.concatenate([[0], partner[paired] - paired, [len(other.end_ns) - len(partner)]])
    after = np.searchsorted(paired, alone) + 1
    is_even = shifts[after] == shifts[after - 1]
    alone, candidate = alone[is_even], (alone + shifts[after])[is_even]
    partner[alone] = np.where(own.terms[alone] == other.terms[candidate], candidate, NONE)
    return partner


def _nearest(sorted_ns: Ints, time_ns: Ints) -> Ints:
    after = np.searchsorted(sorted_ns, time_ns).clip(max=len(sorted_ns) - 1)
    before = (after - 1).clip(min=0)
    return np.where(time_ns - sorted_ns[before] < sorted_ns[after] - time_ns, before, after)


def _offset_ns(own: Series, other: Series) -> int:
    """How far its own clock is ahead: slides a few kernels along the other's, to where the rhythm fits."""
    count, other_count = len(own.end_ns), len(other.end_ns)
    length = min(_PROBED, count // 2 + 1)
    first = (count - length) // 2
    probe, shifts = slice(first, first + length), np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)
    by_clock = np.searchsorted(other.end_ns, own.end_ns[first])
    starts = np.unique(np.append(first + shifts, by_clock + shifts).clip(0, other_count - length))
    places = starts[:, np.newaxis] + np.arange(length)

    apart_ns = own.end_ns[probe] - other.end_ns[places]
    unlike = np.count_nonzero(own.terms[probe] != other.terms[places], axis=1)
    is_possible = (np.abs(apart_ns[:, 0]) <= _MOST_OFFSET_NS) & (2 * unlike < length)
    if not is_possible.any():
        return 0
    misfit_ns = np.abs(np.diff(apart_ns, axis=1)).sum(axis=1)
    fits = np.flatnonzero(is_possible & (misfit_ns <= 1.5 * misfit_ns[is_possible].min()))
    offsets_ns = np.median(apart_ns[fits], axis=1)

    # A loop that is perfectly regular fits in many places. Then trust the clocks, or else the order.
    best = np.abs(offsets_ns).argmin()
    is_in_order = starts[fits] == first
    if abs(offsets_ns[best]) > _SLACK_NS and count == other_count and is_in_order.any():
        best = is_in_order.argmax()
    return int(offsets_ns[best])
