"""The table of `stats --by path`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import communication_ops, gather, launcher_of, sum_by
from hiptrace.analysis.core.naming import name_of, process_label
from hiptrace.analysis.core.selection import LATEST_NS, Selection
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.stats.figures import Stats
from hiptrace.analysis.stats.gathering import stretches
from hiptrace.analysis.steps.gathering import runs_of
from hiptrace.analysis.steps.path import WORK, Part, critical_path
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Progress, Trace, no_progress
from hiptrace.trace.source import ALL_TIME, Source

_Key = tuple[str, str, str, str]
_WORK_CAUSES = {Kind.KERNEL: "kernel", Kind.COPY: "copy", Kind.FILL: "copy", Kind.REPLAY: "graph"}
_WORK_LABELS = {"kernel": "kernels", "communication": "communication", "copy": "copies", "graph": "graphs"}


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
    for part in critical_path(trace, from_ns, to_ns) if from_ns < to_ns < LATEST_NS else ():
        _add(trace, part, totals_ns, counts)
    length_ns = totals_ns.total()
    return [
        PathStats(
            **dict(zip(("name", "cause", "site", "process"), key, strict=True)),
            calls=counts[key],
            timed=counts[key],
            total_ns=total_ns,
            share=total_ns / length_ns,
            mean_ns=total_ns / counts[key],
        )
        for key, total_ns in totals_ns.most_common()
    ]


def _add(trace: Trace, part: Part, totals_ns: Counter[_Key], counts: Counter[_Key]) -> None:
    used = np.flatnonzero(part.length_ns > 0)
    rows, op_count = part.row[used], len(trace.ops)
    op = gather(trace.events.op, rows)
    # Work in a graph whose capture was not seen has the line of its replay.
    has_line = trace.user_sites(trace.ops) != NONE
    line_op = np.where(has_line[op], op, gather(trace.events.op, launcher_of(trace, rows)))
    keys, group = np.unique(
        (part.cause[used].astype(np.int64) * op_count + op) * op_count + line_op, return_inverse=True
    )
    sums_ns, is_communication = sum_by(group, part.length_ns[used], len(keys)), communication_ops(trace)
    for packed, total_ns, number in zip(
        keys.tolist(), sums_ns.tolist(), np.bincount(group).tolist(), strict=True
    ):
        cause, index = divmod(packed // op_count, op_count)
        own = trace.ops[index]
        if cause != WORK:
            name, sort = Cause(cause).label, Cause(cause).name.lower()
        else:
            name = name_of(trace, own["name"]).short
            sort = "communication" if is_communication[index] else _WORK_CAUSES[Kind(own["kind"])]
        describe = stacks.activity_of if own["kind"] == Kind.SAMPLE else stacks.line_of
        process = process_label(trace, own["process"]) if len(trace.processes) > 1 else ""
        key = name, sort, describe(trace, trace.ops[packed % op_count]), process
        totals_ns[key] += total_ns
        counts[key] += number
