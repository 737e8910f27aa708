"""Decides what the timeline highlights: the matches of the search, or else the kernel chosen in a table."""

from __future__ import annotations

from PySide6.QtCore import QObject, Signal

from hiptrace.gui.index.search import Matcher, lanes_of_matches
from hiptrace.gui.jobs import Job, Jobs
from hiptrace.gui.state import ViewState

# More matches than this are dense enough to be seen with no ticks of their own.
_MOST_TICKED = 500_000


class Highlighter(QObject):
    counted = Signal(object)

    def __init__(self, state: ViewState, jobs: Jobs, parent: QObject) -> None:
        super().__init__(parent)
        self._state, self._jobs = state, jobs
        self._job: Job | None = None

    def search(self, text: str) -> None:
        text = text.strip()
        self._highlight(Matcher(self._state.document.trace, text=text) if text else None)

    def choose_kernel(self, kernel: int) -> None:
        self._highlight(Matcher(self._state.document.trace, kernel=kernel))

    def refresh(self) -> None:
        """Counts the matches and finds their ticks, as is needed again when the trace has grown."""
        state, matcher = self._state, self._state.highlight
        count = matcher.count(state.document.index) if matcher else None
        self.counted.emit(count)
        if self._job:
            self._job.cancel()
        if matcher and count and count <= _MOST_TICKED:
            trace, ops = state.document.snapshot(), matcher.ops
            self._job = self._jobs.start(
                "Searching",
                lambda progress: lanes_of_matches(trace, ops),
                lambda lanes: state.set_highlight(matcher, lanes),
            )

    def _highlight(self, matcher: Matcher | None) -> None:
        self._state.set_highlight(matcher)
        self.refresh()
