"""The overview, the ruler and the lanes together, and the keys that move them."""

from __future__ import annotations

import time

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QGridLayout, QScrollBar, QWidget

from hiptrace.gui.state import ViewState
from hiptrace.gui.timeline.frame import HEADER_WIDTH
from hiptrace.gui.timeline.lanes_view import LanesView
from hiptrace.gui.timeline.ruler import Overview, Ruler

_Key = Qt.Key
# For each key, how it zooms out and how it pans right.
_MOVES: dict[int, tuple[int, int]] = {
    **dict.fromkeys([_Key.Key_W, _Key.Key_Plus, _Key.Key_Equal], (-1, 0)),
    **dict.fromkeys([_Key.Key_S, _Key.Key_Minus], (1, 0)),
    **dict.fromkeys([_Key.Key_A, _Key.Key_Left], (0, -1)),
    **dict.fromkeys([_Key.Key_D, _Key.Key_Right], (0, 1)),
}
_SCROLL_KEYS = (_Key.Key_Up, _Key.Key_Down, _Key.Key_PageUp, _Key.Key_PageDown, _Key.Key_Home, _Key.Key_End)
_ZOOM_PER_S, _SCREENS_PER_S = 40.0, 1.3
_TAP_S, _LONGEST_STEP_S = 0.06, 0.1
_FRAME_MS = 16


class Timeline(QWidget):
    def __init__(self, state: ViewState) -> None:
        super().__init__()
        self._state = state
        self.scroll_bar = QScrollBar()
        self.overview, self.ruler, self.lanes = (
            Overview(state),
            Ruler(state),
            LanesView(state, self.scroll_bar),
        )
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        for row, widget in enumerate((self.overview, self.ruler, self.lanes)):
            grid.addWidget(widget, row, 0)
        grid.addWidget(self.scroll_bar, 0, 1, 3, 1)
        self.setFocusProxy(self.lanes)
        self._held: set[int] = set()
        self._moved_at = 0.0
        self._glide = QTimer(self, interval=_FRAME_MS, timerType=Qt.TimerType.PreciseTimer)
        self._glide.timeout.connect(self._glide_on)

    def press(self, event: QKeyEvent) -> bool:
        """A tap moves one step, and a held key glides. Returns whether the key is the timeline's."""
        if event.key() in _SCROLL_KEYS:
            self.scroll_bar.keyPressEvent(event)
        elif event.key() not in _MOVES or event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            return False
        elif not event.isAutoRepeat():
            self._held.add(event.key())
            self._move(_TAP_S)
            self._glide.start()
        return True

    def release(self, event: QKeyEvent) -> None:
        # Letting go of Shift first changes which key a release reports.
        if not event.isAutoRepeat() and event.key() in _MOVES:
            self._held -= {key for key in self._held if _MOVES[key] == _MOVES[event.key()]}

    def release_all(self) -> None:
        self._held.clear()

    def _glide_on(self) -> None:
        if self._held:
            self._move(min(time.monotonic() - self._moved_at, _LONGEST_STEP_S))
        else:
            self._glide.stop()

    def _move(self, seconds: float) -> None:
        self._moved_at = time.monotonic()
        zoom, pan = (sum(_MOVES[key][axis] for key in self._held) for axis in (0, 1))
        if zoom:
            self._state.zoom(_ZOOM_PER_S ** (zoom * seconds), self._zoom_centre())
        if pan:
            self._state.pan(pan * seconds * _SCREENS_PER_S)

    def _zoom_centre(self) -> float:
        """The pointer; or else the selection, if it is in view."""
        state, pointer = self._state, self.lanes.pointer
        if pointer and pointer.x() >= HEADER_WIDTH:
            return self.lanes.axis.share_at(pointer.x())
        share = (
            state.span.share_of(state.document.span_of(state.selection).time_at(0.5))
            if state.selection
            else 0.5
        )
        return share if 0 <= share <= 1 else 0.5
