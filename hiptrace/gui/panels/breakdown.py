"""The same figures as the kernel table, grouped by something else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QButtonGroup, QHBoxLayout, QToolButton

from hiptrace.analysis import units
from hiptrace.analysis.groups import group_stats
from hiptrace.analysis.stats import Stats
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.kernels import STATS_COLUMNS
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.panels.table import RecordTable, figure, words
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import duration, label

# For each grouping: its title, whose time it counts, and its own columns.
_GROUPINGS = {
    "call": ("Call", "host", ()),
    "copy": (
        "Copy",
        "GPU",
        (
            figure("Bytes", "bytes", units.size, characters=9),
            figure("Rate", "bytes_per_s", units.bandwidth, characters=10),
            figure("Pageable", "pageable_share", units.percent, characters=9, optional=1),
        ),
    ),
    "range": ("Range", "GPU", (figure("On host", "host_ns", duration, characters=9),)),
    "site": ("Source line", "GPU", ()),
    "stream": ("Stream", "GPU", ()),
    "process": ("Process", "GPU", ()),
    "shape": ("Launch shape", "GPU", (words("Launch shape", lambda row: row.shape, 24),)),
}
_COLUMNS = {
    by: (
        words("Kernel" if by == "shape" else title, lambda row: row.name),
        *(column for column in own if column.is_text),
        *STATS_COLUMNS[:3],
        *(column for column in own if not column.is_text),
        *(replace(column, optional=column.optional + 2) if own else column for column in STATS_COLUMNS[3:]),
    )
    for by, (title, _, own) in _GROUPINGS.items()
}
_SEARCHABLE = ("call", "copy", "range")


class BreakdownPanel(Panel):
    doing = "Grouping"
    name_chosen = Signal(str)

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self._by = next(iter(_GROUPINGS))
        self._whose = label(role="muted")
        self.table = RecordTable(lambda row: (row.name, getattr(row, "shape", "")))
        self.table.chosen.connect(self._choose)
        self.buttons = QButtonGroup(self)
        top = QHBoxLayout()
        top.setContentsMargins(8, 4, 8, 0)
        top.setSpacing(2)
        top.addWidget(label("By ", "muted"))
        for number, (by, (title, _, _)) in enumerate(_GROUPINGS.items()):
            button = QToolButton()
            button.setText(title)
            button.setCheckable(True)
            button.setChecked(by == self._by)
            self.buttons.addButton(button, number)
            top.addWidget(button)
        top.addStretch()
        top.addWidget(self._whose)
        self.buttons.idClicked.connect(self._group_by)
        self._box.addLayout(top)
        self._box.addWidget(self.table)

    def _group_by(self, number: int) -> None:
        self._by = list(_GROUPINGS)[number]
        self.table.fill(_COLUMNS[self._by], [], "Grouping…")
        self.invalidate()

    def _choose(self, row: Stats) -> None:
        if self._by in _SEARCHABLE:
            self.name_chosen.emit(row.name)

    def _work(self) -> Work:
        by = self._by
        return lambda trace, selection, progress: group_stats(trace, by, selection)

    def _present(self, result: Sequence[Stats]) -> None:
        title, whose, _ = _GROUPINGS[self._by]
        where = "the selected range" if self._state.range else "this trace"
        self._whose.setText(f"time on the {whose}")
        self.table.fill(_COLUMNS[self._by], result, f"There is no {title.lower()} in {where}.")
