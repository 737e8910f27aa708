"""Starts the viewer, in a window or into an image."""

from __future__ import annotations

import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QEventLoop, QLoggingCategory, QSettings
from PySide6.QtWidgets import QApplication

from hiptrace.gui.recorder import RecorderProcess
from hiptrace.gui.viewport import Span
from hiptrace.gui.window import Window
from hiptrace.trace.errors import HiptraceError

# While a worker runs Python, the GUI thread waits this long for the interpreter after each array operation.
_SWITCH_INTERVAL_S = 0.0005


def application(*arguments: str) -> QApplication:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    app = QApplication(["hiptrace", *arguments])
    app.setStyle("Fusion")
    return app


def show(
    files: Sequence[Path],
    times_ns: tuple[int | None, int | None],
    baseline: Path | None,
    recorder_pid: int | None,
) -> None:
    app = application()
    # Qt's loop would keep Ctrl-C from Python. The viewer holds nothing that is not on disk.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    window = Window(QSettings("hiptrace", "viewer"))
    if files:
        recorder = None if recorder_pid is None else RecorderProcess(files[0], recorder_pid)
        window.open(files, recorder, then=lambda: _prepare(window, times_ns, baseline), times_ns=times_ns)
    window.show()
    app.exec()
    window.finish_jobs()


def screenshot(
    files: Sequence[Path],
    times_ns: tuple[int | None, int | None],
    baseline: Path | None,
    size: tuple[int, int],
    theme: str,
) -> bytes:
    """The whole window as PNG, once all analysis is in. The user's settings are neither read nor changed."""
    # The offscreen platform warns of each window feature that it lacks.
    QLoggingCategory.setFilterRules("default.warning=false")
    app = application("-platform", "offscreen")
    failures: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        settings = QSettings(f"{folder}/viewer.ini", QSettings.Format.IniFormat)
        settings.setValue("theme", theme.capitalize())
        window = Window(settings)
        window.jobs.failed.connect(lambda doing, reason: failures.append(reason))
        window.resize(*size)
        window.open(files, then=lambda: _prepare(window, times_ns, baseline), times_ns=times_ns)
        window.show()
        while window.jobs.running:
            app.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        app.processEvents()
        image = Path(folder, "window.png")
        window.grab().save(str(image))
        window.close()
        window.finish_jobs()
        settings.sync()
        if failures:
            raise HiptraceError(failures[0])
        return image.read_bytes()


def _prepare(window: Window, times_ns: tuple[int | None, int | None], baseline: Path | None) -> None:
    assert window.workspace
    state, (start_ns, end_ns) = window.workspace.state, times_ns
    if times_ns != (None, None):
        bounds = state.bounds
        state.show(Span.between(bounds.start_ns if start_ns is None else start_ns, end_ns or bounds.end_ns))
    if baseline:
        window.compare([baseline])
