"""The window's actions, in its menus and its tool bar, and the sheet that lists the keys."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, Protocol

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QLabel,
    QMenu,
    QMenuBar,
    QSizePolicy,
    QToolBar,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from hiptrace.gui import theme
from hiptrace.gui.search_bar import SearchBar
from hiptrace.gui.text import label
from hiptrace.gui.viewport import Span
from hiptrace.gui.workspace import Workspace

_KEYS = {
    "Moving": (
        ("W  S", "Zoom in and out at the pointer; also + and -"),
        ("A  D", "Pan; also ← and →"),
        ("Ctrl+wheel", "Zoom at the pointer"),
        ("Wheel", "Scroll the lanes, or zoom if all fit"),
        ("Shift+drag", "Pan; also right-drag and Shift+wheel"),
        ("F", "Centre the selection; again to fit it"),
        ("0", "Show the whole trace"),
        ("T", "Show the time of day on the ruler"),
        ("Space", "Pause or follow a live trace"),
    ),
    "Selecting": (
        ("Click", "Select a slice; double-click to fit it"),
        ("Drag", "Measure a range, and restrict the tables to it"),
        (",  .", "Previous and next slice in the lane"),
        ("[  ]", "Go to the call, and to its GPU work"),
        ("M", "Make the selected slice the range"),
        ("/", "Search; then Enter and Shift+Enter"),
        ("N  Shift+N", "Next and previous match, or launch of the chosen kernel"),
        ("Esc", "Clear the selection, the range and the search"),
    ),
}


class Window(Protocol):
    """What the commands act on."""

    workspace: Workspace | None
    search: SearchBar

    def menuBar(self) -> QMenuBar: ...
    def close(self) -> bool: ...
    def open(self, paths: list[Path], /) -> None: ...
    def recent(self) -> list[Path]: ...
    def browse(self) -> None: ...
    def browse_folder(self) -> None: ...
    def browse_baseline(self) -> None: ...
    def browse_export(self, span: Span | None) -> None: ...
    def browse_image(self) -> None: ...
    def close_trace(self) -> None: ...
    def stop_recording(self) -> None: ...
    def escape(self) -> None: ...
    def set_theme(self, choice: str) -> None: ...
    def show_about(self) -> None: ...


class Commands:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._needing_trace: list[QAction] = []
        self.tool_bar = QToolBar("Tools", movable=False, iconSize=QSize(16, 16))
        self.live_label = label("● Live", "live")
        bar = window.menuBar()
        file, view, go, record, help_ = map(bar.addMenu, ("&File", "&View", "&Go", "&Record", "&Help"))
        self._add_file_menu(file)
        self._add_view_menu(view)
        self._add_go_menu(go)
        self._add(record, "&Run or attach…", "Ctrl+R", window.close_trace)
        record.addSeparator()
        self.follow = self._on_trace(
            record, "Pause", "Space", lambda w: w.state.set_following(not w.state.is_following)
        )
        self.stop = self._add(record, "Stop recording", "Ctrl+.", window.stop_recording, "stop")
        self.stop.setToolTip("End the recording. The program runs on.")
        self.keys = self._add(help_, "&Keys and mouse", "?", lambda: keys_dialog(bar.window()).open(), "keys")
        self._add(help_, "&About hiptrace", "", window.show_about)
        self._fill_tool_bar()

    def update(self) -> None:
        workspace = self._window.workspace
        for action in self._needing_trace:
            action.setEnabled(workspace is not None)
        is_live = bool(workspace and workspace.document.is_growing)
        is_following = bool(workspace and workspace.state.is_following)
        self.follow.setText("Pause" if is_following else "Follow")
        self.follow.setIcon(theme.icon("pause" if is_following else "follow"))
        hint = "Hold the view; the recording goes on" if is_following else "Follow the newest work"
        self.follow.setToolTip(f"{hint} (Space)")
        self.follow.setVisible(is_live)
        self.stop.setVisible(is_live and bool(workspace and workspace.recorder))
        for action in self._live_only:
            action.setVisible(is_live)
        self.tool_bar.setVisible(workspace is not None)

    def _add(self, menu: QMenu, text: str, keys: str, act: Callable[[], Any], icon: str = "") -> QAction:
        action = menu.addAction(text)
        action.setShortcuts([QKeySequence(each) for each in keys.split()])
        if icon:
            action.setIcon(theme.icon(icon))
            action.setToolTip(f"{action.iconText()} ({keys})" if keys else action.iconText())
        action.triggered.connect(lambda: act())
        return action

    def _on_trace(
        self, menu: QMenu, text: str, keys: str, act: Callable[[Workspace], Any], icon: str = ""
    ) -> QAction:
        window = self._window
        self._needing_trace.append(
            self._add(menu, text, keys, lambda: window.workspace and act(window.workspace), icon)
        )
        return self._needing_trace[-1]

    def _add_file_menu(self, menu: QMenu) -> None:
        window = self._window
        self.open = self._add(menu, "&Open…", "Ctrl+O", window.browse, "open")
        self._add(menu, "Open &folder…", "Ctrl+Shift+O", window.browse_folder)
        recent = menu.addMenu("Open &recent")
        recent.aboutToShow.connect(lambda: self._fill_recent(recent))
        self.compare = self._on_trace(
            menu, "Co&mpare with…", "Ctrl+D", lambda _: window.browse_baseline(), "compare"
        )
        menu.addSeparator()
        self.export = self._on_trace(menu, "&Export trace…", "Ctrl+E", lambda _: window.browse_export(None))
        self.export_view = self._on_trace(
            menu, "Export range or &view…", "", lambda w: window.browse_export(w.state.range or w.state.span)
        )
        self.export_image = self._on_trace(
            menu, "Export &image…", "Ctrl+Shift+E", lambda _: window.browse_image()
        )
        menu.addSeparator()
        self._on_trace(menu, "&Close trace", "Ctrl+W", lambda _: window.close_trace())
        self._add(menu, "&Quit", "Ctrl+Q", window.close)

    def _add_view_menu(self, menu: QMenu) -> None:
        self._on_trace(menu, "Time of &day on the ruler", "T", lambda w: w.state.toggle_time_of_day())
        self._zooms = [
            self._on_trace(menu, "Zoom &in\tW", "", lambda w: w.state.zoom(0.5), "zoom-in"),
            self._on_trace(menu, "Zoom &out\tS", "", lambda w: w.state.zoom(2), "zoom-out"),
            self._on_trace(menu, "&Whole trace", "0", lambda w: w.state.fit(), "fit"),
        ]
        self._zooms[0].setToolTip("Zoom in (W)")
        self._zooms[1].setToolTip("Zoom out (S)")
        self._on_trace(menu, "&Focus on selection", "F", lambda w: w.state.focus())
        menu.addSeparator()
        self._on_trace(menu, "&Expand all", "", lambda w: w.timeline.lanes.open_all(True))
        self._on_trace(menu, "&Collapse all", "", lambda w: w.timeline.lanes.open_all(False))
        self._on_trace(
            menu, "Show or hide &tables", "Q", lambda w: w.columns.setHidden(w.columns.isVisible())
        )
        menu.addSeparator()
        themes, self.themes = menu.addMenu("T&heme"), QActionGroup(menu)
        for choice in theme.CHOICES:
            self.themes.addAction(themes.addAction(choice)).setCheckable(True)
        self.themes.triggered.connect(lambda action: self._window.set_theme(action.text()))

    def _add_go_menu(self, menu: QMenu) -> None:
        window = self._window
        self._on_trace(menu, "&Search", "/ Ctrl+F", lambda _: window.search.take_focus())
        self._on_trace(menu, "&Next match", "N F3", lambda w: w.state.step_match(1))
        self._on_trace(menu, "&Previous match", "Shift+N Shift+F3", lambda w: w.state.step_match(-1))
        menu.addSeparator()
        self._on_trace(menu, "Next slice", ".", lambda w: w.state.step(1))
        self._on_trace(menu, "Previous slice", ",", lambda w: w.state.step(-1))
        self._on_trace(menu, "To the &call", "[", lambda w: w.state.follow_flow(-1))
        self._on_trace(menu, "To its &GPU work", "]", lambda w: w.state.follow_flow(1))
        menu.addSeparator()
        self._on_trace(menu, "&Make slice the range", "M", lambda w: w.state.mark())
        self._on_trace(menu, "C&lear selection", "Esc", lambda _: window.escape())

    def _fill_recent(self, menu: QMenu) -> None:
        menu.clear()
        for path in self._window.recent():
            menu.addAction(str(path).replace("&", "&&"), partial(self._window.open, [path]))
        if menu.isEmpty():
            menu.addAction("None yet").setEnabled(False)

    def _fill_tool_bar(self) -> None:
        bar, search = self.tool_bar, self._window.search
        bar.toggleViewAction().setVisible(False)
        bar.addActions([self.open, self.compare])
        bar.addSeparator()
        bar.addActions(self._zooms)
        self._live_only = [bar.addSeparator(), bar.addWidget(self.live_label)]
        bar.addActions([self.follow, self.stop])
        search.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        bar.addWidget(search)
        bar.addSeparator()
        bar.addAction(self.keys)
        self.compare.setIconText("Compare")
        for action in (self.open, self.compare, self.follow, self.stop):
            button = bar.widgetForAction(action)
            assert isinstance(button, QToolButton)
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)


def keys_dialog(parent: QWidget) -> QDialog:
    style, lines = f"color: {theme.current().accent}; white-space: pre; padding-right: 22px", []
    for heading, keys in _KEYS.items():
        lines.append(f'<tr><td colspan="2" style="padding-top: 10px"><b>{heading}</b></td></tr>')
        lines += [
            f'<tr><td style="{style}"><b>{escape(key)}</b></td><td>{escape(meaning)}</td></tr>'
            for key, meaning in keys
        ]
    dialog = QDialog(parent)
    dialog.setWindowTitle("Keys and mouse")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
    buttons.rejected.connect(dialog.reject)
    box = QVBoxLayout(dialog)
    box.setContentsMargins(22, 6, 22, 14)
    box.addWidget(QLabel(f'<table cellpadding="3">{"".join(lines)}</table>'))
    box.addWidget(buttons)
    return dialog
