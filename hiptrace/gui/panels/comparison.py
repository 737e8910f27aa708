"""The open trace against a baseline, kernel by kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QHBoxLayout, QPushButton

from hiptrace.analysis.compare.changes import Comparison, KernelChange, Side, Verdict, compare
from hiptrace.analysis.core import units
from hiptrace.formats.discover.load import load
from hiptrace.gui import theme
from hiptrace.gui.colours import colour_of_name
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.panels.panel import Panel, Work
from hiptrace.gui.panels.table import Column, RecordTable, figure, words
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import ElidedLabel, duration


def _ink(kernel: KernelChange) -> str:
    look = theme.current()
    inks = {
        Verdict.SLOWER: look.bad,
        Verdict.FASTER: look.good,
        Verdict.NEW: look.accent,
        Verdict.GONE: look.accent,
    }
    return inks.get(kernel.verdict, look.muted)


def _signed(length_ns: float) -> str:
    return f"{'+' if length_ns > 0 else ''}{duration(length_ns)}"


def _noise(kernel: KernelChange) -> str:
    return f"Chance alone moves it by up to {kernel.noise:.1%}." if kernel.noise else ""


def _calls(kernel: KernelChange) -> str:
    counts = (units.count(side.calls if side else 0) for side in (kernel.before, kernel.after))
    return " → ".join(dict.fromkeys(counts))


def _mean(title: str, side_of: Callable[[KernelChange], Side | None], about: str) -> Column:
    def value(kernel: KernelChange) -> float | None:
        return side.mean_ns if (side := side_of(kernel)) else None

    def text(kernel: KernelChange) -> str:
        return ("≈ " if (side := side_of(kernel)) and side.estimated else "") + duration(value(kernel))

    return Column(title, value, text, about, characters=9)


_COLUMNS = (
    words("Kernel", lambda kernel: kernel.name, swatch=lambda kernel: colour_of_name(kernel.name)),
    words("Verdict", lambda kernel: kernel.verdict.value, 8, ink=_ink, tip=_noise),
    figure("Change", "change", lambda share: "" if share is None else f"{share:+.1%}", ink=_ink, tip=_noise),
    _mean("Was", lambda kernel: kernel.before, "The mean in the baseline."),
    _mean("Now", lambda kernel: kernel.after, "The mean in this trace."),
    figure("Δ total", "delta_ns", _signed, characters=9, about="The difference in total time."),
    Column("Calls", lambda kernel: kernel.after and kernel.after.calls, _calls, characters=17, optional=1),
)


class ComparisonPanel(Panel):
    doing = "Comparing"
    browse_requested = Signal()
    kernel_chosen = Signal(int)

    def __init__(self, state: ViewState, jobs: Jobs) -> None:
        super().__init__(state, jobs)
        self._baseline: Sequence[Path] = ()
        self.headline = ElidedLabel()
        button = QPushButton("Choose baseline…")
        button.clicked.connect(self.browse_requested)
        self.table = RecordTable(lambda kernel: kernel.name)
        self.table.fill(_COLUMNS, [], "Choose an earlier trace to see which kernels got faster or slower.")
        self.table.chosen.connect(self._choose)
        top = QHBoxLayout()
        top.setContentsMargins(8, 5, 8, 0)
        top.setSpacing(8)
        top.addWidget(self.headline, 1)
        top.addWidget(button)
        self._box.addLayout(top)
        self._box.addWidget(self.table)

    def set_baseline(self, paths: Sequence[Path]) -> None:
        self._baseline = paths
        self.headline.set_text("")
        self.table.fill(_COLUMNS, [], f"No comparison with {paths[0].name} yet.")
        self.invalidate()

    def _on_range(self) -> None:
        """Two traces share no clock, so both are taken whole."""

    def _work(self) -> Work | None:
        paths = self._baseline
        return (lambda trace, selection, progress: compare(load(paths, progress), trace)) if paths else None

    def _present(self, result: Comparison) -> None:
        before, after = result.before, result.after
        is_noise = abs(after.kernel_ns - before.kernel_ns) <= result.noise_ns
        change = f"{after.kernel_ns / before.kernel_ns - 1:+.1%}" if before.kernel_ns else "new"
        doubts = " Modelled times." if before.modelled or after.modelled else ""
        doubts += " Some work was not timed." if not before.complete or not after.complete else ""
        self.headline.set_text(
            f"Kernel time {duration(before.kernel_ns)} → {duration(after.kernel_ns)} "
            f"({'within noise' if is_noise else change}), idle {duration(before.idle_ns)} → "
            f"{duration(after.idle_ns)}, since {self._baseline[0].name}.{doubts}"
        )
        self.table.fill(_COLUMNS, result.kernels, "Neither trace has a kernel.")

    def _choose(self, kernel: KernelChange) -> None:
        if kernel.after:
            self.kernel_chosen.emit(kernel.after.name_indexes[0])
