import pytest
from PySide6.QtCore import QPoint, QPointF, QSettings, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication, QMessageBox

from hiptrace.formats.export.write_native import write_trace
from hiptrace.gui.window import Window
from tests.gui.scenes import training

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
PATIENCE_MS = 60_000


class Viewer:
    """A window, with the gestures of a user."""

    def __init__(self, qtbot, folder):
        self.qtbot, self.folder = qtbot, folder
        self.start()

    def start(self):
        self.window = Window(QSettings(str(self.folder / "viewer.ini"), QSettings.Format.IniFormat))
        self.window.resize(1366, 1000)
        with self.qtbot.waitActive(self.window):
            self.window.show()
            self.window.activateWindow()

    def close(self):
        self.window.close()
        self.window.finish_jobs()
        self.window.deleteLater()

    def open(self, *paths):
        self.window.open(paths)
        return self.settled()

    def show(self, trace):
        write_trace(trace, self.folder / "scene.hiptrace")
        return self.open(self.folder / "scene.hiptrace")

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)

    def settled(self):
        QApplication.processEvents()
        self.wait(lambda: not self.window.jobs.running and not self.window.exports.running)
        QApplication.processEvents()
        return self

    @property
    def workspace(self):
        return self.window.workspace

    @property
    def state(self):
        return self.workspace.state

    @property
    def lanes(self):
        return self.workspace.timeline.lanes

    def point_of(self, row, on_gpu=True):
        return (
            self.lanes.rectangle_of(self.state.document.index.pick_of(row, on_gpu=on_gpu)).center().toPoint()
        )

    def click(self, point):
        self.qtbot.mouseClick(self.lanes, LEFT, PLAIN, point)
        self.settled()

    def drag(self, widget, start, end, button=LEFT):
        self.qtbot.mousePress(widget, button, PLAIN, start)
        self.qtbot.mouseMove(widget, end)
        self.qtbot.mouseRelease(widget, button, PLAIN, end)
        self.settled()

    def wheel(self, point, notches, modifier=PLAIN):
        turn, place = QPoint(0, 120 * notches), QPointF(point)
        still = Qt.MouseButton.NoButton, modifier, Qt.ScrollPhase.NoScrollPhase, False
        QApplication.sendEvent(self.lanes, QWheelEvent(place, place, QPoint(), turn, *still))

    def type(self, *keys):
        for key in keys:
            self.qtbot.keyClick(QApplication.focusWidget(), key)
        self.settled()

    def click_row(self, table, row):
        place = table.visualRect(table.model().index(row, 0)).center()
        self.qtbot.mouseClick(table.viewport(), LEFT, PLAIN, place)
        self.settled()

    def front(self, panel):
        self.workspace.tables.setCurrentWidget(panel)
        self.settled()
        return panel.table

    def cells(self, table, title):
        model = table.model()
        column = [each.title for each in model.columns].index(title)
        return [model.index(row, column).data() for row in range(model.rowCount())]

    def details(self):
        return {field.label: field.value for field in self.workspace.details.description.fields}

    def colour_at(self, point):
        return self.lanes.grab().toImage().pixel(point)

    def labels(self):
        self.lanes.grab()
        return [label[3] for label in self.lanes.renderer.drawn_labels]

    def titles(self):
        return [row.title for row in self.lanes.rows.shown]

    def message(self):
        return next((box.text() for box in self.window.findChildren(QMessageBox) if box.isVisible()), "")


@pytest.fixture
def viewer(qtbot, tmp_path):
    viewer = Viewer(qtbot, tmp_path)
    yield viewer
    viewer.close()


@pytest.fixture
def rows(viewer):
    """Opens the training scene, and gives the last row of each name in it."""
    scene = training()
    viewer.show(scene.trace)
    return scene.rows
