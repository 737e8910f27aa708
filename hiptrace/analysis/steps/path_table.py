"""The table of `stats --by path`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import communication_ops, gather, launcher_of, pick, split, sum_by
from hiptrace.analysis.core.naming import name_of, process_label
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.stats.figures import Stats
from hiptrace.analysis.stats.gathering import stretches
from hiptrace.analysis.steps.gathering import runs_of
from hiptrace.analysis.steps.path import WORK, Part, critical_path
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Progress, Trace, no_progress
from hiptrace.trace.source import ALL_TIME, Source

_WORK_CAUSES = {Kind.KERNEL: "kernel", Kind.COPY: "copy", Kind.FILL: "copy", Kind.REPLAY: "graph"}
_WORK_LABELS = {"kernel": "kernels", "communication": "communication", "copy": "copies", "graph": "graphs"}


class _Key(NamedTuple):
    name: str
    cause: str
    site: str
    process: str


@dataclass(slots=True, kw_only=True)
class PathStats(Stats):
    """The totals add up to the path's length. Calls are the stretches of the path."""

    cause: str
    """A cause of idling; or kernel, communication, copy, or graph for one whose inside was not seen."""
    site: str
    process: str
    """Where the trace has several."""


def cause_label(cause: str) -> str:
    return _WORK_LABELS.get(cause) or Cause[cause.upper()].label


def path_stats(source: Source, selection: Selection, progress: Progress) -> list[PathStats]:
    """With no window, of the steps after the warm-up or, with no steps, of all the work."""
    if selection.window == ALL_TIME or selection.step is not None:
        runs = runs_of(source, selection, no_progress)[1]
        steps = [run.steady if selection.step is None else run.steps for run in runs]
        if steps:
            from_ns = min(int(each.start_ns[0]) for each in steps)
            selection = replace(selection, from_ns=from_ns, to_ns=max(int(each.end_ns[-1]) for each in steps))
    (from_ns, to_ns), totals_ns, counts = selection.window, Counter[_Key](), Counter[_Key]()
    for trace, piece in stretches(source, selection, progress):
        end_ns = (
            to_ns if piece is None else min(max(int(trace.events.gpu_end_ns.max(initial=0)), from_ns), to_ns)
        )
        for part in critical_path(trace, from_ns, end_ns):
            _add(trace, part, totals_ns, counts)
        from_ns = end_ns
    for part in critical_path(trace, from_ns, to_ns) if from_ns < to_ns else ():
        _add(trace, part, totals_ns, counts)
    length_ns = totals_ns.total()
    return [
        PathStats(
            name=key.name,
            cause=key.cause,
            site=key.site,
            process=key.process,
            calls=counts[key],
            timed=counts[key],
            total_ns=total_ns,
            share=total_ns / length_ns,
            mean_ns=total_ns / counts[key],
        )
        for key, total_ns in totals_ns.most_common()
    ]


def _add(trace: Trace, part: Part, totals_ns: Counter[_Key], counts: Counter[_Key]) -> None:
    is_used = part.length_ns > 0
    rows, length_ns = pick(part.row, is_used), pick(part.length_ns, is_used)
    op = gather(trace.events.op, rows)
    # Work in a graph whose capture was not seen has the line of its replay.
    has_line = gather(trace.user_sites(trace.ops) != NONE, op)
    line_op = np.where(has_line, op, gather(trace.events.op, launcher_of(trace, rows)))
    is_communication = communication_ops(trace)
    label = np.where(line_op == op, 0, line_op + 1) * (WORK + 1) + pick(part.cause, is_used)
    for packed, own in split(label).items():
        line, cause = divmod(packed - (WORK + 1), WORK + 1)
        sums_ns, numbers = sum_by(op[own], length_ns[own], len(trace.ops)), np.bincount(op[own])
        for index in np.flatnonzero(numbers).tolist():
            blamed = trace.ops[index]
            if cause != WORK:
                name, sort = Cause(cause).label, Cause(cause).name.lower()
            else:
                name = name_of(trace, blamed["name"]).short
                sort = "communication" if is_communication[index] else _WORK_CAUSES[Kind(blamed["kind"])]
            describe = stacks.activity_of if blamed["kind"] == Kind.SAMPLE else stacks.line_of
            process = process_label(trace, blamed["process"]) if len(trace.processes) > 1 else ""
            key = _Key(name, sort, describe(trace, blamed if line == NONE else trace.ops[line]), process)
            totals_ns[key] += int(sums_ns[index])
            counts[key] += int(numbers[index])
