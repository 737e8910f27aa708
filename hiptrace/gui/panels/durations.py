"""One kernel's durations: as a histogram, and over time. A click on either goes to a launch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from hiptrace.analysis.core import units
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.selection import Selection
from hiptrace.gui.colours import colour_of_name
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.launch_durations import Durations, durations
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import ElidedLabel, duration
from hiptrace.trace.model import Progress, Status, Trace

if TYPE_CHECKING:
    from hiptrace.gui.panels.plots import Plots


class DurationsPanel(Panel):
    doing = "Plotting durations"

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self.kernel: int | None = None
        self.plots: Plots | None = None
        self.is_choosing = False
        """The selection is being changed from here, so this tab must stay in front."""
        self.title = ElidedLabel("strong")
        self._note = ElidedLabel("muted")
        self._note.set_text("Choose a kernel in the table or on the timeline.")
        self._box.setContentsMargins(12, 8, 10, 2)
        self._box.setSpacing(2)
        self._box.addWidget(self.title)
        self._box.addWidget(self._note)
        self._box.addStretch()
        state.selection_changed.connect(self._mark_selection)

    def set_kernel(self, kernel: int) -> None:
        if kernel != self.kernel:
            self.kernel = kernel
            self.invalidate()

    def _work(self) -> Work | None:
        if (kernel := self.kernel) is None:
            return None

        def work(trace: Trace, selection: Selection, progress: Progress) -> Durations | None:
            # It takes as long to import as the first frame takes to appear, so a worker does that.
            importlib.import_module("pyqtgraph")
            return durations(trace, selection, kernel)

        return work

    def _present(self, result: Durations | None) -> None:
        assert self.kernel is not None
        self.title.set_text(name_of(self._state.document.trace, self.kernel).short)
        where = " in the selected range" if self._state.range else ""
        if result is None:
            self._note.set_text(f"No launch was timed{where}.")
            if self.plots:
                self.plots.hide()
            return
        if self.plots is None:
            from hiptrace.gui.panels.plots import Plots

            self.plots = Plots()
            self.plots.launch_chosen.connect(self._go_to)
            self._box.insertWidget(2, self.plots, 1)
        launches = units.count(result.launches, "timed launch", "timed launches")
        self._note.set_text(f"{launches}{where} · median {duration(result.median_ns)} · click to go to one")
        self.plots.show_durations(result, colour_of_name(result.name))
        self.plots.show()
        self._mark_selection()

    def _go_to(self, row: int) -> None:
        self.is_choosing = True
        self._state.reveal_row(row)
        self.is_choosing = False

    def _mark_selection(self) -> None:
        if self.plots:
            row, events = self._state.selected_kernel_row, self._state.document.trace.events
            is_plotted = row is not None and events.status[row] == Status.TIMED
            self.plots.mark((events.gpu_start_ns[row], events.gpu_end_ns[row]) if is_plotted else None)
