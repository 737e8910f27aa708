"""The two plots of a kernel's durations."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QColor, QResizeEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from hiptrace.gui import theme
from hiptrace.gui.panels.launch_durations import Durations
from hiptrace.gui.text import duration
from hiptrace.gui.ticks import ticks
from hiptrace.gui.viewport import Span

_TICK_SPACING = 52


class Plots(QWidget):
    launch_chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._shown: tuple[Durations, int] | None = None
        self.canvas = pg.GraphicsLayoutWidget()
        self.canvas.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.canvas.ci.setContentsMargins(0, 4, 12, 0)
        self.histogram, self.over_time = self.canvas.addPlot(), self.canvas.addPlot()
        self.canvas.ci.layout.setColumnStretchFactor(0, 4)
        self.canvas.ci.layout.setColumnStretchFactor(1, 5)
        self._bars = pg.BarGraphItem(x0=[0], x1=[0], height=[0])
        self._points = pg.ScatterPlotItem(pen=None)
        self._mark = pg.ScatterPlotItem(size=11, brush=None)
        self.histogram.addItem(self._bars)
        self.over_time.addItem(self._points)
        self.over_time.addItem(self._mark)
        for plot in (self.histogram, self.over_time):
            plot.setMouseEnabled(False, False)
            plot.setMenuEnabled(False)
            plot.hideButtons()
            plot.vb.setCursor(Qt.CursorShape.PointingHandCursor)
            for side in ("left", "bottom"):
                plot.getAxis(side).setStyle(tickFont=theme.small_font(), tickLength=3)
        self.canvas.scene().sigMouseClicked.connect(self._on_click)
        box = QVBoxLayout(self)
        box.setContentsMargins(0, 0, 0, 0)
        box.addWidget(self.canvas)

    def show_durations(self, shown: Durations, colour: int) -> None:
        self._shown = shown, colour
        look = theme.current()
        ink = QColor(colour) if look is theme.DARK else QColor(colour).darker(118)
        edges = self.scaled(shown.bin_edges_ns)
        # A lone outlier must stay in sight, and within reach of a click.
        heights = np.where(shown.bin_counts, np.maximum(shown.bin_counts, shown.bin_counts.max() / 40), 0)
        self._bars.setOpts(x0=edges[:-1], x1=edges[1:], height=heights, brush=ink, pen=pg.mkPen(look.base))
        self.histogram.setRange(xRange=edges[[0, -1]], yRange=(0, heights.max() * 1.06), padding=0)
        is_crowded = len(shown.rows) > 300
        self._points.setData(
            shown.start_ns.astype(float),
            self.scaled(shown.duration_ns),
            size=4 if is_crowded else 6,
            brush=theme.translucent(ink, 170 if is_crowded else 255),
        )
        times = Span.between(int(shown.start_ns.min()), int(shown.start_ns.max())).zoomed(1.06)
        self.over_time.setXRange(times.start_ns, times.end_ns, padding=0)
        self.over_time.setYRange(edges[0], edges[-1], padding=0.05)
        self._mark.setPen(pg.mkPen(look.text, width=1.5))
        self.canvas.setBackground(look.base)
        self._label_axes(shown, times)

    def mark(self, interval_ns: tuple[Any, Any] | None) -> None:
        if interval_ns and self._shown:
            self._mark.setData(
                [float(interval_ns[0])], [self.scaled(max(interval_ns[1] - interval_ns[0], 1))]
            )
        else:
            self._mark.clear()

    def scaled(self, duration_ns: Any) -> Any:
        return np.log10(duration_ns) if self._shown and self._shown[0].is_logarithmic else duration_ns * 1.0

    def _label_axes(self, shown: Durations, times: Span) -> None:
        look, room = theme.current(), (self.width() - 130) / _TICK_SPACING
        counts = ticks(Span(0, int(shown.bin_counts.max())), max(self.height() / 36, 2)).times_ns
        moments = ticks(times, max(room * 0.5, 1.5))
        for plot, side, marks in (
            (self.histogram, "left", [(count, f"{count:,}") for count in counts]),
            (self.histogram, "bottom", self._duration_marks(shown, max(room * 0.45, 2))),
            (self.over_time, "left", self._duration_marks(shown, max(self.height() / 36, 2))),
            (self.over_time, "bottom", [(time_ns, moments.label(time_ns)) for time_ns in moments.times_ns]),
        ):
            axis = plot.getAxis(side)
            axis.setTicks([marks])
            axis.setPen(look.line)
            axis.setTextPen(look.muted)
            if side == "left":
                axis.setWidth(
                    10 + max((self.fontMetrics().horizontalAdvance(text) for _, text in marks), default=0)
                )
        for plot, title in ((self.histogram, "launches by duration"), (self.over_time, "duration over time")):
            plot.getAxis("bottom").setLabel(title, color=look.muted)
            plot.getAxis("bottom").enableAutoSIPrefix(False)

    def _duration_marks(self, shown: Durations, most: float) -> list[tuple[float, str]]:
        low_ns, high_ns = shown.bin_edges_ns[[0, -1]]
        if not shown.is_logarithmic:
            even = ticks(Span.between(int(low_ns), int(high_ns)), most)
            return [(mark_ns, even.absolute_label(mark_ns)) for mark_ns in even.times_ns]
        digits = (1, 2, 5) if np.log10(high_ns / low_ns) * 3 <= most + 1 else (1, 3)
        marks_ns = [digit * 10**power for power in range(14) for digit in digits]
        marks_ns = [mark_ns for mark_ns in marks_ns if low_ns <= mark_ns <= high_ns]
        marks_ns = marks_ns[:: int(len(marks_ns) // (most + 1)) + 1]
        return [
            (self.scaled(mark_ns), duration(mark_ns).replace(".00 ", " ").replace(".0 ", " "))
            for mark_ns in marks_ns
        ]

    def _on_click(self, event: Any) -> None:
        if self._shown is None:
            return
        shown, place = self._shown[0], event.scenePos()
        if self.histogram.vb.sceneBoundingRect().contains(place):
            edges, filled = self.scaled(shown.bin_edges_ns), np.flatnonzero(shown.bin_counts)
            distance = np.abs(
                (edges[filled] + edges[filled + 1]) / 2 - self.histogram.vb.mapSceneToView(place).x()
            )
            self.launch_chosen.emit(int(shown.bin_rows[filled[distance.argmin()]]))
        elif self.over_time.vb.sceneBoundingRect().contains(place):
            point, (pixel_x, pixel_y) = (
                self.over_time.vb.mapSceneToView(place),
                self.over_time.vb.viewPixelSize(),
            )
            across = (shown.start_ns - point.x()) / pixel_x
            distance = np.hypot(across, (self.scaled(shown.duration_ns) - point.y()) / pixel_y)
            self.launch_chosen.emit(int(shown.rows[distance.argmin()]))

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self._shown:
            self.show_durations(*self._shown)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self._shown:
            self.show_durations(*self._shown)
