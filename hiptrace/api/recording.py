"""An opened trace, and the questions that it answers."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from hiptrace.analysis.advice.ranking import Finding, advise
from hiptrace.analysis.compare.changes import Comparison, compare
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats.gathering import is_long
from hiptrace.analysis.stats.summary import Summary
from hiptrace.analysis.steps.overview import summarise
from hiptrace.api import tables
from hiptrace.formats.discover.load import open_source
from hiptrace.report.groupings import ComparedBy, GroupingName
from hiptrace.report.tables import grouped, row_type
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Trace, no_progress
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Source

StrPath = str | os.PathLike[str]


class Recording:
    """Times are nanoseconds from the trace's start. A window takes in, whole, what overlaps it."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def trace(self) -> Trace:
        """The NumPy columns and small tables underneath. A long trace is loaded when they are asked for."""
        return self._source.load()

    def __repr__(self) -> str:
        modelled = ", modelled times" if self.modelled else ""
        return f"<hiptrace.Recording of {self._source.event_count():,} events{modelled}>"

    @property
    def modelled(self) -> bool:
        """Its GPU times come from the virtual GPU's model."""
        return self._source.catalog.modelled

    def events(self, *, start_ns: int | None = None, end_ns: int | None = None) -> pa.Table:
        """A row for each call and each piece of GPU work, as in a Parquet export."""
        from hiptrace.formats.export.feed import Feed
        from hiptrace.formats.tabular.table import EventTables, event_table

        window = Selection(start_ns, end_ns)
        if window == EVERYTHING:
            return event_table(self.trace)
        feed = Feed.of(self._source, window, no_progress)
        piece = Piece.join(list(feed.pieces(no_progress)))
        return EventTables(feed.catalog).build(piece.events, piece.ids)

    def time_at(self, moment: datetime) -> int:
        """The trace's time at a moment of the wall clock, for start_ns and end_ns."""
        return self._source.catalog.time_at(round(moment.timestamp() * 1e6) * 1000)

    def summary(
        self,
        *,
        start_ns: int | None = None,
        end_ns: int | None = None,
        kernel: str | None = None,
        under: str | None = None,
        step: str | None = None,
    ) -> Summary:
        return summarise(self._source, Selection(start_ns, end_ns, kernel, under, step))

    def stats(
        self,
        by: GroupingName = "kernel",
        *,
        start_ns: int | None = None,
        end_ns: int | None = None,
        kernel: str | None = None,
        under: str | None = None,
        step: str | None = None,
    ) -> pa.Table:
        """The table of `hiptrace stats --by`. The last three are as --kernel, --in and --step."""
        rows = grouped(self._source, by, Selection(start_ns, end_ns, kernel, under, step)).rows
        return tables.stats_table(self._source.catalog, row_type(by), rows)

    def gaps(self) -> pa.Table:
        """A row for each idle gap, with its cause."""
        return tables.gap_table(self.trace)

    def memory(self) -> pa.Table:
        """A row for each change of the bytes in use."""
        return tables.memory_table(self.trace)

    def findings(self, *, step: str | None = None, whole: bool = False) -> list[Finding]:
        """What `hiptrace advise` finds, with the most time at stake first."""
        return advise(self._source, step=step, whole=whole).findings

    def compare(
        self,
        after: Recording,
        by: ComparedBy = "kernel",
        *,
        under: str | None = None,
        step: str | None = None,
    ) -> Comparison:
        """What changed from this trace to a later one."""
        return compare(self._source, after._source, by, under, step)


def open(paths: StrPath | Iterable[StrPath], *more: StrPath) -> Recording:
    """Reads files and folders, in any format that hiptrace knows, as one timeline."""
    first = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [Path(path).expanduser() for path in (*first, *more)]
    if not files:
        raise HiptraceError("There is no path to open. Name a trace file, or a folder that has some.")
    source = open_source(files)
    if not is_long(source):
        source.load()  # So that its files may be removed.
    return Recording(source)
