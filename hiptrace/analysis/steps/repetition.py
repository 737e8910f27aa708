"""Finds the loop in a sequence of launches, and where each of its iterations begins.

An *anchor* is a short run of launches that comes once in an iteration. Loops nest (layers, steps, epochs),
and each has anchors of its own period. What the iterations hold decides which of them is the step.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask, run_bounds
from hiptrace.analysis.steps.launches import ProcessLaunches

_SEARCHED_LAUNCHES = 120_000
_ANCHOR_WIDTHS = (1, 2, 8)
_HASH_FACTOR = 0x2545F4914F6CDD1D
_MOST_LOOPS = 12
_PAUSES_COMPARED = 15
_LENGTH_SLACK = 0.1
_LEAST_MATCH = 0.8
"""The share of launches that two iterations must have in common. Libraries pick kernels by size."""
_LEAST_COVERAGE = 0.2
_LEAST_PLAIN_COVERAGE = 0.55
_NEARLY_AS_GOOD = 0.97


@dataclass(frozen=True)
class Anchor:
    width: int
    hash: int
    period: int
    """In launches."""


@dataclass(frozen=True, eq=False)
class _Loop:
    anchor: Anchor
    places: Ints
    """Of the anchor."""
    is_regular: Mask
    """For each stretch between two places: whether it is like a neighbour, and as long as the period."""
    typical: slice
    coverage: float
    """The share of the launches in regular stretches."""

    def fills(self, outer: _Loop) -> bool:
        """Whether it makes up a good part of another's iteration."""
        starts = self.places[:-1][self.is_regular]
        inside = np.count_nonzero((starts >= outer.typical.start) & (starts < outer.typical.stop))
        return bool(inside >= 2 and inside * self.anchor.period >= _LEAST_COVERAGE * outer.anchor.period)


def find_iterations(
    launches: ProcessLaunches, known: Anchor | None, *, saw_whole_run: bool
) -> tuple[Anchor, Ints] | None:
    """With the place of each iteration's first launch, and the end of the last.

    An anchor that is known from another rank, or from earlier in the trace, saves the search.
    """
    tokens = launches.tokens
    loop = known and _loop_of(tokens, known)
    if not loop:
        anchor = _step_anchor(launches)
        loop = anchor and _loop_of(tokens, anchor)
    if not loop:
        return None
    typical, places = launches.names[loop.typical], loop.places
    period = len(typical)
    # The last iteration lacks an anchor that reaches into the next, or that the wait after the loop alters.
    if _common_length(np.tile(typical, 2), launches.names[places[-1] :]) > period:
        places = np.append(places, places[-1] + period)
    lead = _lead(launches, loop, places, saw_whole_run=saw_whole_run)
    bounds = np.append(places, places[-1] + period) - lead
    bounds[0] = _first_start(launches.names, loop, lead)
    if saw_whole_run and bounds[-1] <= len(tokens) + _LENGTH_SLACK * period:
        bounds[-1] = min(bounds[-1], len(tokens))
    return loop.anchor, bounds[(bounds >= 0) & (bounds <= len(tokens))]


def _step_anchor(launches: ProcessLaunches) -> Anchor | None:
    first = max(len(launches.tokens) - _SEARCHED_LAUNCHES, 0) // 2
    tokens = launches.tokens[first : first + _SEARCHED_LAUNCHES]

    found = [loop for anchor in _candidates(tokens) if (loop := _loop_of(tokens, anchor))]
    traits = {
        loop: launches.traits_of(slice(first + loop.typical.start, first + loop.typical.stop))
        for loop in found
    }
    loops = [each for each in found if traits[each].computes]
    loops = [each for each in loops if not traits[each].is_in_a_module or not any(map(each.fills, loops))]
    large = [each for each in loops if each.coverage >= _LEAST_PLAIN_COVERAGE]
    has_layers = [each for each in large if any(one.anchor.period > 1 and one.fills(each) for one in found)]
    # Layers repeat within a step, and steps within an epoch. The innermost that looks like a step is one.
    steps = [each for each in loops if traits[each].trains]
    steps = steps or [each for each in loops if traits[each].meets_the_host or each in has_layers]
    if innermost := [each for each in steps if not any(inner.fills(each) for inner in steps)]:
        return max(innermost, key=lambda each: each.anchor.period).anchor
    least = _NEARLY_AS_GOOD * max((each.coverage for each in large), default=0)
    plain = [each.anchor for each in large if each.coverage >= least and not traits[each].attends]
    return min(plain, key=lambda anchor: anchor.period, default=None)


def _hashes(tokens: Ints, width: int) -> Ints:
    """Of the run of that many launches from each place."""
    hashes, reach = tokens, 1
    while reach < width:
        hashes, reach = hashes[:-reach] * (_HASH_FACTOR + 2 * reach) + hashes[reach:], 2 * reach
    return hashes


def _is_near(lengths: NDArray[np.integer], period: NDArray[np.integer] | int) -> Mask:
    is_near: Mask = np.abs(lengths - period) <= _LENGTH_SLACK * period
    return is_near


def _candidates(tokens: Ints) -> Iterator[Anchor]:
    """The best anchor of each period that spans much of the sequence."""
    columns = np.concatenate([_regular_runs(tokens, width) for width in _ANCHOR_WIDTHS], axis=1)
    for _ in range(_MOST_LOOPS):
        width, hashed, period, covered, places, strays = columns
        if not len(width):
            return
        is_rival = _is_near(period, int(period[covered.argmax()]))
        is_clean = is_rival & (strays == strays[is_rival].min())
        # Most runs come once in each iteration. A few also come in an evaluation, or miss the first.
        popularity = np.bincount(places[is_clean], minlength=places.max() + 1)[places]
        best = np.lexsort((-covered, -places, -popularity, ~is_clean))[0]
        yield Anchor(int(width[best]), int(hashed[best]), int(period[best]))
        columns = columns[:, ~is_rival]


