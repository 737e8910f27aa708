"""The strip above a trace that is shown a part at a time."""

from __future__ import annotations

from math import ceil

import numpy as np
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from hiptrace.gui import theme
from hiptrace.gui.colours import argb
from hiptrace.gui.pages import Page
from hiptrace.gui.raster import draw_area
from hiptrace.gui.text import duration
from hiptrace.gui.timeline.frame import HEADER_WIDTH, Axis


class RunStrip(QWidget):
    start_chosen = Signal(object)

    def __init__(self, page: Page) -> None:
        super().__init__()
        self._page = page
        self.setFixedHeight(34)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip("The GPUs' busy time over the whole trace. Click to load another part.")

    def paintEvent(self, event: QPaintEvent) -> None:
        look, page, ratio = theme.current(), self._page, self.devicePixelRatioF()
        axis, height = Axis(page.whole, self.width()), self.height() - 1
        pixels = np.full((ceil(height * ratio), ceil(axis.width * ratio)), argb(look.base), np.uint32)
        rows, columns = pixels.shape
        draw_area(pixels, 4, rows - 4, page.busy_shares(columns), argb(look.busy), argb(look.base))
        image = QImage(pixels.data, columns, rows, QImage.Format.Format_RGB32)
        image.setDevicePixelRatio(ratio)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(look.line))
            painter.fillRect(0, 0, HEADER_WIDTH - 1, height, QColor(look.window))
            painter.drawImage(HEADER_WIDTH, 0, image)
            left = min(axis.x_of(page.span.start_ns), self.width() - 3)
            width = max(axis.x_of(page.span.end_ns) - left, 3)
            painter.fillRect(QRectF(left, 0, width, height), theme.translucent(look.accent, 150))
            painter.setFont(theme.small_font())
            area, middle = QRectF(10, 0, HEADER_WIDTH - 18, height), Qt.AlignmentFlag.AlignVCenter
            painter.setPen(QColor(look.text))
            painter.drawText(area, middle | Qt.AlignmentFlag.AlignLeft, "Whole trace")
            painter.setPen(QColor(look.muted))
            painter.drawText(area, middle | Qt.AlignmentFlag.AlignRight, duration(page.whole.length_ns))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.position().x() >= HEADER_WIDTH:
            clicked_ns = Axis(self._page.whole, self.width()).time_at(event.position().x())
            self.start_chosen.emit(clicked_ns - self._page.span.length_ns // 4)
