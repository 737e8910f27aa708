"""The two strips above the lanes: the whole trace, and the times of the part in view."""

from __future__ import annotations

from math import ceil

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from PySide6.QtWidgets import QWidget

from hiptrace.gui import theme
from hiptrace.gui.colours import argb
from hiptrace.gui.index.lanes import Role
from hiptrace.gui.raster import draw_area
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import duration
from hiptrace.gui.ticks import Ticks, exact
from hiptrace.gui.timeline.frame import HEADER_WIDTH, Axis
from hiptrace.gui.viewport import Span
from hiptrace.report.clock import time_of_day

_LEFT, _RIGHT = (
    Qt.AlignmentFlag.AlignVCenter | side for side in (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight)
)
_GRIP = 5
_MOST_AVERAGED = 16


def wheel_factor(event: QWheelEvent) -> float:
    return float(0.75 ** (event.angleDelta().y() / 120))


class _Strip(QWidget):
    def __init__(self, state: ViewState, height: int) -> None:
        super().__init__()
        self._state = state
        self.setFixedHeight(height)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        for signal in (state.span_changed, state.range_changed, state.content_changed):
            signal.connect(self.update)

    def _draw_frame(self, painter: QPainter) -> None:
        look = theme.current()
        painter.fillRect(0, 0, HEADER_WIDTH, self.height(), QColor(look.window))
        painter.fillRect(HEADER_WIDTH - 1, 0, 1, self.height(), QColor(look.line))
        painter.fillRect(0, self.height() - 1, self.width(), 1, QColor(look.line))


class Ruler(_Strip):
    """Dragging on it selects a range, as on the lanes."""

    def __init__(self, state: ViewState) -> None:
        super().__init__(state, 24)
        self._pressed_ns = 0
        self.setCursor(Qt.CursorShape.IBeamCursor)

    @property
    def _axis(self) -> Axis:
        return Axis(self._state.span, self.width())

    def paintEvent(self, event: QPaintEvent) -> None:
        look, axis, height = theme.current(), self._axis, self.height()
        marks = axis.ticks
        with QPainter(self) as painter:
            painter.setFont(theme.small_font())
            painter.fillRect(self.rect(), QColor(look.window))
            painter.setPen(QColor(look.muted))
            for time_ns in marks.times_ns:
                x, text = int(axis.x_of(time_ns)), self._label(marks, time_ns)
                painter.fillRect(x, 5, 1, height, QColor(look.line))
                if x >= HEADER_WIDTH and x + 5 + painter.fontMetrics().horizontalAdvance(text) < self.width():
                    painter.drawText(QRectF(x + 5, 0, 200, height), _LEFT, text)
            self._draw_range(painter, axis)
            self._draw_frame(painter)
            painter.setPen(QColor(look.text if marks.base_ns else look.muted))
            base = exact(marks.base_ns, 10 ** (len(str(marks.base_ns)) - len(str(marks.base_ns).rstrip("0"))))
            text = f"from {base}" if marks.base_ns else f"{duration(axis.span.length_ns)} in view"
            if self._state.shows_time_of_day:
                text = time_of_day(self._state.document.trace, axis.span.start_ns).partition("T")[0]
            painter.drawText(QRectF(0, 0, HEADER_WIDTH - 8, height), _RIGHT, text)

    def _label(self, marks: Ticks, time_ns: int) -> str:
        if not self._state.shows_time_of_day:
            return marks.label(time_ns)
        clock = time_of_day(self._state.document.trace, time_ns).partition("T")[2]
        return clock[:-3] if marks.step_ns >= 10**6 else clock

    def _draw_range(self, painter: QPainter, axis: Axis) -> None:
        chosen, look = self._state.range, theme.current()
        if chosen is None or chosen.end_ns < axis.span.start_ns or chosen.start_ns > axis.span.end_ns:
            return
        left, right = (
            max(axis.x_of(chosen.start_ns), HEADER_WIDTH),
            min(axis.x_of(chosen.end_ns), self.width()),
        )
        painter.fillRect(QRectF(left, 0, right - left, self.height()), QColor(look.chosen))
        painter.fillRect(QRectF(left, self.height() / 2 - 1, right - left, 1), QColor(look.accent))
        text = duration(chosen.length_ns)
        width = painter.fontMetrics().horizontalAdvance(text) + 16
        x = min(max((left + right - width) / 2, HEADER_WIDTH), self.width() - width)
        pill = QRectF(x, 3, width, self.height() - 7)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(look.accent))
        painter.drawRoundedRect(pill, 8, 8)
        painter.setPen(QColor(look.on_accent))
        painter.drawText(pill, Qt.AlignmentFlag.AlignCenter, text)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed_ns = self._axis.time_at(event.position().x())
        self._state.set_following(False)
        self._state.set_range(None)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        span = Span.between(self._pressed_ns, self._axis.time_at(event.position().x()))
        self._state.set_range(span, is_dragging=True)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._state.set_range(self._state.range)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._state.zoom(wheel_factor(event), self._axis.share_at(event.position().x()))


