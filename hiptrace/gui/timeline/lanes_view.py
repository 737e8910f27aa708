"""The lanes, with the mouse's gestures and all that is drawn over them."""

from __future__ import annotations

from dataclasses import dataclass

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import (
    QColor,
    QHelpEvent,
    QImage,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QScrollBar, QToolTip, QWidget

from hiptrace.gui import theme
from hiptrace.gui.describe import Description, describe, describe_chart
from hiptrace.gui.index.lanes import Pick, Role
from hiptrace.gui.state import ViewState
from hiptrace.gui.text import tip
from hiptrace.gui.timeline.frame import HEADER_WIDTH, Axis, FrameRenderer
from hiptrace.gui.timeline.marks import draw_arrow, draw_card
from hiptrace.gui.timeline.rows import PADDING, Row, Rows
from hiptrace.gui.timeline.ruler import wheel_factor
from hiptrace.gui.viewport import Span

_REACH_PIXELS = 3
_WHEEL_PAN_SHARE = 0.1


@dataclass
class _Press:
    position: QPointF
    span: Span
    scroll: int
    pans: bool
    has_dragged: bool = False


class LanesView(QWidget):
    def __init__(self, state: ViewState, scroll_bar: QScrollBar) -> None:
        super().__init__()
        self._state, self._scroll_bar = state, scroll_bar
        self.rows = Rows(state.document)
        self.renderer = FrameRenderer(state, self.rows)
        self.pointer: QPointF | None = None
        self._frame: QImage | None = None
        self._press: _Press | None = None
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumHeight(80)
        scroll_bar.setSingleStep(22)
        for signal in (state.span_changed, state.highlight_changed, scroll_bar.valueChanged):
            signal.connect(self._redraw)
        state.selection_changed.connect(self.update)
        state.range_changed.connect(self.update)
        state.content_changed.connect(self._rebuild)
        state.revealed.connect(self._scroll_to)
        self._rebuild()

    @property
    def axis(self) -> Axis:
        return Axis(self._state.span, self.width())

    def open_all(self, is_open: bool) -> None:
        self.rows.open_all(is_open)
        self._arrange()

    def row_at(self, position: QPointF) -> Row | None:
        y = int(position.y()) + self._scroll_bar.value()
        return next(iter(self.rows.between(y, y)), None)

    def pick_at(self, position: QPointF) -> Pick | None:
        row, axis = self.row_at(position), self.axis
        lane = self._state.document.lane(row.key) if row and row.key else None
        if row is None or lane is None or not lane.tracks or position.x() < HEADER_WIDTH:
            return None
        depth = (int(position.y()) + self._scroll_bar.value() - row.top) // self.rows.track_height
        track = lane.tracks[row.depths[min(depth, len(row.depths) - 1)]]
        found = track.nearest(axis.time_at(position.x()), _REACH_PIXELS * axis.pixel_ns)
        return None if found is None else Pick(lane.key, int(track.ids[found]))

    def rectangle_of(self, pick: Pick | None) -> QRectF | None:
        """None where its row is folded away."""
        document, axis = self._state.document, self.axis
        row, lane = (self.rows.by_key.get(pick.key), document.lane(pick.key)) if pick else (None, None)
        if pick is None or row is None or lane is None or (depth := lane.depth_of(pick.id)) is None:
            return None
        if depth not in row.depths:
            return None
        span, step = lane.span_of(pick.id), self.rows.track_height
        left, top = (
            axis.x_of(span.start_ns),
            row.top + row.depths.index(depth) * step + PADDING - self._scroll_bar.value(),
        )
        return QRectF(left, top, max(axis.x_of(span.end_ns) - left, 1), step - PADDING)

    def hovered(self) -> Description | None:
        if self.pointer is None or self._press or self.pointer.x() < HEADER_WIDTH:
            return None
        if pick := self.pick_at(self.pointer):
            return describe(self._state.document, pick)
        row, x = self.row_at(self.pointer), self.pointer.x()
        if row and row.key and row.key.role in (Role.BUSY, Role.MEMORY):
            pixel = Span.between(self.axis.time_at(x), self.axis.time_at(x + 1))
            return describe_chart(self._state.document, row.key, pixel, self._state.span)
        return None

    def _rebuild(self) -> None:
        self.rows.rebuild()
        self._arrange()

    def _arrange(self) -> None:
        self.rows.arrange(self.height())
        self._scroll_bar.setRange(0, max(self.rows.height - self.height(), 0))
        self._scroll_bar.setPageStep(self.height())
        self._scroll_bar.setEnabled(self._scroll_bar.maximum() > 0)
        self._redraw()

    def _redraw(self) -> None:
        self._frame = None
        self.update()

    def _scroll_to(self, pick: Pick) -> None:
        lane = self._state.document.lane(pick.key)
        if lane and self.rectangle_of(pick) is None:
            self.rows.open_down_to(pick.key, lane.depth_of(pick.id) or 0)
            self._arrange()
        area = self.rectangle_of(pick)
        if area and not 0 <= area.top() <= self.height() - area.height():
            self._scroll_bar.setValue(
                self._scroll_bar.value() + round(area.center().y() - self.height() * 0.7)
            )

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._frame is None or self._frame.devicePixelRatio() != self.devicePixelRatioF():
            self._settle_rows_in_sight()
            self._frame = self.renderer.render(
                self.size(), self.devicePixelRatioF(), self._scroll_bar.value()
            )
        with QPainter(self) as painter:
            painter.drawImage(0, 0, self._frame)
            painter.setClipRect(HEADER_WIDTH, 0, self.width(), self.height())
            if not self.rows.shown:
                is_growing = self._state.document.is_growing
                painter.setPen(QColor(theme.current().muted))
                text = (
                    "Waiting for the program to use the GPU…" if is_growing else "This trace holds no events."
                )
                painter.drawText(
                    self.rect().adjusted(HEADER_WIDTH, 0, 0, 0), Qt.AlignmentFlag.AlignCenter, text
                )
            self._draw_range(painter)
            self._draw_selection(painter)
            painter.setClipping(False)
            if self.pointer and (description := self.hovered()):
                self._outline(painter, self.pick_at(self.pointer), 1)
                draw_card(painter, description, self.pointer, QRectF(self.rect()))

    def _settle_rows_in_sight(self) -> None:
        """Sorting in new slices may deepen a lane."""
        top = self._scroll_bar.value()
        lanes = [
            self._state.document.lane(row.key)
            for row in self.rows.between(top, top + self.height())
            if row.key
        ]
        if [lane for lane in lanes if lane and lane.depth != len(lane.tracks)]:
            self._arrange()

    def _draw_range(self, painter: QPainter) -> None:
        if chosen := self._state.range:
            accent = theme.current().accent
            left, right = round(self.axis.x_of(chosen.start_ns)), round(self.axis.x_of(chosen.end_ns))
            painter.fillRect(left, 0, right - left, self.height(), theme.translucent(accent, 34))
            for x in (left, right):
                painter.fillRect(x, 0, 1, self.height(), QColor(accent))

    def _draw_selection(self, painter: QPainter) -> None:
        self._outline(painter, self._state.selection, 2)
        if flow := self._state.flow():
            cause, effect = (self._outline(painter, pick, 1) for pick in flow)
            if cause and effect:
                draw_arrow(painter, cause, effect)

    def _outline(self, painter: QPainter, pick: Pick | None, thickness: int) -> QRectF | None:
        if area := self.rectangle_of(pick):
            painter.setPen(QPen(QColor(theme.current().text), thickness, j=Qt.PenJoinStyle.MiterJoin))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRect(
                area.toRect().adjusted(-1 if area.width() < 4 else 0, 0, thickness - 2, thickness - 2)
            )
        return area

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.PaletteChange:
            self._redraw()
        elif event.type() == QEvent.Type.Leave:
            self.pointer = None
            self.update()
        elif event.type() == QEvent.Type.ToolTip and isinstance(event, QHelpEvent):
            row = self.row_at(QPointF(event.pos())) if event.x() < HEADER_WIDTH else None
            text = f"{row.title}  {row.detail}\n{row.about}".strip() if row else ""
            QToolTip.showText(event.globalPos(), tip(text), self)
            return True
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        is_shifted = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        pans = event.button() != Qt.MouseButton.LeftButton or is_shifted
        self._press = _Press(event.position(), self._state.span, self._scroll_bar.value(), pans)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.pointer, press = event.position(), self._press
        self.update()
        if press is None:
            return
        moved = event.position() - press.position
        press.has_dragged |= moved.manhattanLength() >= QApplication.startDragDistance() / 2
        if not press.has_dragged:
            return
        if press.pans:
            self.setCursor(Qt.CursorShape.ClosedHandCursor)
            self._state.show(press.span.shifted(-round(moved.x() * self.axis.pixel_ns)))
            self._scroll_bar.setValue(press.scroll - round(moved.y()))
        elif press.position.x() >= HEADER_WIDTH:
            self._state.set_following(False)
            pressed_ns = Axis(press.span, self.width()).time_at(press.position.x())
            self._state.set_range(
                Span.between(pressed_ns, self.axis.time_at(self.pointer.x())), is_dragging=True
            )

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        press, self._press = self._press, None
        self.unsetCursor()
        self._state.set_range(self._state.range)
        if press is None or press.has_dragged or press.pans:
            return
        row = self.row_at(event.position())
        if row and row.group and (event.position().x() < HEADER_WIDTH or row.key is None):
            self.rows.toggle(row)
            self._arrange()
        elif event.position().x() >= HEADER_WIDTH:
            pick = self.pick_at(event.position())
            self._state.select(pick)
            if pick is None:
                self._state.set_range(None)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (pick := self.pick_at(event.position())):
            self._state.show(self._state.document.span_of(pick).zoomed(1.25))
        else:
            self.mousePressEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        turn, modifiers = event.angleDelta(), event.modifiers()
        if abs(turn.x()) > abs(turn.y()) or modifiers & Qt.KeyboardModifier.ShiftModifier:
            self._state.pan(-(turn.x() or turn.y()) / 120 * _WHEEL_PAN_SHARE)
        elif modifiers & Qt.KeyboardModifier.ControlModifier or not self._scroll_bar.isEnabled():
            self._state.zoom(wheel_factor(event), self.axis.share_at(event.position().x()))
        else:
            QApplication.sendEvent(self._scroll_bar, event)
