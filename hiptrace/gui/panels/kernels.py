"""The table of kernels."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import Signal

from hiptrace.analysis.core import units
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.stats.figures import KernelStats, kernel_stats, labels
from hiptrace.analysis.stats.window import KernelIndex
from hiptrace.gui.colours import colour_of_name
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.panels.table import Column, RecordTable, figure, words
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import duration


def total_text(row: Any) -> str:
    if not row.timed and row.error_ns is None:
        return units.UNKNOWN
    return duration(row.total_ns) if row.error_ns is None else f"≈ {duration(row.total_ns)}"


def estimate_text(row: Any) -> str:
    if row.error_ns is not None:
        return f"Estimated from {row.timed:,} timed of {row.calls:,}: ± {duration(row.error_ns)} (95%)"
    return f"Only {row.timed:,} of {row.calls:,} were timed." if row.timed < row.calls else ""


STATS_COLUMNS = (
    figure("Share", "share", units.percent, characters=13, is_bar=True, about="Of the sum of the totals."),
    Column("Total", lambda row: row.total_ns, total_text, "≈ marks an estimate.", 9, tip=estimate_text),
    figure("Calls", "calls", units.count, characters=9, tip=estimate_text),
    figure("Mean", "mean_ns", duration, optional=1),
    figure("Median", "median_ns", duration),
    figure("Min", "min_ns", duration, optional=3),
    figure("Max", "max_ns", duration, optional=2),
    figure("p99", "p99_ns", duration, optional=4),
)


class KernelsPanel(Panel):
    doing = "Summing kernels"
    filled = Signal()

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self.table = RecordTable(lambda row: row.name_index)
        self.index: KernelIndex | None = None
        """Set once a large trace is whole. It makes a range several times quicker to sum."""
        self._whole: list[KernelStats] | None = None
        self._labels: dict[int, str] = {}
        trace = state.document.trace
        name = words(
            "Kernel",
            lambda row: self._labels.get(row.name_index) or name_of(trace, row.name_index).short,
            swatch=lambda row: colour_of_name(name_of(trace, row.name_index).short),
            tip=lambda row: name_of(trace, row.name_index).full,
        )
        self._columns = (name, *STATS_COLUMNS)
        self.table.fill(self._columns, [], "Summing…")
        self._box.addWidget(self.table)

    def set_whole(self, rows: list[KernelStats]) -> None:
        """The figures of the whole trace, which its summary holds."""
        self._whole = rows
        self._labels = dict(zip((row.name_index for row in rows), labels(rows), strict=True))
        if self._state.range is None:
            self._present(rows)

    def _work(self) -> Work | None:
        if self._state.range and (index := self.index):
            return lambda trace, selection, progress: index.stats(*selection.window)
        if self._state.range:
            return lambda trace, selection, progress: kernel_stats(trace, selection.mask(trace))
        if self._whole is not None:
            self._present(self._whole)
        return None

    def _present(self, result: list[KernelStats]) -> None:
        where = "in the selected range" if self._state.range else "in this trace"
        is_waiting = self._state.document.is_growing and not self._state.range
        self.table.fill(
            self._columns, result, "No kernel has run yet." if is_waiting else f"No kernel ran {where}."
        )
        self.filled.emit()
