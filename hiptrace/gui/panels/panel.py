"""A panel that is worked out off the GUI thread, and only while it can be seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.gui.jobs import Job, Jobs
from hiptrace.gui.state import ViewState
from hiptrace.trace.model import Progress, Trace

Work = Callable[[Trace, Selection, Progress], Any]


class Panel(QWidget):
    doing = ""
    """What the status bar says meanwhile."""

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__()
        self._state, self._jobs = state, jobs
        self._job: Job | None = None
        self._is_stale = True
        self._box = QVBoxLayout(self)
        self._box.setContentsMargins(0, 0, 0, 0)
        self._box.setSpacing(0)
        state.range_changed.connect(self._on_range)

    def invalidate(self) -> None:
        self._is_stale = True
        if self.isVisible():
            self.refresh()

    def refresh(self) -> None:
        self._cancel()
        self._is_stale = False
        if work := self._work():
            trace, chosen = self._state.document.snapshot(), self._state.range
            selection = Selection(chosen.start_ns, chosen.end_ns) if chosen else EVERYTHING
            self._job = self._jobs.start(
                self.doing, lambda progress: work(trace, selection, progress), self._present
            )

    def showEvent(self, event: QShowEvent) -> None:
        if self._is_stale or (self._job and self._job.is_cancelled):
            self.refresh()

    def _on_range(self) -> None:
        if self._state.is_dragging_range:
            self._cancel()
        else:
            self.invalidate()

    def _cancel(self) -> None:
        if self._job:
            self._job.cancel()

    def _work(self) -> Work | None:
        """What a worker is to run, bound to the panel's present settings."""
        raise NotImplementedError

    def _present(self, result: Any) -> None:
        raise NotImplementedError
