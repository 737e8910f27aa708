"""One kernel's durations: as a histogram, and over time. A click on either goes to a launch."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hiptrace.analysis import units
from hiptrace.analysis.columns import Floats, Ints, ops_of, rows_of
from hiptrace.analysis.distribution import lengths
from hiptrace.analysis.naming import name_of
from hiptrace.analysis.selection import Selection, overlaps
from hiptrace.gui.colours import colour_of_name
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import ElidedLabel, duration
from hiptrace.trace.model import Kind, Progress, Status, Trace

if TYPE_CHECKING:
    from hiptrace.gui.panels.plots import Plots

_MOST_BINS = 36
_POINTS, _EXTREMES = 1200, 200
_LOGARITHMIC_FROM_RATIO = 12


@dataclass(frozen=True)
class Durations:
    name: str
    launches: int
    median_ns: float
    is_logarithmic: bool
    bin_edges_ns: Floats
    bin_counts: Ints
    bin_rows: Ints
    """A launch of each bin."""
    rows: Ints
    """The launches that are plotted over time: all, or a random sample with every stretch's extremes."""
    start_ns: Ints
    duration_ns: Ints


def durations(trace: Trace, selection: Selection, kernel: int) -> Durations | None:
    events = trace.events
    rows = rows_of(trace, ops_of(trace, Kind.KERNEL) & (trace.ops["name"] == kernel), Status.TIMED)
    rows = rows[overlaps(events.gpu_start_ns[rows], events.gpu_end_ns[rows], *selection.window)]
    if not len(rows):
        return None
    duration_ns = np.maximum(lengths(events.gpu_start_ns[rows], events.gpu_end_ns[rows]), 1)
    shortest_ns, longest_ns = int(duration_ns.min()), int(duration_ns.max())
    is_logarithmic = longest_ns > shortest_ns * _LOGARITHMIC_FROM_RATIO
    bins = int(np.clip(2 * np.sqrt(len(rows)), 9, _MOST_BINS))
    margin_ns = max(shortest_ns // 50, 1) if longest_ns - shortest_ns < bins else 0
    spacing = np.geomspace if is_logarithmic else np.linspace
    edges_ns = spacing(shortest_ns - margin_ns, longest_ns + 1 + margin_ns, bins + 1)
    bin_of = np.clip(np.searchsorted(edges_ns, duration_ns, "right") - 1, 0, bins - 1)
    bin_rows = np.zeros(bins, np.int64)
    bin_rows[bin_of] = rows
    # Every nth launch would miss whole kinds of launch in a program that repeats itself.
    shown = np.random.default_rng(0).choice(len(rows), min(len(rows), _POINTS), replace=False)
    if len(shown) < len(rows):
        firsts = np.linspace(0, len(rows), _EXTREMES, endpoint=False).astype(int)
        parts = zip(firsts, np.split(duration_ns, firsts[1:]), strict=True)
        shown = np.union1d(shown, [(first + part.argmin(), first + part.argmax()) for first, part in parts])
    return Durations(
        name=name_of(trace, kernel).short,
        launches=len(rows),
        median_ns=float(np.median(duration_ns)),
        is_logarithmic=is_logarithmic,
        bin_edges_ns=edges_ns,
        bin_counts=np.bincount(bin_of, minlength=bins),
        bin_rows=bin_rows,
        rows=rows[shown],
        start_ns=events.gpu_start_ns[rows[shown]],
        duration_ns=duration_ns[shown],
    )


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