class Overview(_Strip):
    """Drag the window to move it, its edge to resize it, or elsewhere to draw a new one."""

    def __init__(self, state: ViewState) -> None:
        super().__init__(state, 34)
        self._chart: tuple[object, QImage] = None, QImage()
        self._anchor_ns = 0
        self._moved_span: Span | None = None
        self._has_dragged = False
        self.setMouseTracking(True)

    @property
    def _axis(self) -> Axis:
        return Axis(self._state.bounds, self.width())

    def paintEvent(self, event: QPaintEvent) -> None:
        look, axis, height, span = theme.current(), self._axis, self.height() - 1, self._state.span
        with QPainter(self) as painter:
            painter.drawImage(HEADER_WIDTH, 0, self._chart_image(axis))
            left = min(axis.x_of(span.start_ns), self.width() - 3)
            right = max(axis.x_of(span.end_ns), left + 3)
            veil = theme.translucent(look.window, 165)
            painter.fillRect(QRectF(0, 0, left, height), veil)
            painter.fillRect(QRectF(right, 0, self.width(), height), veil)
            if chosen := self._state.range:
                x = axis.x_of(chosen.start_ns)
                painter.fillRect(
                    QRectF(x, height - 3, max(axis.x_of(chosen.end_ns) - x, 2), 3), QColor(look.text)
                )
            painter.setPen(QPen(QColor(look.accent), 1))
            painter.drawRect(QRectF(round(left), 0, round(right - left) - 1, height - 1))
            for x in (left, right - 3):
                painter.fillRect(QRectF(round(x), height / 2 - 7, 3, 14), QColor(look.accent))
            self._draw_frame(painter)
            painter.setFont(theme.small_font())
            area = QRectF(10, 0, HEADER_WIDTH - 18, height)
            painter.setPen(QColor(look.text))
            painter.drawText(area, _LEFT, "Loaded part" if self._state.document.page else "Whole trace")
            painter.setPen(QColor(look.muted))
            document = self._state.document
            painter.drawText(
                area, _RIGHT, duration(document.extent.length_ns) if document.index.extent else "empty"
            )

    def _chart_image(self, axis: Axis) -> QImage:
        """The GPUs' mean busy share; or that of the host's calls, where nothing was timed."""
        look, ratio, index = theme.current(), self.devicePixelRatioF(), self._state.document.index
        if self._chart[0] != (key := (axis, look, ratio)):
            pixels = np.full(
                (ceil(self.height() * ratio), ceil(axis.width * ratio)), argb(look.base), np.uint32
            )
            height, width = pixels.shape
            calls = (lane.tracks[0] for key, lane in index.lanes.items() if key.role == Role.CALLS)
            tracks = [*(index.busy.values() or calls)]
            tracks = tracks[:: ceil(len(tracks) / _MOST_AVERAGED) or 1]
            samples = (
                track.sample(axis.span.start_ns, axis.span.length_ns / width, width) for track in tracks
            )
            share = sum((sample.share for sample in samples if sample), np.zeros(width)) / max(len(tracks), 1)
            draw_area(pixels, 4, height - 5, share, argb(look.busy), argb(look.base))
            image = QImage(pixels.data, width, height, QImage.Format.Format_RGB32).copy()
            image.setDevicePixelRatio(ratio)
            self._chart = key, image
        return self._chart[1]

    def _far_edge_ns(self, position: QPointF) -> int | None:
        """Where the pointer is on one edge of the window, the time of the other."""
        span, axis = self._state.span, self._axis
        left, right = axis.x_of(span.start_ns), axis.x_of(span.end_ns)
        for x, far_ns in ((left, span.end_ns), (right, span.start_ns)):
            if abs(position.x() - x) <= _GRIP and right - left > 3 * _GRIP:
                return far_ns
        return None

    def _is_on_window(self, position: QPointF) -> bool:
        span, axis = self._state.span, self._axis
        is_inside = axis.x_of(span.start_ns) - _GRIP <= position.x() <= axis.x_of(span.end_ns) + _GRIP
        return is_inside and span.length_ns < axis.span.length_ns

    def mousePressEvent(self, event: QMouseEvent) -> None:
        far_ns = self._far_edge_ns(event.position())
        self._anchor_ns = self._axis.time_at(event.position().x()) if far_ns is None else far_ns
        self._moved_span = (
            self._state.span if far_ns is None and self._is_on_window(event.position()) else None
        )
        self._has_dragged = False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        time_ns, shapes = self._axis.time_at(event.position().x()), Qt.CursorShape
        if not event.buttons():
            shape = shapes.OpenHandCursor if self._is_on_window(event.position()) else shapes.CrossCursor
            self.setCursor(shape if self._far_edge_ns(event.position()) is None else shapes.SizeHorCursor)
        elif self._moved_span:
            self._state.show(self._moved_span.shifted(time_ns - self._anchor_ns))
        elif abs(time_ns - self._anchor_ns) > 2 * self._axis.pixel_ns:
            self._state.show(Span.between(self._anchor_ns, time_ns))
        else:
            return
        self._has_dragged = True

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if not self._has_dragged and event.position().x() >= HEADER_WIDTH:
            self._state.show(self._state.span.centred_on(self._axis.time_at(event.position().x())))

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._state.zoom(wheel_factor(event))
