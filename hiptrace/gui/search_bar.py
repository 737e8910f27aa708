"""The search field, with its count and its buttons."""

from __future__ import annotations

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QApplication, QHBoxLayout, QLineEdit, QToolButton, QWidget

from hiptrace.analysis.core import units
from hiptrace.gui import theme
from hiptrace.gui.text import icon_button, label


class SearchBar(QWidget):
    stepped = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.field = QLineEdit(
            placeholderText="Search kernels, calls and ranges  ( / )", clearButtonEnabled=True
        )
        self.field.addAction(theme.icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self.field.setFixedWidth(310)
        self.field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.field.returnPressed.connect(self._on_return)
        self.count = label(role="muted")
        box = QHBoxLayout(self)
        box.setContentsMargins(0, 0, 0, 0)
        box.setSpacing(2)
        box.addStretch()
        box.addWidget(self.count)
        box.addSpacing(6)
        box.addWidget(self.field)
        self.buttons: list[QToolButton] = []
        for icon, hint, step in (
            ("previous", "Previous match (Shift+Enter)", -1),
            ("next", "Next match (Enter)", 1),
        ):
            button = icon_button(icon, hint)
            button.clicked.connect(lambda *, step=step: self.stepped.emit(step))
            box.addWidget(button)
            self.buttons.append(button)

    def clear_quietly(self) -> None:
        with QSignalBlocker(self.field):
            self.field.clear()

    def show_count(self, count: int | None, *, is_kernel: bool = False) -> None:
        if count is None:
            self.count.clear()
        elif is_kernel:
            self.count.setText(f"{units.count(count, 'launch', 'launches')} of the chosen kernel")
        else:
            self.count.setText(units.count(count, "match", "matches") if count else "No match")
        for button in self.buttons:
            button.setEnabled(bool(count))

    def take_focus(self) -> None:
        self.field.setFocus()
        self.field.selectAll()

    def _on_return(self) -> None:
        self.stepped.emit(-1 if QApplication.keyboardModifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
