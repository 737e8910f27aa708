"""Text on slices. Each is rendered once and then cut to fit, which is far cheaper than shaping it anew."""

from __future__ import annotations

from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from math import ceil

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QImage, QPainter

from hiptrace.gui import theme

_MOST_CHARACTERS = 120
_FEWEST_CHARACTERS = 3
_CACHED_TEXTS = 1500


class Labels:
    def __init__(self, pixel_ratio: float) -> None:
        self.pixel_ratio = pixel_ratio
        self._font = theme.small_font()
        self._font.setKerning(False)
        self._metrics = QFontMetricsF(self._font)
        self.height = ceil(self._metrics.height())
        self._advance = lru_cache(None)(self._metrics.horizontalAdvance)
        self._rendered = lru_cache(_CACHED_TEXTS)(self._render)

    def draw(self, painter: QPainter, x: int, y: int, room: float, text: str, colour: str) -> None:
        image, ends = self._rendered(text[:_MOST_CHARACTERS], colour)
        if ends[-1] <= room:
            painter.drawImage(x, y, image)
            return
        count = bisect_right(ends, room - self._advance("…")) - 1
        if count >= _FEWEST_CHARACTERS:
            painter.drawImage(
                QPointF(x, y), image, QRectF(0, 0, ends[count] * self.pixel_ratio, image.height())
            )
            painter.drawImage(x + ends[count], y, self._rendered("…", colour)[0])

    def _render(self, text: str, colour: str) -> tuple[QImage, list[int]]:
        ends = [round(end) for end in accumulate(map(self._advance, text), initial=0.0)]
        size = ceil((ends[-1] + 1) * self.pixel_ratio), ceil(self.height * self.pixel_ratio)
        image = QImage(*size, QImage.Format.Format_ARGB32_Premultiplied)
        image.setDevicePixelRatio(self.pixel_ratio)
        image.fill(Qt.GlobalColor.transparent)
        with QPainter(image) as painter:
            painter.setFont(self._font)
            painter.setPen(QColor(colour))
            painter.drawText(QPointF(0, round(self._metrics.ascent())), text)
        return image, ends
