"""One open trace: the timeline above, the tables and details below, and what keeps them up to date."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import (
    QFrame,
    QHBoxLayout,
    QPushButton,
    QSplitter,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from hiptrace.analysis.stats.summary import Summary
from hiptrace.analysis.stats.window import KernelIndex
from hiptrace.analysis.steps.overview import summarise
from hiptrace.gui import theme
from hiptrace.gui.describe import Description, describe
from hiptrace.gui.document import Document
from hiptrace.gui.highlighter import Highlighter
from hiptrace.gui.index.derived import Derived, derive
from hiptrace.gui.index.lanes import OF_EVENTS
from hiptrace.gui.jobs import Job, Jobs
from hiptrace.gui.panels.answers import FindingsPanel, IdlePanel
from hiptrace.gui.panels.breakdown import BreakdownPanel
from hiptrace.gui.panels.comparison import ComparisonPanel
from hiptrace.gui.panels.details import Sheet
from hiptrace.gui.panels.durations import DurationsPanel
from hiptrace.gui.panels.kernels import KernelsPanel
from hiptrace.gui.panels.output import OutputPanel
from hiptrace.gui.panels.summary import describe_summary, notices, status_line
from hiptrace.gui.recorder import RecorderProcess
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import ElidedLabel, duration, icon_button
from hiptrace.gui.timeline.run_strip import RunStrip
from hiptrace.gui.timeline.widget import Timeline
from hiptrace.trace.model import Progress

_POLL_MS = 40
_TIMELINE_SHARE, _LEAST_TIMELINE_SHARE = 63, 42
# A live trace's tables are worked out anew, so they rest longer as it grows and never starve the timeline.
_SHORTEST_REST_S, _REST_PER_WORK = 0.5, 6
_LARGE_EVENTS = 2_000_000
_INDEXED_FROM_EVENTS = 500_000


class Workspace(QWidget):
    status_changed = Signal(str)
    recording_ended = Signal()
    outgrown = Signal()

    def __init__(self, document: Document, jobs: Jobs, recorder: RecorderProcess | None) -> None:
        super().__init__()
        self.document, self.recorder, self._jobs = document, recorder, jobs
        state = self.state = ViewState(document, self)
        self.highlighter = Highlighter(state, jobs, self)
        self.timeline = Timeline(state)
        self.run_strip = document.page and RunStrip(document.page)
        self.kernels, self.findings = KernelsPanel(state, jobs), FindingsPanel(state, jobs)
        self.idle, self.breakdown = IdlePanel(state, jobs), BreakdownPanel(state, jobs)
        self.comparison, self.durations = ComparisonPanel(state, jobs), DurationsPanel(state, jobs)
        self.output = OutputPanel(recorder) if recorder and recorder.log else None
        self.details = Sheet("Click a slice to see its details. Drag to measure a range.")
        self.summary = Sheet("Summing…")
        self.notice, self.range_chip = ElidedLabel(), QPushButton()
        self._notice_bar = QFrame()
        self.is_split_chosen = False
        """The user has moved the bar between the timeline and the tables, now or on an earlier day."""
        self._dismissed_notices: list[str] = []
        self._notices: list[str] = []
        self._lay_out()
        self._connect()
        self._show_range()
        self._is_stale, self._rests_until = False, 0.0
        self._steps: list[Job] = []
        self._poller = QTimer(self, interval=_POLL_MS, timerType=Qt.TimerType.PreciseTimer)
        self._poller.timeout.connect(self.poll)
        if document.is_growing:
            self._poller.start()

    def analyse(self) -> None:
        """Each step starts the next, so that what the user asks for meanwhile waits for one step at most."""
        self._is_stale, self._rests_until = False, float("inf")
        for step in self._steps:
            step.cancel()
        trace = self.document.snapshot()
        self._steps = [self._jobs.start("Summing", lambda progress: summarise(trace), self._show_summary)]

    def poll(self) -> None:
        self._is_stale |= self.state.poll()
        if not self.document.is_growing:
            self._poller.stop()
            self.recording_ended.emit()
            self.analyse()
        elif self.document.is_outgrown and self.state.is_following:
            self._poller.stop()
            self.outgrown.emit()
        elif self._is_stale and time.monotonic() > self._rests_until and not self._jobs.running:
            self.analyse()

    def choose_kernel(self, kernel: int) -> None:
        self.highlighter.choose_kernel(kernel)
        self.durations.set_kernel(kernel)
        self.inspector.setCurrentWidget(self.durations)

    def clear_selection(self) -> None:
        self.state.select(None)
        self.state.set_range(None)
        self.highlighter.search("")
        self.kernels.table.choose(None)

    def shut(self) -> None:
        self._poller.stop()
        self.document.close()

    def _lay_out(self) -> None:
        self.tables, self.inspector = QTabWidget(), QTabWidget()
        for title, panel in (
            ("Kernels", self.kernels),
            ("Findings", self.findings),
            ("Idle time", self.idle),
            ("Breakdown", self.breakdown),
            ("Compare", self.comparison),
        ):
            self.tables.addTab(panel, title)
        if self.output:
            self.tables.addTab(self.output, "Output")
        for title, page in (
            ("Durations", self.durations),
            ("Details", self.details),
            ("Summary", self.summary),
        ):
            self.inspector.addTab(page, title)
        for tabs in (self.tables, self.inspector):
            tabs.tabBar().setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.range_chip.setProperty("role", "chip")
        self.range_chip.setToolTip(
            "The tables and plots count only this range. Click to count the whole trace."
        )
        self.range_chip.setIcon(theme.icon("close"))
        self.range_chip.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        self.tables.setCornerWidget(self.range_chip)
        self.range_chip.hide()

        self.columns, self.rows = QSplitter(), QSplitter(Qt.Orientation.Vertical)
        for splitter, parts, weights in (
            (self.columns, (self.tables, self.inspector), (57, 43)),
            (self.rows, (self.timeline, self.columns), (_TIMELINE_SHARE, 100 - _TIMELINE_SHARE)),
        ):
            splitter.setHandleWidth(1)
            for index, part in enumerate(parts):
                splitter.addWidget(part)
                splitter.setStretchFactor(index, 1)
            splitter.setChildrenCollapsible(False)
            splitter.setSizes([weight * 1000 for weight in weights])

        self._notice_bar.setProperty("role", "notice")
        dismiss = icon_button("close", "Hide. The Summary tab keeps these notes.", "small")
        dismiss.clicked.connect(self._dismiss_notices)
        bar = QHBoxLayout(self._notice_bar)
        bar.setContentsMargins(10, 2, 4, 2)
        bar.addWidget(self.notice, 1)
        bar.addWidget(dismiss)
        self._notice_bar.hide()
        box = QVBoxLayout(self)
        box.setContentsMargins(0, 0, 0, 0)
        box.setSpacing(0)
        box.addWidget(self._notice_bar)
        if self.run_strip:
            box.addWidget(self.run_strip)
        box.addWidget(self.rows, 1)
        self.setFocusProxy(self.timeline)

    def _connect(self) -> None:
        state = self.state
        state.selection_changed.connect(self._show_selection)
        state.range_changed.connect(self._show_range)
        self.rows.splitterMoved.connect(self._keep_split)
        self.range_chip.clicked.connect(lambda: state.set_range(None))
        self.kernels.table.chosen.connect(lambda kernel: self.choose_kernel(kernel.name_index))
        self.kernels.table.opened.connect(lambda: state.step_match(1))
        self.kernels.filled.connect(self._plot_first_kernel)
        self.comparison.kernel_chosen.connect(self.choose_kernel)
        self.findings.explained.connect(self._show_details)
        self.findings.counted.connect(self._count_findings)
        self.details.row_chosen.connect(state.reveal_row)
        self.summary.row_chosen.connect(state.reveal_row)

    def _show_summary(self, summary: Summary) -> None:
        document, is_growing = self.document, self.document.is_growing
        self.kernels.set_whole(summary.kernels)
        self.summary.describe(describe_summary(document.title, summary, is_growing=is_growing))
        self.status_changed.emit(status_line(summary, is_growing=is_growing))
        self._notices = notices(summary, is_growing=is_growing)
        self.notice.set_text("   ".join(self._notices))
        self._notice_bar.setVisible(not set(self._notices) <= set(self._dismissed_notices))
        if not is_growing and not any(kernel.timed for kernel in summary.kernels):
            self.inspector.setCurrentWidget(self.summary)
            if self.output and not summary.kernels:
                self.tables.setCurrentWidget(self.output)
        trace, until_ns = document.snapshot(), document.extent.end_ns if is_growing else None

        def work(progress: Progress) -> Derived:
            return dataclasses.replace(derive(trace, progress), until_ns=until_ns)

        self._steps.append(self._jobs.start("Finding the causes of gaps", work, self._show_derived))

    def _show_derived(self, derived: Derived) -> None:
        document, state = self.document, self.state
        if state.selection and state.selection.key.role not in OF_EVENTS:
            state.selection = derived.counterpart(state.selection, document.derived)
        document.derived = derived
        state.content_changed.emit()
        rest_s = sum(step.worked_s for step in self._steps) * _REST_PER_WORK
        self._rests_until = time.monotonic() + max(rest_s, _SHORTEST_REST_S)
        for panel in (self.kernels, self.durations, self.idle, self.breakdown, self.findings):
            panel.invalidate()
        self.highlighter.refresh()
        if document.is_growing:
            return
        self.comparison.invalidate()
        self._give_spare_room_to_tables()
        trace = document.trace
        if len(trace.events) >= _INDEXED_FROM_EVENTS:
            self._jobs.start("Indexing kernels", lambda progress: KernelIndex(trace), self._take_kernel_index)
        # Findings take the most time and memory of all, so for a large trace they wait to be looked at.
        if len(trace.events) < _LARGE_EVENTS and not self.findings.isVisible():
            self.findings.refresh()

    def _keep_split(self) -> None:
        self.is_split_chosen = True

    def _give_spare_room_to_tables(self) -> None:
        lanes, (above, below) = self.timeline.lanes, self.rows.sizes()
        spare = lanes.height() - lanes.rows.height - lanes.rows.track_height
        spare = min(spare, above - (above + below) * _LEAST_TIMELINE_SHARE // 100)
        if spare > 0 and not self.is_split_chosen and all(row.is_open for row in lanes.rows.shown):
            self.rows.setSizes([above - spare, below + spare])

    def _take_kernel_index(self, index: KernelIndex) -> None:
        self.kernels.index = index

    def _plot_first_kernel(self) -> None:
        rows: list[Any] = self.kernels.table.records.records
        if self.durations.kernel is None and rows and rows[0].timed:
            self.durations.set_kernel(rows[0].name_index)

    def _count_findings(self, count: int) -> None:
        self.tables.setTabText(
            self.tables.indexOf(self.findings), "Findings" + (f" ({count})" if count else "")
        )

    def _show_selection(self) -> None:
        pick, row = self.state.selection, self.state.selected_kernel_row
        if row is not None:
            trace = self.document.trace
            kernel = int(trace.ops["name"][trace.events.op[row]])
            self.kernels.table.choose(kernel)
            self.durations.set_kernel(kernel)
        self._show_details(describe(self.document, pick) if pick else None)

    def _show_details(self, description: Description | None) -> None:
        self.details.describe(description)
        if description and not self.durations.is_choosing:
            self.inspector.setCurrentWidget(self.details)

    def _show_range(self) -> None:
        chosen = self.state.range
        self.range_chip.setText(f"Range of {duration(chosen.length_ns)} " if chosen else "")
        self.range_chip.setVisible(chosen is not None)

    def _dismiss_notices(self) -> None:
        self._dismissed_notices = self._notices
        self._notice_bar.hide()
