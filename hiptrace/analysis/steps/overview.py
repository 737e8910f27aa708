"""The usual step and the slowest, for the summary."""

from __future__ import annotations

import dataclasses

import numpy as np

from hiptrace.analysis.core.naming import process_label
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats import gathering, summary
from hiptrace.analysis.stats.summary import Step, StepSummary, Summary
from hiptrace.analysis.steps.contrast import Contrast
from hiptrace.analysis.steps.gathering import Run, runs_in, runs_of
from hiptrace.analysis.steps.steps import StepFinder
from hiptrace.analysis.steps.table import step_name
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.piece import SEGMENT_EVENTS, Piece
from hiptrace.trace.source import Place, Source, Window

_WORTH_EXPLAINING = 1.05


def summarise(
    trace: Trace | Source, selection: Selection = EVERYTHING, progress: Progress = no_progress
) -> Summary:
    return with_steps(summary.summarise(trace, selection, progress), Source.of(trace), selection)


def with_steps(found: Summary, source: Source, selection: Selection) -> Summary:
    """A long trace's summary does not wait for all its events to be read, and has only its last steps."""
    if selection.is_filtered:
        return found
    if source.event_count(selection.window) <= gathering.LONG_EVENTS:
        steps = _summary_of(*runs_of(source, selection, no_progress), is_partial=False)
    else:
        trace = _last_part(source, selection.window)
        own = StepFinder(selection.step).find(trace, saw_whole_run=False)
        steps = _summary_of(trace, runs_in(own, selection.window, saw_start=False), is_partial=True)
    return dataclasses.replace(found, steps=steps)


def _last_part(source: Source, window: Window) -> Trace:
    """Of one file."""
    catalog = source.catalog
    if not source.members:
        rows = np.flatnonzero(catalog.events.call_start_ns < window[1])[-SEGMENT_EVENTS:]
        return Piece(rows, catalog.events[rows]).as_trace(catalog)
    member = source.members[0]
    segments = [each for each in member.segments_in(window) if Place(member, each).start_ns < window[1]]
    return Piece.join([member.read(each) for each in segments[-2:]]).as_trace(catalog)


def _summary_of(trace: Trace, runs: list[Run], *, is_partial: bool) -> StepSummary | None:
    """Of the process with the slowest step, since ranks keep each other's pace."""
    run = max(
        (run for run in runs if len(run.steady)), key=lambda run: run.steady.wall_ns.max(), default=None
    )
    if run is None:
        return None
    steps = run.steps
    usual, slowest = run.warm_up + run.steady.usual(), run.warm_up + int(np.argmax(run.steady.wall_ns))

    def described(index: int) -> Step:
        figures = [each.name for each in dataclasses.fields(Step)[1:]]
        return Step(step_name(trace, run, index), *(int(getattr(steps, name)[index]) for name in figures))

    is_slower = steps.wall_ns[slowest] > _WORTH_EXPLAINING * steps.wall_ns[usual]
    differences = Contrast(trace).differences(steps, slowest, usual) if is_slower else []
    return StepSummary(
        count=len(steps),
        is_partial=is_partial,
        by_repetition=steps.is_by_repetition,
        process=process_label(trace, steps.process) if len(runs) > 1 else "",
        warm_up=run.warm_up,
        warm_up_ns=int(steps.wall_ns[: run.warm_up].sum()),
        usual=described(usual),
        slowest=described(slowest),
        differences=[each.text for each in differences],
    )
