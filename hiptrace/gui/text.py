"""Figures, labels and tooltips as the viewer writes them."""

from __future__ import annotations

from html import escape

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QLabel, QSizePolicy, QToolButton

from hiptrace.analysis.core import units
from hiptrace.gui import theme

_MOST_TIP_CHARACTERS = 600


def duration(ns: float | None) -> str:
    return units.duration(ns).replace("us", "µs")


def tip(text: str) -> str:
    """A tooltip that wraps, and in which a name such as `f<b>` stays text."""
    cut = text[:_MOST_TIP_CHARACTERS] + ("…" if len(text) > _MOST_TIP_CHARACTERS else "")
    return f'<p style="white-space: pre-wrap">{escape(cut)}</p>' if text else ""


def label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """Plain text, styled by its role in the theme."""
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    widget.setProperty("role", role)
    widget.setWordWrap(wrap)
    return widget


def icon_button(icon: str, hint: str, role: str = "") -> QToolButton:
    button = QToolButton()
    button.setIcon(theme.icon(icon))
    button.setToolTip(hint)
    button.setAccessibleName(hint)
    button.setProperty("role", role)
    return button


class ElidedLabel(QLabel):
    """One line that never widens its window. Its tooltip has the whole text."""

    def __init__(self, role: str = "") -> None:
        super().__init__()
        self.whole_text = ""
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def set_text(self, text: str) -> None:
        self.whole_text = text
        self.setToolTip(tip(text))
        self.setText(
            self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, self.contentsRect().width() - 8)
        )

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.set_text(self.whole_text)
