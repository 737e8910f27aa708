"""The same figures as the kernel table, grouped by something else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout

from hiptrace.analysis.core import units
from hiptrace.analysis.stats.figures import Stats
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.kernels import STATS_COLUMNS
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.panels.table import Column, RecordTable, figure, words
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import duration, label
from hiptrace.report.groupings import GROUPINGS
from hiptrace.report.tables import grouped

# Kernels have a panel of their own.
_GROUPINGS = {by: grouping for by, grouping in GROUPINGS.items() if by != "kernel"}


def _columns(by: str) -> tuple[Column, ...]:
    grouping = _GROUPINGS[by]
    names = [words(grouping.title, grouping.label, 0 if grouping.has_totals else 18)]
    if by == "shape":
        names = [words("Kernel", lambda row: row.name), words(grouping.title, lambda row: row.shape, 24)]
    # The first two are kept in a narrow window, at the cost of the spread, unless two names need the room.
    own = [
        figure(
            each.title,
            each.field,
            duration if each.spell is units.duration else each.spell,
            characters=10,
            optional=place + 1 if len(names) > 1 else place // 2,
        )
        for place, each in enumerate(grouping.columns)
    ]
    spread = (
        replace(column, optional=column.optional + 2) if own else column for column in STATS_COLUMNS[3:]
    )
    totals = STATS_COLUMNS[:3] if grouping.has_totals else ()
    return (*names, *totals, *own, *(spread if grouping.has_percentiles else ()))


_COLUMNS = {by: _columns(by) for by in _GROUPINGS}


class BreakdownPanel(Panel):
    doing = "Grouping"
    name_chosen = Signal(str)

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self._by = next(iter(_GROUPINGS))
        self._whose = label(role="muted")
        self.table = RecordTable(lambda row: _GROUPINGS[self._by].label(row))
        self.table.chosen.connect(self._choose)
        self.choice = QComboBox()
        self.choice.setAccessibleName("Group by")
        self.choice.addItems([grouping.title for grouping in _GROUPINGS.values()])
        self.choice.currentIndexChanged.connect(self._group_by)
        top = QHBoxLayout()
        top.setContentsMargins(8, 4, 8, 0)
        top.setSpacing(2)
        top.addWidget(label("By ", "muted"))
        top.addWidget(self.choice)
        top.addStretch()
        top.addWidget(self._whose)
        self._box.addLayout(top)
        self._box.addWidget(self.table)

    def _group_by(self, number: int) -> None:
        self._by = list(_GROUPINGS)[number]
        self.table.fill(_COLUMNS[self._by], [], "Grouping…")
        self.invalidate()

    def _choose(self, row: Stats) -> None:
        if _GROUPINGS[self._by].has_names:
            self.name_chosen.emit(row.name)

    def _work(self) -> Work:
        by = self._by
        return lambda trace, selection, progress: grouped(trace, by, selection, progress).rows

    def _present(self, result: Sequence[Stats]) -> None:
        grouping = _GROUPINGS[self._by]
        where = "the selected range" if self._state.range else "this trace"
        side = "host" if grouping.is_host_time else "GPU"
        self._whose.setText("wall time" if grouping.follows_steps else f"time on the {side}")
        self.table.fill(_COLUMNS[self._by], result, f"There is no {grouping.subject} in {where}.")
