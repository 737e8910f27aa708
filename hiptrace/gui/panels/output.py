"""What a program that the viewer started has printed."""

from __future__ import annotations

from PySide6.QtCore import QTimer
from PySide6.QtGui import QFontDatabase, QHideEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QPlainTextEdit

from hiptrace.gui.recorder import RecorderProcess

_REFRESH_MS = 300


class OutputPanel(QPlainTextEdit):
    def __init__(self, recorder: RecorderProcess) -> None:
        super().__init__(readOnly=True, placeholderText=f"Nothing yet. It is saved in {recorder.log}.")
        self._recorder, self._shown = recorder, ""
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()
        self._timer.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def _refresh(self) -> None:
        bar = self.verticalScrollBar()
        if (text := self._recorder.output()) != self._shown:
            scrolled = None if bar.value() == bar.maximum() else bar.value()
            self._shown = text
            self.setPlainText(text)
            bar.setValue(bar.maximum() if scrolled is None else scrolled)
