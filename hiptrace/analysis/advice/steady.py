"""Sets a program's set-up and warm-up apart, which run once and say little of the rest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, gather, launcher_of, ops_of
from hiptrace.analysis.core.selection import EARLIEST_NS
from hiptrace.analysis.steps.gathering import Run
from hiptrace.analysis.steps.launches import launch_weights
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace, is_gpu_work
from hiptrace.trace.piece import Piece


@dataclass(frozen=True)
class Steady:
    trace: Trace
    rows: Ints | None = None
    """For each of its events, the row in the whole. None if it is the whole."""
    earlier_ops: Mask | None = None
    """Those that the part set apart has used."""
    set_apart_ns: int = 0


def steady_part(trace: Trace, runs: list[Run]) -> Steady:
    if not runs:
        return Steady(trace)
    events, ops = trace.events, trace.ops
    called_ns, start_ns = np.full((2, len(trace.processes) + 1), EARLIEST_NS)
    for steps in (run.steady for run in runs):
        called_ns[steps.process], start_ns[steps.process] = steps.called_ns[0], steps.start_ns[0]
    # Work in a graph goes with its replay, however late it ran.
    early = np.flatnonzero((events.call_start_ns < start_ns.max()) | (events.parent != NONE))
    call = launcher_of(trace, early)
    op = events.op[call]
    process, has_call = ops["process"][op], ops["thread"][op] != NONE
    is_early = np.where(
        has_call,
        events.call_start_ns[call] < called_ns[process],
        events.gpu_start_ns[early] < start_ns[process],
    )
    # What never ended still holds the program up.
    is_early &= events.status[early] != Status.UNFINISHED.value
    # A profile of the middle of a run begins with work whose launch it missed, and that is steady too.
    has_set_up = (is_early & has_call & is_gpu_work(ops["kind"][op])).any()
    if not has_set_up and not any(run.warm_up for run in runs):
        return Steady(trace)
    early, weights = early[is_early], launch_weights(trace) * ops_of(trace, Kind.KERNEL, Kind.REPLAY)
    early_counts = np.bincount(events.op[early], minlength=len(ops))
    # Most of the kernels are no set-up, but a phase of their own.
    if 2 * early_counts @ weights > np.bincount(events.op, minlength=len(ops)) @ weights:
        return Steady(trace)

    is_kept = np.ones(len(events), bool)
    is_kept[early] = False
    rows = np.flatnonzero(is_kept)
    kept = events[rows if is_kept[: len(early)].any() else slice(len(early), None)]  # A slice is no copy.
    timed = early[events.status[early] == Status.TIMED.value]
    first_ns = int(gather(events.gpu_start_ns, timed).min(initial=start_ns.max()))
    return Steady(Piece(rows, kept).as_trace(trace), rows, early_counts > 0, int(start_ns.max()) - first_ns)
