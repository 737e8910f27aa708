"""The steps of a trace of any length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import launcher_of
from hiptrace.analysis.core.selection import EARLIEST_NS, Selection, overlaps
from hiptrace.analysis.stats.gathering import is_long, stretches
from hiptrace.analysis.steps.steps import StepFinder, Steps
from hiptrace.trace.model import Progress, Trace
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import ALL_TIME, Source

_MOST_CARRIED_EVENTS = 2_000_000


@dataclass(frozen=True)
class Run:
    """One process's steps in a window."""

    steps: Steps
    first_number: int
    """From 1. Of a long trace, steps count from the part that was read."""
    warm_up: int
    """How many of these steps are."""

    @property
    def steady(self) -> Steps:
        return self.steps[self.warm_up :]


def runs_in(found: dict[int, Steps], window: tuple[int, int], *, saw_start: bool) -> list[Run]:
    runs = []
    for steps in found.values():
        warm_up = steps.warm_up_count() if saw_start else 0
        inside = np.flatnonzero(overlaps(steps.start_ns, steps.end_ns, *window))
        if len(inside):
            first, end = int(inside[0]), int(inside[-1]) + 1
            runs.append(Run(steps[first:end], first + 1, min(max(warm_up - first, 0), end - first)))
    return runs


def runs_of(source: Source, selection: Selection, progress: Progress) -> tuple[Trace, list[Run]]:
    """With the trace or, if it was read in stretches, the catalog that they refer to."""
    finder, found = StepFinder(selection.step), dict[int, Steps]()
    places = source.places(source.widened(selection.window) if is_long(source) else ALL_TIME)
    saw_start = not places or places[0].segment.number == 0

    def unfinished(catalog: Trace, piece: Piece) -> Piece:
        """A stretch may end within its last step. The next finds that again, after the one before it."""
        from_ns = np.full(len(catalog.processes) + 1, EARLIEST_NS)
        for process, steps in found.items():
            from_ns[process] = steps.called_ns[-2:][0]
        events = piece.events
        called_ns = events.call_start_ns[launcher_of(piece.as_trace(catalog), np.arange(len(piece)))]
        rows = np.flatnonzero(called_ns >= from_ns[catalog.ops["process"][events.op]])
        return piece[rows[-_MOST_CARRIED_EVENTS:]]

    trace = source.catalog
    for trace, piece in stretches(source, selection, progress, unfinished):
        for process, steps in finder.find(trace, saw_whole_run=saw_start and piece is None).items():
            earlier = found.get(process, steps[:0])
            later = steps[steps.returned_ns > earlier.called_ns[-1]] if len(earlier) else steps
            found[process] = earlier[:-1] + later if len(later) else earlier
    if selection.window == ALL_TIME:
        finder.check_pattern()
    return trace, runs_in(found, selection.window, saw_start=saw_start)
