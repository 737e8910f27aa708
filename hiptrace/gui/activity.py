"""Shows the work in progress, and lets the user cancel it."""

from __future__ import annotations

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QProgressBar, QPushButton, QWidget

from hiptrace.gui.text import icon_button, label

_STEPS = 1000


class Activity(QWidget):
    """A whole page while a trace opens; otherwise a corner of the status bar."""

    cancelled = Signal()

    def __init__(self, *, is_page: bool) -> None:
        super().__init__()
        self.text = label(role="heading" if is_page else "muted")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedWidth(380 if is_page else 110)
        self.button = QPushButton("Cancel") if is_page else icon_button("close", "Cancel", "small")
        self.button.clicked.connect(self.cancelled)
        box = QBoxLayout(
            QBoxLayout.Direction.TopToBottom if is_page else QBoxLayout.Direction.LeftToRight, self
        )
        box.setContentsMargins(0, 0, 0, 0)
        box.setSpacing(16 if is_page else 8)
        box.addStretch()
        for widget in (self.text, self.bar, self.button):
            box.addWidget(widget, 0, Qt.AlignmentFlag.AlignCenter)
        box.addStretch()

    def report(self, doing: str, share: float) -> None:
        """Work that has told of no progress gets a bar that swings."""
        self.text.setText(f"{doing}…")
        self.bar.setMaximum(_STEPS if share else 0)
        self.bar.setValue(round(share * _STEPS))
