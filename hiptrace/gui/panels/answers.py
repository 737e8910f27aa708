"""What to change, and why the GPU was idle. Each row leads to its place on the timeline."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import Signal

from hiptrace.analysis.advice.ranking import Advice, Finding, advise
from hiptrace.analysis.core import units
from hiptrace.analysis.idle.gaps import Idle, idle_by_cause
from hiptrace.gui import colours, theme
from hiptrace.gui.describe import Description, Field
from hiptrace.gui.index.lanes import LaneKey, Pick, Role
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.panels.table import Column, RecordTable, figure, words
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import duration
from hiptrace.gui.viewport import Span
from hiptrace.report.findings import place_text

_GAP_SHARE_OF_VIEW = 0.4


def _stake(finding: Finding) -> str:
    return f"{'up to ' if finding.upper_bound else ''}{duration(finding.stake_ns)}"


_FINDING_COLUMNS = (
    words(
        "Finding", lambda finding: finding.title, tip=lambda finding: f"{finding.title}\n\n{finding.evidence}"
    ),
    words("Source", lambda finding: finding.site, 36, optional=1, ink=lambda finding: theme.current().muted),
    Column("At stake", lambda finding: finding.stake_ns, _stake, "What mending may save.", 13),
    figure("Share", "share", units.percent, characters=13, is_bar=True, about="Of the GPU's time."),
)


def describe_finding(finding: Finding) -> Description:
    fields = [
        Field(
            "At stake", f"{_stake(finding)}, {units.percent(finding.share)} of the GPU's time", is_long=True
        ),
        Field("Evidence", finding.evidence, is_long=True),
        Field("Remedy", finding.remedy, is_long=True),
        *([Field("Source", finding.site, is_long=True, is_copyable=True)] if finding.site else []),
        *([Field("Callers", finding.callers, is_long=True, is_copyable=True)] if finding.callers else []),
        *(Field("Also", place_text(each), is_long=True, is_copyable=True) for each in finding.places[1:]),
        Field("Example", "the selected slice: show its details", is_long=True, row=finding.row),
    ]
    return Description(finding.title, "", 0, fields)


class FindingsPanel(Panel):
    doing = "Looking for what to change"
    counted = Signal(int)
    explained = Signal(object)

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self.table = RecordTable(lambda finding: (finding.title, finding.site))
        self.table.fill(_FINDING_COLUMNS, [], "Looking…")
        self.table.chosen.connect(self._go_to)
        self._box.addWidget(self.table)

    def _on_range(self) -> None:
        """Findings are about the whole trace."""

    def _work(self) -> Work:
        return lambda trace, selection, progress: advise(trace, progress)

    def _present(self, result: Advice) -> None:
        doubt = (
            "" if result.complete else " Some work was not timed or not recorded, so findings may be missing."
        )
        self.table.fill(_FINDING_COLUMNS, result.findings, f"No rule found anything worth changing.{doubt}")
        self.counted.emit(len(result.findings))

    def _go_to(self, finding: Finding) -> None:
        self._state.reveal_row(finding.row)
        span = Span.between(finding.start_ns, finding.end_ns)
        if self._state.selection:
            chosen = self._state.document.span_of(self._state.selection)
            span = Span(min(span.start_ns, chosen.start_ns), max(span.end_ns, chosen.end_ns))
        self._state.show(span.zoomed(1.3))
        self.explained.emit(describe_finding(finding))


class IdlePanel(Panel):
    """It is also the legend of the idle lanes."""

    doing = "Summing idle time"

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self._idle_ns = 0
        self._columns = (
            words(
                "Cause",
                lambda idle: idle.cause.label,
                tip=lambda idle: idle.cause.meaning,
                swatch=lambda idle: int(colours.OF_CAUSES[idle.cause]),
            ),
            Column(
                "Share",
                self._share,
                lambda idle: units.percent(self._share(idle)),
                "Of idle time.",
                13,
                is_bar=True,
            ),
            figure("Total", "total_ns", duration),
            figure("Gaps", "gaps", units.count, characters=9),
            figure("Longest", "longest_ns", duration, characters=9, about="A click goes to the longest gap."),
            words("Meaning", lambda idle: idle.cause.meaning, 58, optional=1),
        )
        self.table = RecordTable(lambda idle: idle.cause)
        self.table.chosen.connect(self._go_to)
        self._box.addWidget(self.table)

    def _share(self, idle: Idle) -> float:
        return idle.total_ns / max(self._idle_ns, 1)

    def _work(self) -> Work:
        gaps = self._state.document.derived.gaps.values()
        return lambda trace, selection, progress: idle_by_cause(
            *gaps, from_ns=selection.window[0], to_ns=selection.window[1]
        )

    def _present(self, result: list[Idle]) -> None:
        self._idle_ns = sum(idle.total_ns for idle in result)
        where = "in the selected range" if self._state.range else "between timed work"
        self.table.fill(self._columns, result, f"There is no idle gap {where}.")

    def _go_to(self, idle: Idle) -> None:
        for device, gaps in self._state.document.derived.gaps.items():
            index = int(np.searchsorted(gaps.start_ns, idle.longest_at_ns, "right")) - 1
            is_long_enough = index >= 0 and gaps.end_ns[index] >= idle.longest_at_ns + idle.longest_ns
            if is_long_enough and gaps.cause[index] == idle.cause:
                pick = Pick(LaneKey(Role.GAPS, device), index)
                self._state.reveal(pick)
                self._state.show(self._state.document.span_of(pick).zoomed(1 / _GAP_SHARE_OF_VIEW))
                return
