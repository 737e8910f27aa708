"""The page shown while no trace is open: open one, run a program, or attach to a process."""

from __future__ import annotations

import json
import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QProcess, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QFileDialog,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from hiptrace.gui import theme
from hiptrace.gui.panels.table import Column, RecordTable, words
from hiptrace.gui.recorder import HIPTRACE
from hiptrace.gui.text import label

_RECENT_COLUMNS = (
    words("Recent", lambda path: path.name, tip=str),
    words("Folder", lambda path: str(path.parent), ink=lambda path: theme.current().muted),
)
_PROCESS_COLUMNS = (
    words("Process", lambda process: f"{process['name']} {process['script']}".strip()),
    Column("PID", lambda process: process["pid"], lambda process: str(process["pid"])),
    words("Rank", lambda process: "" if process["rank"] is None else str(process["rank"]), 5),
    words("GPU", lambda process: str(process["gpus"]), 5),
    words("User", lambda process: str(process["user"]), 9),
    words("Runtime", lambda process: str(process["runtime"]), 16),
)
_PAGE_SIZE = 1120, 640


class Welcome(QWidget):
    browse_requested = Signal()
    open_requested = Signal(object)
    record_requested = Signal(str, list, str, object)
    """The arguments of Recorder.start."""

    def __init__(self) -> None:
        super().__init__()
        self._lister = QProcess(self)
        self._lister.finished.connect(self._show_processes)
        page = QWidget()
        page.setMaximumSize(*_PAGE_SIZE)
        grid = QGridLayout(page)
        grid.setSpacing(14)
        grid.addLayout(_heading(), 0, 0, 1, 2)
        grid.addWidget(self._open_card(), 1, 0, 2, 1)
        grid.addWidget(self._run_card(), 1, 1)
        grid.addWidget(self._attach_card(), 2, 1)
        grid.setColumnStretch(0, 4)
        grid.setColumnStretch(1, 5)
        grid.setRowStretch(2, 1)
        QHBoxLayout(self).addWidget(page)

    def set_recent(self, paths: Sequence[Path]) -> None:
        self.recent.fill(_RECENT_COLUMNS, paths, "Traces that you open are listed here.")

    def list_processes(self) -> None:
        if self._lister.state() == QProcess.ProcessState.NotRunning:
            self.processes.fill(_PROCESS_COLUMNS, self.processes.records.records, "Looking…")
            self._lister.start(HIPTRACE[0], [*HIPTRACE[1:], "ps", "--json"])

    def stop_listing(self) -> None:
        self._lister.kill()
        self._lister.waitForFinished()

    def showEvent(self, event: QShowEvent) -> None:
        self.list_processes()

    def _open_card(self) -> QFrame:
        about = "Of hiptrace, PyTorch, rocprofv3 or rpd. You can also drop files here."
        card, box = _card("Open a trace", about)
        self.recent = RecordTable(str)
        self.recent.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
        self.recent.clicked.connect(lambda: self.open_requested.emit([self.recent.record]))
        self.recent.opened.connect(lambda path: self.open_requested.emit([path]))
        box.addWidget(self.recent, 1)
        box.addLayout(_line(None, _button("Open…", self.browse_requested.emit, "primary")))
        return card

    def _run_card(self) -> QFrame:
        card, box = _card(
            "Run a program", "It needs no change and no rebuild. Its trace is saved in the folder."
        )
        self.command = QLineEdit(placeholderText="./app --size 1024")
        self.folder = QLineEdit(str(Path.cwd()))
        self.problem = label(role="bad", wrap=True)
        self.run_button = _button("Run", self._run, "primary")
        form = QGridLayout()
        for row, (title, field, browse) in enumerate(
            (("Command", self.command, self._browse_program), ("Folder", self.folder, self._browse_folder))
        ):
            for column, widget in enumerate((label(title), field, _button("Browse…", browse))):
                form.addWidget(widget, row, column)
            field.returnPressed.connect(self._run)
            field.textChanged.connect(self.problem.clear)
        form.addWidget(self.problem, 2, 0, 1, 2)
        form.addWidget(self.run_button, 2, 2)
        box.addLayout(form)
        return card

    def _attach_card(self) -> QFrame:
        card, box = _card("Attach to a process", "It keeps running when you stop recording.")
        self.processes = RecordTable(lambda process: process["pid"])
        self.attach_button = _button("Attach", self._attach, "primary")
        self.attach_button.setEnabled(False)
        self.processes.chosen.connect(lambda: self.attach_button.setEnabled(True))
        self.processes.opened.connect(self._attach)
        box.addWidget(self.processes, 1)
        box.addLayout(_line(None, _button("Refresh", self.list_processes), self.attach_button))
        return card

    def _show_processes(self, status: int) -> None:
        output, complaint = self._lister.readAllStandardOutput(), self._lister.readAllStandardError()
        if status or self._lister.exitStatus() != QProcess.ExitStatus.NormalExit:
            reason = bytes(complaint.data()).decode(errors="replace").strip().rpartition("\n")[2]
            self.processes.fill(_PROCESS_COLUMNS, [], f"The processes could not be listed. {reason}")
        else:
            found = json.loads(bytes(output.data()))
            self.processes.fill(_PROCESS_COLUMNS, found, "No process has a HIP or CUDA runtime loaded.")
        self.attach_button.setEnabled(self.processes.record is not None)

    def _browse_program(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "Choose a program", self.folder.text())[0]:
            self.command.setText(shlex.quote(chosen))

    def _browse_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Choose a folder", self.folder.text()):
            self.folder.setText(chosen)

    @property
    def _folder(self) -> Path:
        return Path(os.path.expanduser(self.folder.text()))  # noqa: PTH111 (Path's own raises on ~nobody)

    def _run(self) -> None:
        try:
            command = [os.path.expanduser(word) for word in shlex.split(self.command.text())]  # noqa: PTH111
        except ValueError as error:
            self.problem.setText(f"{error}. Quote the command as in a shell.")
            return
        if not command:
            self.problem.setText("Type the command that starts your program.")
        elif not self._folder.is_dir():
            self.problem.setText(f"{self._folder} is not a folder.")
        elif not shutil.which(self._folder.resolve() / command[0] if "/" in command[0] else command[0]):
            self.problem.setText(
                f"{command[0]} was not found, or is not executable. Give its path, as in ./app."
            )
        else:
            self.record_requested.emit("run", ["--", *command], Path(command[0]).name, self._folder)

    def _attach(self) -> None:
        process = self.processes.record
        self.record_requested.emit("attach", [str(process["pid"])], process["name"], self._folder)


def _heading() -> QHBoxLayout:
    logo = QLabel()
    logo.setPixmap(theme.logo().pixmap(52))
    titles = QVBoxLayout()
    titles.setSpacing(0)
    titles.addWidget(label("hiptrace", "title"))
    titles.addWidget(label("Every kernel named and timed, while the program runs.", "muted"))
    line = _line(logo)
    line.addLayout(titles, 1)
    return line


def _card(title: str, about: str) -> tuple[QFrame, QVBoxLayout]:
    card = QFrame()
    card.setProperty("role", "card")
    box = QVBoxLayout(card)
    box.setContentsMargins(18, 14, 18, 14)
    box.addWidget(label(title, "heading"))
    box.addWidget(label(about, "muted", wrap=True))
    box.addSpacing(4)
    return card, box


def _button(text: str, action: Any, role: str = "") -> QPushButton:
    button = QPushButton(text)
    button.setProperty("role", role)
    button.setMinimumWidth(92)
    button.clicked.connect(lambda: action())
    return button


def _line(*widgets: QWidget | None) -> QHBoxLayout:
    """None stands for the spare room."""
    line = QHBoxLayout()
    for widget in widgets:
        line.addStretch() if widget is None else line.addWidget(widget)
    return line
