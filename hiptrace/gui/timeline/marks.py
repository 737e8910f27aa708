"""The arrow between a call and its work, and the card beside the pointer."""

from __future__ import annotations

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QPainter, QPainterPath, QPen

from hiptrace.gui import theme
from hiptrace.gui.describe import Description

_HEAD = 7.0
_CARD_TEXT_WIDTH, _CARD_MARGIN, _CARD_OFFSET, _SWATCH = 440, 9, 16, 15


def draw_arrow(painter: QPainter, cause: QRectF, effect: QRectF) -> None:
    look = theme.current()
    is_level = cause.top() == effect.top()
    down = 1 if effect.top() > cause.top() else -1
    start = QPointF(cause.left() + min(cause.width() / 2, 8), cause.bottom() if down > 0 else cause.top())
    tip = QPointF(
        effect.left() + min(effect.width() / 2, 8), effect.top() if down > 0 or is_level else effect.bottom()
    )
    arrival = 1 if is_level else down
    neck, bend = tip - QPointF(0, arrival * _HEAD), max(abs(tip.y() - start.y()) * 0.6, 16)
    curve = QPainterPath(start)
    curve.cubicTo(start + QPointF(0, down * bend), neck - QPointF(0, arrival * bend), neck)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.strokePath(curve, QPen(theme.translucent(look.base, 190), 4))
    painter.strokePath(curve, QPen(QColor(look.text), 1.5))
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(look.text))
    painter.drawPolygon([tip, neck - QPointF(4, 0), neck + QPointF(4, 0)])
    painter.drawEllipse(start, 2.5, 2.5)
    painter.restore()


def draw_card(painter: QPainter, description: Description, pointer: QPointF, room: QRectF) -> None:
    look, plain, bold = theme.current(), theme.small_font(), theme.small_font(bold=True)
    metrics, bold_metrics, elide = QFontMetrics(plain), QFontMetrics(bold), Qt.TextElideMode.ElideRight
    title = bold_metrics.elidedText(description.title[:200], elide, _CARD_TEXT_WIDTH)
    fields = [field for field in description.fields if field.is_brief]
    values = [metrics.elidedText(field.value[:200], elide, _CARD_TEXT_WIDTH - 100) for field in fields]
    indent = max((metrics.horizontalAdvance(field.label) + 12 for field in fields), default=0)
    widths = [
        bold_metrics.horizontalAdvance(title) + _SWATCH,
        *(indent + metrics.horizontalAdvance(v) for v in values),
    ]
    step = metrics.height() + 3
    card = QRectF(0, 0, max(widths) + 2 * _CARD_MARGIN, step * (len(fields) + 1) + _CARD_MARGIN + 4)
    card.moveTopLeft(pointer + QPointF(_CARD_OFFSET, _CARD_OFFSET))
    if card.right() > room.right():
        card.moveLeft(max(pointer.x() - _CARD_OFFSET - card.width(), 0))
    if card.bottom() > room.bottom():
        card.moveTop(max(pointer.y() - _CARD_OFFSET - card.height(), 0))
    card = QRectF(card.toRect()).translated(0.5, 0.5)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(0, 0, 0, 36))
    painter.drawRoundedRect(card.adjusted(-1, 0, 2, 3), 7, 7)
    painter.setPen(QColor(look.line))
    painter.setBrush(QColor(look.window))
    painter.drawRoundedRect(card, 6, 6)
    line = QRectF(card.left() + _CARD_MARGIN, card.top() + 6, card.width(), step)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(description.colour))
    painter.drawRoundedRect(QRectF(line.left(), line.center().y() - 5, 10, 10), 2, 2)
    middle = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine
    painter.setFont(bold)
    painter.setPen(QColor(look.text))
    painter.drawText(line.translated(_SWATCH, 0), middle, title)
    painter.setFont(plain)
    for field, value in zip(fields, values, strict=True):
        line.translate(0, step)
        painter.setPen(QColor(look.muted))
        painter.drawText(line, middle, field.label)
        painter.setPen(QColor(look.bad if field.is_bad else look.text))
        painter.drawText(line.translated(indent, 0), middle, value)
