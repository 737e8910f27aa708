"""An opened trace, and the questions that it answers."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from hiptrace.analysis.advice.ranking import Finding, advise
from hiptrace.analysis.compare.changes import Comparison, compare
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.groups import group_stats, row_type
from hiptrace.analysis.stats.summary import Summary, summarise
from hiptrace.api import tables
from hiptrace.formats.discover.load import load
from hiptrace.report.groupings import GroupingName
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Trace

StrPath = str | os.PathLike[str]


class Recording:
    """Times are nanoseconds from the trace's start. A window takes in, whole, what overlaps it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        """The NumPy columns and small tables underneath."""

    def __repr__(self) -> str:
        modelled = ", modelled times" if self.modelled else ""
        return f"<hiptrace.Recording of {len(self.trace.events):,} events{modelled}>"

    @property
    def modelled(self) -> bool:
        """Its GPU times come from the virtual GPU's model."""
        return self.trace.modelled

    def events(self) -> pa.Table:
        """A row for each call and each piece of GPU work, as in a Parquet export."""
        from hiptrace.formats.tabular.table import event_table

        return event_table(self.trace)

    def summary(
        self, *, start_ns: int | None = None, end_ns: int | None = None, kernel: str | None = None
    ) -> Summary:
        return summarise(self.trace, Selection(start_ns, end_ns, kernel))

    def stats(
        self,
        by: GroupingName = "kernel",
        *,
        start_ns: int | None = None,
        end_ns: int | None = None,
        kernel: str | None = None,
    ) -> pa.Table:
        """The table of `hiptrace stats --by`. kernel is a regular expression."""
        rows = group_stats(self.trace, by, Selection(start_ns, end_ns, kernel))
        return tables.stats_table(self.trace, row_type(by), rows)

    def gaps(self) -> pa.Table:
        """A row for each idle gap, with its cause."""
        return tables.gap_table(self.trace)

    def memory(self) -> pa.Table:
        """A row for each change of the bytes in use."""
        return tables.memory_table(self.trace)

    def findings(self) -> list[Finding]:
        """What `hiptrace advise` finds, with the most time at stake first."""
        return advise(self.trace).findings

    def compare(self, after: Recording) -> Comparison:
        """What changed from this trace to a later one."""
        return compare(self.trace, after.trace)


def open(paths: StrPath | Iterable[StrPath], *more: StrPath) -> Recording:
    """Reads files and folders, in any format that hiptrace knows, as one timeline."""
    first = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [Path(path).expanduser() for path in (*first, *more)]
    if not files:
        raise HiptraceError("There is no path to open. Name a trace file, or a folder that has some.")
    return Recording(load(files))