def _regular_runs(tokens: Ints, width: int) -> Ints:
    """A column for each run that recurs regularly.

    Its rows are the width, the hash, the period, the launches that it spans at that period, how often it
    comes, and how often it comes too soon or skips an iteration.
    """
    hashes = _hashes(tokens, width)
    order = np.argsort(hashes, kind="stable")
    recurs = hashes[order[1:]] == hashes[order[:-1]]
    hashed, length = hashes[order[1:]][recurs], np.diff(order)[recurs]
    if not len(length):
        return np.empty((6, 0), np.int64)
    bounds = run_bounds(hashed)
    firsts, counts = bounds[:-1], np.diff(bounds)
    run = np.repeat(np.arange(len(counts)), counts)
    period = (np.sort(run * len(tokens) + length) % len(tokens))[firsts + (counts - 1) // 2]
    is_near = _is_near(length, period[run])
    is_regular = _in_pairs(is_near[1:] & is_near[:-1] & (run[1:] == run[:-1]))
    covered = np.add.reduceat(length * is_regular, firsts)
    is_stray = (~is_near & (length < period[run])) | _is_near(length - period[run], period[run])
    strays = np.add.reduceat(is_stray, firsts, dtype=np.int64)
    columns = np.array([np.full(len(counts), width), hashed[firsts], period, covered, counts, strays])
    return columns[:, covered >= _LEAST_COVERAGE * len(tokens)]


def _in_pairs(is_pair: Mask) -> Mask:
    """Which items are in a chosen pair of neighbours."""
    return np.append(is_pair, False) | np.append(False, is_pair)


def _loop_of(tokens: Ints, anchor: Anchor) -> _Loop | None:
    places = np.flatnonzero(_hashes(tokens, anchor.width) == anchor.hash)
    lengths = np.diff(places)
    if len(lengths) < 2:
        return None
    # Launches that one iteration has more shift the rest, so each is also compared from the end.
    own = np.arange(places[0], places[-2])
    is_same = tokens[own] == tokens.take(own + np.repeat(lengths[:-1], lengths[:-1]), mode="clip")
    if (lengths[1:] != lengths[:-1]).any():
        is_same |= tokens[own] == tokens.take(own + np.repeat(lengths[1:], lengths[:-1]), mode="clip")
    match = np.add.reduceat(is_same, places[:-2] - places[0], dtype=np.int64) / lengths[:-1]
    is_near = _is_near(lengths, anchor.period)
    match *= is_near[1:] & is_near[:-1]
    is_regular = _in_pairs(match >= _LEAST_MATCH)
    coverage = int(lengths[is_regular].sum()) / len(tokens)
    if coverage < _LEAST_COVERAGE:
        return None
    oddness = np.where(is_regular, np.abs(lengths - anchor.period), len(tokens))
    best = np.flatnonzero(oddness == oddness.min())
    typical = int(best[len(best) // 2])
    return _Loop(anchor, places, is_regular, slice(int(places[typical]), int(places[typical + 1])), coverage)


def _first_start(names: Ints, loop: _Loop, lead: int) -> int:
    """The first iteration may launch more or less than the others, but begins as they do."""
    width, expected = max(_ANCHOR_WIDTHS), int(loop.places[0]) - lead
    head = _hashes(names[loop.typical.stop - lead :][:width], width)
    starts = np.flatnonzero(_hashes(names[: loop.places[0] + width], width) == head) if len(head) else head
    nearest = int(starts[np.abs(starts - expected).argmin()]) if len(starts) else expected
    return nearest if 2 * abs(nearest - expected) < loop.anchor.period else expected


def _common_length(one: Ints, other: Ints) -> int:
    """How far two sequences run alike, give or take a few launches."""
    length = min(len(one), len(other))
    scores = np.where(one[:length] == other[:length], 1 - _LEAST_MATCH, -_LEAST_MATCH)
    return int(np.append(0.0, np.cumsum(scores)).argmax())


def _lead(launches: ProcessLaunches, loop: _Loop, places: Ints, *, saw_whole_run: bool) -> int:
    """How many launches before its anchor an iteration begins."""
    names, typical = launches.names, launches.names[loop.typical]
    period = len(typical)
    # The first iteration shows how early one can begin, and the last how late one can end.
    most = min(_common_length(typical[::-1], names[: places[0]][::-1]), period - 1)
    least = min(period - _common_length(typical, names[places[-1] :]), period - 1)
    if 0 < least - most <= _LENGTH_SLACK * period:
        least, most = most, least
    if saw_whole_run and least > most:
        return least  # The first iteration is the one that differs, by its set-up.
    ends = loop.places[1:][loop.is_regular][:_PAUSES_COMPARED, np.newaxis]
    pauses_ns = np.median(launches.pauses_ns(ends - np.arange(period)), axis=0)
    fitting_ns = pauses_ns[least : most + 1]
    # A recording that began or ended in the middle of an iteration can fit anywhere.
    if not saw_whole_run and pauses_ns.max() > 2 * fitting_ns.max(initial=0):
        return int(pauses_ns.argmax())
    return least + int(fitting_ns.argmax()) if len(fitting_ns) else least
