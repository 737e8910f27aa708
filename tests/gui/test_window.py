import json
import os
import subprocess
import weakref

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QLineEdit

from hiptrace.formats.export.write_native import write_trace
from hiptrace.gui import colours, theme
from tests.gui.scenes import training
from tests.rig import HIPTRACE


@pytest.fixture
def path(tmp_path):
    write_trace(training().trace, tmp_path / "train.hiptrace")
    return tmp_path / "train.hiptrace"


def view(*arguments, **variables):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    environment = {name: value for name, value in os.environ.items() if name not in hidden} | variables
    return subprocess.run([HIPTRACE, "view", *arguments], env=environment, capture_output=True, text=True)


def test_a_bad_file_gets_a_dialog(viewer, tmp_path):
    (tmp_path / "notes.txt").write_text("no trace")
    viewer.open(tmp_path / "notes.txt")
    assert "notes.txt" in viewer.message().partition("\n")[2]
    assert viewer.window.welcome.isVisible()


def test_opening_can_be_cancelled(viewer, path, qtbot):
    viewer.window.open([path])
    qtbot.mouseClick(viewer.window.opening.button, Qt.MouseButton.LeftButton)
    viewer.window.jobs.wait()
    assert viewer.settled().workspace is None
    assert viewer.window.welcome.isVisible()


def test_a_dropped_file_opens_and_all_is_remembered(viewer, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    buttons = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    viewer.window.dropEvent(QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, *buttons))
    viewer.settled().workspace.columns.moveSplitter(600, 1)
    viewer.window.commands.themes.actions()[2].trigger()
    assert viewer.colour_at(viewer.lanes.rect().bottomRight()) == colours.argb(theme.DARK.base)
    viewer.close()
    viewer.start()
    viewer.click_row(viewer.window.welcome.recent, 0)
    assert theme.current() is theme.DARK
    assert viewer.workspace.columns.sizes()[0] == pytest.approx(600, abs=2)


def test_a_closed_trace_gives_its_memory_back(viewer, rows):
    viewer.click(viewer.point_of(rows["gemm"]))
    trace = weakref.ref(viewer.state.document.trace)
    viewer.window.close_trace()
    viewer.wait(lambda: trace() is None)


def test_exports(viewer, rows, tmp_path):
    def save_as(name):
        dialog = QApplication.activeModalWidget()
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(tmp_path / name))
        dialog.accept()

    for action, name in (
        (viewer.window.commands.export, "out"),
        (viewer.window.commands.export_image, "picture"),
    ):
        QTimer.singleShot(0, lambda name=name: save_as(name))
        action.trigger()
        viewer.settled()
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in events) == 8
    assert QImage(str(tmp_path / "picture.png")).size() == viewer.workspace.size()


def test_the_form_names_a_missing_program(viewer, qtbot):
    welcome = viewer.window.welcome
    qtbot.keyClicks(welcome.command, "./absent --fast")
    qtbot.keyClick(welcome.command, Qt.Key.Key_Return)
    assert welcome.problem.text().startswith("./absent was not found")


def test_a_screenshot_needs_no_display_and_replaces_nothing(path, tmp_path):
    image = tmp_path / "window.png"
    done = view(path, "--screenshot", image, "--size", "1000x700", "--from", "1ms", "--to", "1.5ms")
    assert (done.returncode, done.stderr) == (0, "")
    drawn = QImage(str(image))
    assert (drawn.width(), drawn.height()) == (1000, 700)
    assert any(drawn.pixel(700, y) == colours.colour_of_name("gemm") for y in range(450))
    assert "--force" in view(path, "--screenshot", image).stderr


def test_without_a_display_it_says_what_to_do(path):
    done = view(path)
    assert done.returncode == 2
    assert "no display" in done.stderr
    assert "--screenshot" in done.stderr


def test_a_broken_system_library_is_named(path, tmp_path):
    (tmp_path / "libfontconfig.so.1").touch()
    done = view(path, "--screenshot", tmp_path / "out.png", LD_LIBRARY_PATH=str(tmp_path))
    assert done.returncode == 2
    assert "libfontconfig.so.1" in done.stderr
    assert "apt install" in done.stderr
