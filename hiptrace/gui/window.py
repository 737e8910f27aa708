"""The main window: it opens, records, exports and closes traces, and remembers its layout."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from PySide6.QtCore import QByteArray, QEvent, QSettings, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication, QKeyEvent
from PySide6.QtWidgets import QFileDialog, QMainWindow, QMessageBox, QStackedWidget

from hiptrace.gui import theme
from hiptrace.gui.activity import Activity
from hiptrace.gui.commands import Commands
from hiptrace.gui.document import Document
from hiptrace.gui.jobs import Jobs
from hiptrace.gui.pages import Times
from hiptrace.gui.recorder import RecorderProcess
from hiptrace.gui.search_bar import SearchBar
from hiptrace.gui.text import ElidedLabel
from hiptrace.gui.viewport import Span
from hiptrace.gui.welcome import Welcome
from hiptrace.gui.workspace import Workspace
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Progress

_MOST_RECENT = 15
_WATCH_MS = 100
_QUIET_S = 0.3
_TRACE_FILTER = "Traces (*.hiptrace *.json *.gz *.csv *.db *.rpd);;All files (*)"
_EXPORT_FILTERS = {
    "Chrome JSON (*.json)": ".json",
    "Compressed JSON (*.json.gz)": ".json.gz",
    "Kernel CSV (*.csv)": ".csv",
    "Parquet (*.parquet)": ".parquet",
    "Trace (*.hiptrace)": ".hiptrace",
}


class Window(QMainWindow):
    def __init__(self, settings: QSettings) -> None:
        super().__init__()
        self._settings = settings
        self.workspace: Workspace | None = None
        self.jobs, self.exports = Jobs(self), Jobs(self)
        self.search, self.welcome, self.status = SearchBar(), Welcome(), ElidedLabel("muted")
        self.opening, self.activity = Activity(is_page=True), Activity(is_page=False)
        self.pages = QStackedWidget()
        self.commands = Commands(self)
        self._lay_out()
        self._watcher = QTimer(self, interval=_WATCH_MS)
        self._watcher.timeout.connect(self._show_activity)
        for jobs in (self.jobs, self.exports):
            jobs.failed.connect(self._fail)
            jobs.changed.connect(self._show_activity)
        self.opening.cancelled.connect(self.close_trace)
        self.activity.cancelled.connect(
            lambda: (self.exports if self.exports.running else self.jobs).cancel_all()
        )
        self.welcome.browse_requested.connect(self.browse)
        self.welcome.open_requested.connect(self.open)
        self.welcome.record_requested.connect(self.record)
        self.search.field.textChanged.connect(
            lambda text: self.workspace and self.workspace.highlighter.search(text)
        )
        self.search.stepped.connect(lambda step: self.workspace and self.workspace.state.step_match(step))
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_theme)
        self._starting: RecorderProcess | None = None
        self._apply_theme()
        self.close_trace()

    def _lay_out(self) -> None:
        self.setWindowIcon(theme.logo())
        self.setAcceptDrops(True)
        self.addToolBar(self.commands.tool_bar)
        self.pages.addWidget(self.welcome)
        self.pages.addWidget(self.opening)
        self.setCentralWidget(self.pages)
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().addWidget(self.status, 1)
        self.statusBar().addPermanentWidget(self.activity)
        self.activity.hide()
        if not self.restoreGeometry(cast(QByteArray, self._settings.value("geometry", QByteArray()))):
            self.resize(self.screen().availableSize() * 0.9)

    def open(
        self,
        paths: Sequence[Path],
        recorder: RecorderProcess | None = None,
        then: Callable[[], None] | None = None,
        times_ns: Times = (None, None),
    ) -> None:
        """With a recorder, it first waits for that to begin its file."""
        if not self._drop_trace():
            return

        def work(progress: Progress) -> Document:
            if recorder:
                recorder.wait_for_beginning(progress)
            return Document(paths, progress, times_ns)

        self._starting = recorder
        self.pages.setCurrentWidget(self.opening)
        doing = "Starting the recording" if recorder else f"Opening {paths[0].resolve().name}"
        self.jobs.start(doing, work, lambda document: self._show_trace(document, recorder, then))

    def record(self, verb: str, arguments: list[str], name: str, folder: Path) -> None:
        try:
            recorder = RecorderProcess.start(verb, arguments, name, folder)
        except HiptraceError as error:
            self._fail("Starting the recording", str(error))
        else:
            self.open([recorder.path], recorder)

    def stop_recording(self) -> None:
        if self.workspace and self.workspace.recorder and self.workspace.document.is_growing:
            self.workspace.recorder.stop()

    def close_trace(self) -> None:
        if self._drop_trace():
            self._show_welcome()

    def finish_jobs(self) -> None:
        """Waits for an export, which the user expects to find, and for nothing else that can be cancelled."""
        self.jobs.cancel_all()
        self.jobs.wait()
        self.exports.wait()

    def browse(self) -> None:
        if paths := self._choose_traces("Open traces"):
            self.open(paths)

    def browse_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Open all traces in a folder", str(self._folder)):
            self.open([Path(chosen)])

    def browse_baseline(self) -> None:
        if paths := self._choose_traces("Choose the baseline"):
            self.compare(paths)

    def compare(self, baseline: Sequence[Path]) -> None:
        if self.workspace:
            self.workspace.comparison.set_baseline(baseline)
            self.workspace.columns.show()
            self.workspace.tables.setCurrentWidget(self.workspace.comparison)

    def browse_export(self, span: Span | None) -> None:
        if self.workspace and (path := self._choose_output("Export the trace", _EXPORT_FILTERS)):
            from hiptrace.formats.export.files import export

            trace = self.workspace.document.snapshot()
            start_ns, end_ns = (span.start_ns, span.end_ns) if span else (None, None)
            self.exports.start(
                f"Exporting {path.name}",
                # The dialog has asked before replacing a file.
                lambda progress: export(
                    trace, path, progress=progress, start_ns=start_ns, end_ns=end_ns, force=True
                ),
                lambda _: self.statusBar().showMessage(f"Saved {path}", 6000),
            )

    def browse_image(self) -> None:
        if path := self._choose_output("Export an image", {"PNG image (*.png)": ".png"}):
            if self.workspace and self.workspace.grab().save(str(path), "PNG"):
                self.statusBar().showMessage(f"Saved {path}", 6000)
            else:
                self._fail(f"Exporting {path.name}", f"Cannot write {path}. Choose another folder.")

    def escape(self) -> None:
        if self.workspace:
            if not self.search.field.hasFocus() or self.workspace.state.selection is None:
                self.search.field.clear()
                self.workspace.clear_selection()
            self.workspace.setFocus()

    def recent(self) -> list[Path]:
        stored = cast(list[str], self._settings.value("recent", [], list))
        return [path for path in map(Path, stored) if path.exists()]

    def set_theme(self, choice: str) -> None:
        self._settings.setValue("theme", choice)
        self._apply_theme()

    def show_about(self) -> None:
        from importlib.metadata import version

        QMessageBox.about(
            self,
            "About hiptrace",
            f"hiptrace {version('hiptrace')}\nA live tracer for HIP and CUDA programs.",
        )

    def _apply_theme(self) -> None:
        choice = str(self._settings.value("theme", theme.CHOICES[0]))
        theme.apply(choice)
        for action in self.commands.themes.actions():
            action.setChecked(action.text() == choice)

    @property
    def _folder(self) -> Path:
        return next((path.parent for path in self.recent()), Path.cwd())

    def _choose_traces(self, title: str) -> list[Path]:
        return list(map(Path, QFileDialog.getOpenFileNames(self, title, str(self._folder), _TRACE_FILTER)[0]))

    def _choose_output(self, title: str, filters: dict[str, str]) -> Path | None:
        dialog = QFileDialog(self, title, str(self._folder), ";;".join(filters))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(next(iter(filters.values())))
        dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(filters[chosen]))
        if self.workspace:
            dialog.selectFile(self.workspace.document.title.partition(".")[0])
        path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
        dialog.deleteLater()
        return path

    def _show_welcome(self) -> None:
        self.welcome.set_recent(self.recent())
        self.pages.setCurrentWidget(self.welcome)

    def _show_trace(
        self, document: Document, recorder: RecorderProcess | None, then: Callable[[], None] | None
    ) -> None:
        workspace = self.workspace = Workspace(document, self.jobs, recorder)
        self._starting = None
        for name, splitter in (("rows", workspace.rows), ("columns", workspace.columns)):
            splitter.restoreState(cast(QByteArray, self._settings.value(name, QByteArray())))
        workspace.is_split_chosen = self._settings.contains("rows")
        workspace.status_changed.connect(self.status.set_text)
        workspace.recording_ended.connect(self.commands.update)
        workspace.outgrown.connect(lambda: self._reopen(workspace))
        if workspace.run_strip:
            workspace.run_strip.start_chosen.connect(lambda start_ns: self._reopen(workspace, start_ns))
        workspace.state.following_changed.connect(self.commands.update)
        workspace.highlighter.counted.connect(self._show_matches)
        workspace.breakdown.name_chosen.connect(self.search.field.setText)
        workspace.comparison.browse_requested.connect(self.browse_baseline)
        self.commands.update()
        self.pages.setCurrentIndex(self.pages.addWidget(workspace))
        self.statusBar().show()
        workspace.setFocus()
        self.setWindowTitle(f"{document.title} \N{EN DASH} hiptrace")
        opened = [str(path.resolve()) for path in document.paths]
        self._settings.setValue(
            "recent", list(dict.fromkeys([*opened, *map(str, self.recent())]))[:_MOST_RECENT]
        )
        workspace.analyse()
        if then:
            then()

    def _reopen(self, workspace: Workspace, start_ns: int | None = None) -> None:
        recorder, workspace.recorder = (
            workspace.recorder,
            None,
        )  # Or the user would be asked about stopping it.
        self.open(workspace.document.paths, recorder, times_ns=(start_ns, None))

    def _show_matches(self, count: int | None) -> None:
        matcher = self.workspace.state.highlight if self.workspace else None
        if matcher and matcher.kernel is not None:
            self.search.clear_quietly()
        self.search.show_count(count, is_kernel=bool(matcher and matcher.kernel is not None))

    def _drop_trace(self) -> bool:
        """Closes the trace or cancels its opening. Returns False if the user thought better of it."""
        if self.workspace and not self._settle_recording(self.workspace):
            return False
        self.jobs.cancel_all()
        if self._starting and self._starting.log:
            self._starting.stop_once_begun()
        workspace, self.workspace, self._starting = self.workspace, None, None
        if workspace:
            if workspace.is_split_chosen:
                self._settings.setValue("rows", workspace.rows.saveState())
            self._settings.setValue("columns", workspace.columns.saveState())
            workspace.shut()
            self.pages.setCurrentWidget(self.opening)
            self.pages.removeWidget(workspace)
            workspace.deleteLater()
            # Its arrays hang in cycles, and are too few objects to make Python collect them.
            workspace.destroyed.connect(lambda: QTimer.singleShot(0, gc.collect))
        self.search.clear_quietly()
        self.search.show_count(None)
        self.setWindowTitle("hiptrace")
        self.status.set_text("")
        self.statusBar().setVisible(bool(self.exports.running))
        self.commands.update()
        return True

    def _settle_recording(self, workspace: Workspace) -> bool:
        """A recording that began here has no terminal, so it could fill the disk unnoticed."""
        recorder = workspace.recorder
        if not (recorder and recorder.log and workspace.document.is_growing):
            return True
        box = self._message(
            QMessageBox.Icon.Question,
            "The recording is still going on.",
            "Either way, the program runs on and the trace is kept.",
        )
        stop = box.addButton("Stop recording", QMessageBox.ButtonRole.AcceptRole)
        keep = box.addButton("Keep recording", QMessageBox.ButtonRole.AcceptRole)
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.exec()
        if box.clickedButton() is stop:
            recorder.stop()
        return box.clickedButton() in (stop, keep)

    def _show_activity(self) -> None:
        job = next(iter(self.exports.running or self.jobs.running), None)
        is_opening = self.pages.currentWidget() is self.opening
        is_routine = bool(self.workspace and self.workspace.document.is_growing and not self.exports.running)
        self.activity.setVisible(bool(job and job.age_s > _QUIET_S and not is_opening and not is_routine))
        if job is None:
            self._watcher.stop()
            return
        (self.opening if is_opening else self.activity).report(job.label, job.share)
        if not self._watcher.isActive():
            self._watcher.start()

    def _fail(self, doing: str, reason: str) -> None:
        if self.workspace is None and not self.jobs.running:
            self._starting = None
            self._show_welcome()
        box = self._message(QMessageBox.Icon.Warning, f"{doing} failed.", reason)
        box.finished.connect(box.deleteLater)
        box.open()

    def _message(self, icon: QMessageBox.Icon, headline: str, text: str) -> QMessageBox:
        box = QMessageBox(icon, "hiptrace", "", parent=self)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(f"{headline}\n\n{text}")
        return box

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not (self.workspace and self.workspace.timeline.press(event)):
            super().keyPressEvent(event)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        if self.workspace:
            self.workspace.timeline.release(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.ActivationChange and self.workspace:
            self.workspace.timeline.release_all()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.open([Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._drop_trace():
            event.ignore()
            return
        self._settings.setValue("geometry", self.saveGeometry())
        self.welcome.stop_listing()
