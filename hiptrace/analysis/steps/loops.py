"""Finds the loops in a sequence of launches.

An *anchor* is a short run of launches that comes once in an iteration. Loops nest (layers, steps, epochs),
and each has anchors of its own period.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask, run_bounds

ANCHOR_WIDTHS = (1, 2, 8)
LENGTH_SLACK = 0.1
LEAST_MATCH = 0.8
"""The share of launches that two iterations must have in common. Libraries pick kernels by size."""
_LEAST_COVERAGE = 0.2
_HASH_FACTOR = 0x2545F4914F6CDD1D
_MOST_LOOPS, _MOST_RIVALS = 12, 4


@dataclass(frozen=True)
class Anchor:
    width: int
    hash: int
    period: int
    """In launches."""


@dataclass(frozen=True, eq=False)
class Loop:
    anchor: Anchor
    places: Ints
    """Of the anchor."""
    is_regular: Mask
    """For each stretch between two places: whether it is like a neighbour, and as long as the period."""
    typical: slice
    weight: int
    """Of the typical stretch."""
    coverage: float
    """The share of all weight that is in regular stretches."""

    def fills(self, outer: Loop) -> bool:
        """Whether it makes up a good part of another's iteration."""
        starts = self.places[:-1][self.is_regular]
        inside = np.count_nonzero((starts >= outer.typical.start) & (starts < outer.typical.stop))
        return bool(inside >= 2 and inside * self.weight >= _LEAST_COVERAGE * outer.weight)


def hashes(tokens: Ints, width: int) -> Ints:
    """Of the run of that many launches from each place."""
    hashed, reach = tokens, 1
    while reach < width:
        hashed, reach = hashed[:-reach] * (_HASH_FACTOR + 2 * reach) + hashed[reach:], 2 * reach
    return hashed


def _is_near(lengths: NDArray[np.integer], period: NDArray[np.integer] | int) -> Mask:
    is_near: Mask = np.abs(lengths - period) <= LENGTH_SLACK * period
    return is_near


def _in_pairs(is_pair: Mask) -> Mask:
    """Which items are in a chosen pair of neighbours."""
    return np.append(is_pair, False) | np.append(False, is_pair)


class LoopFinder:
    def __init__(self, tokens: Ints, weights: Ints) -> None:
        """Tokens are equal for launches that are alike. Weights say how much work each stands for."""
        self._tokens, self._weight_before = tokens, np.append(0, np.cumsum(weights))

    def loops(self) -> Iterator[Loop]:
        """One for each period that spans much of the sequence."""
        columns = np.concatenate([self._regular_runs(width) for width in ANCHOR_WIDTHS], axis=1)
        for _ in range(_MOST_LOOPS):
            width, hashed, period, covered, repeats, early = columns
            if not len(width):
                return
            is_rival = _is_near(period, int(period[covered.argmax()]))
            # Most runs come once in each iteration. Some also come in an evaluation, or miss an iteration.
            is_clean = is_rival & (early == early[is_rival].min())
            popularity = np.bincount(repeats[is_clean], minlength=repeats.max() + 1)[repeats]
            order = np.lexsort((-covered, -repeats, -popularity, ~is_clean))[: np.count_nonzero(is_rival)]
            order = order[is_rival[order]]
            rivals = order[np.sort(np.unique(repeats[order], return_index=True)[1])[:_MOST_RIVALS]]
            anchors = [Anchor(int(width[each]), int(hashed[each]), int(period[each])) for each in rivals]
            if found := [*filter(None, map(self.loop_of, anchors))]:
                yield max(found, key=self._score)
            columns = columns[:, ~is_rival]

    def _regular_runs(self, width: int) -> Ints:
        """A column for each run that recurs regularly.

        Its rows are the width, the hash, the period, the weight that it spans at that period, how often it
        comes again, and how often too early.
        """
        hashed, size = hashes(self._tokens, width), len(self._tokens)
        order = np.argsort(hashed, kind="stable")
        recurs = hashed[order[1:]] == hashed[order[:-1]]
        hashed, length = hashed[order[1:]][recurs], np.diff(order)[recurs]
        if not len(length):
            return np.empty((6, 0), np.int64)
        bounds = run_bounds(hashed)
        firsts, repeats = bounds[:-1], np.diff(bounds)
        run = np.repeat(np.arange(len(repeats)), repeats)
        period = (np.sort(run * size + length) % size)[firsts + (repeats - 1) // 2]
        is_near = _is_near(length, period[run])
        is_regular = _in_pairs(is_near[1:] & is_near[:-1] & (run[1:] == run[:-1]))
        covered = np.add.reduceat(np.diff(self._weight_before[order])[recurs] * is_regular, firsts)
        early = np.add.reduceat(~is_near & (length < period[run]), firsts, dtype=np.int64)
        columns = np.array([np.full(len(repeats), width), hashed[firsts], period, covered, repeats, early])
        return columns[:, covered >= _LEAST_COVERAGE * self._weight_before[-1]]

    def loop_of(self, anchor: Anchor) -> Loop | None:
        tokens = self._tokens
        places = np.flatnonzero(hashes(tokens, anchor.width) == anchor.hash)
        lengths = np.diff(places)
        if len(lengths) < 2:
            return None
        # Launches that one iteration has more shift the rest, so each is also compared from the end.
        own, span = np.arange(places[0], places[-2]), slice(places[0], places[-2])
        is_same = tokens[span] == tokens.take(own + np.repeat(lengths[:-1], lengths[:-1]), mode="clip")
        if (lengths[1:] != lengths[:-1]).any():
            is_same |= tokens[span] == tokens.take(own + np.repeat(lengths[1:], lengths[:-1]), mode="clip")
        match = np.add.reduceat(is_same, places[:-2] - places[0], dtype=np.int64) / lengths[:-1]
        is_near, weights = _is_near(lengths, anchor.period), np.diff(self._weight_before[places])
        is_regular = _in_pairs((match >= LEAST_MATCH) & is_near[1:] & is_near[:-1])
        coverage = float(weights[is_regular].sum() / self._weight_before[-1])
        if coverage < _LEAST_COVERAGE:
            return None
        oddness = np.where(is_regular, np.abs(lengths - anchor.period), len(tokens))
        best = np.flatnonzero(oddness == oddness.min())
        middle = int(best[len(best) // 2])
        typical = slice(int(places[middle]), int(places[middle + 1]))
        return Loop(anchor, places, is_regular, typical, int(weights[middle]), coverage)

    def _score(self, loop: Loop) -> int:
        """An odd stretch that holds a whole iteration does no harm. Any other is a false iteration."""
        usual, lengths = np.unique(self._tokens[loop.typical]), np.diff(loop.places)
        stretch = np.repeat(np.arange(len(lengths)), lengths)
        tokens = self._tokens[loop.places[0] : loop.places[-1]]
        is_chosen = ~loop.is_regular[stretch] & np.isin(tokens, usual)
        pairs = np.unique(stretch[is_chosen] * len(usual) + np.searchsorted(usual, tokens[is_chosen]))
        whole = np.count_nonzero(np.bincount(pairs // len(usual)) > LEAST_MATCH * len(usual))
        regular = np.count_nonzero(loop.is_regular)
        return int(regular - 2 * (len(lengths) - regular - whole))
