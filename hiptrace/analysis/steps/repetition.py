"""Chooses the loop whose iterations are the steps, and finds where each begins."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import Ints
from hiptrace.analysis.steps.launches import ProcessLaunches
from hiptrace.analysis.steps.loops import (
    ANCHOR_WIDTHS,
    LEAST_MATCH,
    LENGTH_SLACK,
    Anchor,
    Loop,
    LoopFinder,
    hashes,
)

_SEARCHED_LAUNCHES = 120_000
_PAUSES_COMPARED = 15
_LEAST_PLAIN_COVERAGE = 0.55
"""For a loop that only its size speaks for."""
_NEARLY_AS_GOOD = 0.97


def find_iterations(
    launches: ProcessLaunches, known: Anchor | None, *, saw_whole_run: bool
) -> tuple[Anchor, Ints] | None:
    """With the place of each iteration's first launch, and the end of the last.

    An anchor that is known from another rank, or from earlier in the trace, saves the search.
    """
    tokens = launches.tokens
    loop = known and LoopFinder(tokens, launches.weights).loop_of(known)
    if not loop:
        anchor = _step_anchor(launches)
        loop = anchor and LoopFinder(tokens, launches.weights).loop_of(anchor)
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
    if saw_whole_run and bounds[-1] <= len(tokens) + LENGTH_SLACK * period:
        bounds[-1] = min(bounds[-1], len(tokens))
    return loop.anchor, bounds[(bounds >= 0) & (bounds <= len(tokens))]


def _step_anchor(launches: ProcessLaunches) -> Anchor | None:
    first = max(len(launches.tokens) - _SEARCHED_LAUNCHES, 0) // 2
    part = slice(first, first + _SEARCHED_LAUNCHES)
    found = [*LoopFinder(launches.tokens[part], launches.weights[part]).loops()]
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
        return max(innermost, key=lambda each: each.coverage).anchor
    least = _NEARLY_AS_GOOD * max((each.coverage for each in large), default=0)
    plain = [each.anchor for each in large if each.coverage >= least and not traits[each].attends]
    return min(plain, key=lambda anchor: anchor.period, default=None)


def _first_start(names: Ints, loop: Loop, lead: int) -> int:
    """The first iteration may launch more or less than the others, but begins as they do."""
    width, expected = max(ANCHOR_WIDTHS), int(loop.places[0]) - lead
    head = hashes(names[loop.typical.stop - lead :][:width], width)
    starts = np.flatnonzero(hashes(names[: loop.places[0] + width], width) == head) if len(head) else head
    nearest = int(starts[np.abs(starts - expected).argmin()]) if len(starts) else expected
    return nearest if 2 * abs(nearest - expected) < loop.anchor.period else expected


def _common_length(one: Ints, other: Ints) -> int:
    """How far two sequences run alike, give or take a few launches."""
    length = min(len(one), len(other))
    scores = np.where(one[:length] == other[:length], 1 - LEAST_MATCH, -LEAST_MATCH)
    return int(np.append(0.0, np.cumsum(scores)).argmax())


def _lead(launches: ProcessLaunches, loop: Loop, places: Ints, *, saw_whole_run: bool) -> int:
    """How many launches before its anchor an iteration begins."""
    names, typical = launches.names, launches.names[loop.typical]
    period = len(typical)
    # The first iteration shows how early one can begin, and the last how late one can end.
    most = min(_common_length(typical[::-1], names[: places[0]][::-1]), period - 1)
    least = min(period - _common_length(typical, names[places[-1] :]), period - 1)
    if 0 < least - most <= LENGTH_SLACK * period:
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
