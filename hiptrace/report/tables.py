"""The rows of each grouping, for every interface."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import cast

from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.core.units import duration, percent
from hiptrace.analysis.ranks.table import CollectiveStats, collective_stats
from hiptrace.analysis.stats import groups
from hiptrace.analysis.stats.figures import Stats
from hiptrace.analysis.stats.groups import Grouped
from hiptrace.analysis.steps.path_table import PathStats, cause_label, path_stats
from hiptrace.analysis.steps.table import StepStats, step_stats
from hiptrace.report.groupings import GROUPINGS
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.source import Source

_MOST_CAUSES = 5
# These follow work in its order, where the others only count it.
_FOLLOWED: dict[str, tuple[type[Stats], Callable[[Source, Selection, Progress], Sequence[Stats]]]] = {
    "step": (StepStats, step_stats),
    "collective": (CollectiveStats, collective_stats),
    "path": (PathStats, path_stats),
}


def row_type(by: str) -> type[Stats]:
    return _FOLLOWED[by][0] if by in _FOLLOWED else groups.row_type(by)


def grouped(
    trace: Trace | Source, by: str, selection: Selection, progress: Progress = no_progress
) -> Grouped:
    if by not in GROUPINGS:
        raise HiptraceError(f"Cannot group by {by!r}. Choose from {', '.join(GROUPINGS)}.")
    if GROUPINGS[by].follows_steps and selection.is_filtered:
        raise HiptraceError(f"A table by {by} is of all the work. Leave out --kernel and --in.")
    if selection.step is not None and not GROUPINGS[by].follows_steps:
        raise HiptraceError(f"--step does not apply to a table by {by}. --in keeps what a range launched.")
    source = Source.of(trace)
    if by in _FOLLOWED:
        return Grouped(_FOLLOWED[by][1](source, selection, progress), 0, source.catalog)
    return groups.grouped(source, by, selection, progress)


def remarks(by: str, rows: Sequence[Stats]) -> list[str]:
    """What a table's rows say together, or have no column for."""
    if by == "path" and rows:
        totals_ns = Counter[str]()
        for part in cast(list[PathStats], rows):
            totals_ns[cause_label(part.cause)] += part.total_ns
        shares = [
            f"{label} {percent(ns / totals_ns.total())}" for label, ns in totals_ns.most_common(_MOST_CAUSES)
        ]
        return [f"The path is {duration(totals_ns.total())} long: {', '.join(shares)}."]
    if by == "step" and rows:
        return ["Comm is communication with no compute beside it."]
    if by == "collective":
        waited = [row for row in cast(list[CollectiveStats], rows) if row.waiting_ns and row.last_rank_doing]
        waited.sort(key=lambda row: -(row.waiting_ns or 0))
        return [f"{row.name}: rank {row.last_rank} came last. {row.last_rank_doing}" for row in waited[:3]]
    return []
