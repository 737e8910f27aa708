from PySide6.QtCore import QPoint, QPointF, Qt, QUrl
from PySide6.QtWidgets import QApplication

from hiptrace.formats.export.write_native import write_trace
from hiptrace.gui.index.lanes import Role
from hiptrace.trace.model import Status
from tests.gui.scenes import MARKUP_NAME, US, training

LEFT = Qt.MouseButton.LeftButton


def test_the_table_sorts_and_keeps_its_choice(viewer, rows, qtbot, qtmodeltester):
    table = viewer.workspace.kernels.table
    qtmodeltester.check(table.model())
    assert viewer.cells(table, "Kernel")[:2] == ["gemm", MARKUP_NAME]
    viewer.click_row(table, 0)
    header = table.horizontalHeader()
    qtbot.mouseClick(header.viewport(), LEFT, pos=QPoint(header.sectionViewportPosition(4) + 20, 8))
    assert viewer.cells(table, "Mean") == ["250 µs", "201 µs", "200 µs", "100 µs", "-", "-", "-"]
    assert table.record.name == "gemm"
    viewer.type("n")
    assert viewer.workspace.details.description.title == "gemm"


def test_dragging_restricts_the_tables(viewer, rows, qtbot):
    start, end = (QPoint(round(viewer.lanes.axis.x_of(us * US)), 60) for us in (1000, 1450))
    viewer.drag(viewer.lanes, start, end)
    table = viewer.workspace.kernels.table
    assert (viewer.cells(table, "Kernel"), viewer.cells(table, "Total")) == (["gemm"], ["201 µs"])
    qtbot.mouseClick(viewer.workspace.range_chip, LEFT)
    assert viewer.settled().cells(table, "Total")[0] == "603 µs"


def test_a_click_on_either_plot_goes_to_that_launch(viewer, rows, qtbot):
    plots = viewer.workspace.durations.plots
    for plot, x, y, expected in (
        (plots.over_time, 1180 * US, 201 * US, "201.000 µs"),
        (plots.histogram, 201.9 * US, 0.5, "202.000 µs"),
    ):
        place = plots.canvas.mapFromScene(plot.vb.mapViewToScene(QPointF(x, y)))
        qtbot.mouseClick(plots.canvas.viewport(), LEFT, pos=place)
        assert viewer.settled().details()["Duration"] == expected
        assert plots.isVisible()


def test_a_name_is_copied_whole(viewer, rows):
    viewer.click(viewer.point_of(rows["gemm"]))
    viewer.workspace.details.anchorClicked.emit(QUrl(f"field:{list(viewer.details()).index('Mangled')}"))
    assert QApplication.clipboard().text() == "_Z4gemmPf"


def test_a_cause_and_a_finding_go_to_their_places(viewer, rows):
    table = viewer.front(viewer.workspace.idle)
    viewer.click_row(table, viewer.cells(table, "Cause").index("a wait"))
    assert viewer.state.selection.key.role == Role.GAPS
    assert viewer.details()["Call"] == "hipDeviceSynchronize"
    table = viewer.front(viewer.workspace.findings)
    viewer.click_row(table, 0)
    assert viewer.state.selection.id == table.record.row
    assert viewer.details()["Remedy"] == table.record.remedy
    assert viewer.lanes.rect().contains(viewer.point_of(table.record.row, on_gpu=False))


def test_every_breakdown(viewer, rows, qtbot):
    panel, names = viewer.workspace.breakdown, {}
    viewer.front(panel)
    for _ in range(panel.choice.count()):
        title = panel.choice.currentText()
        names[title] = viewer.settled().cells(panel.table, title)
        panel.grab()
        qtbot.keyClick(panel.choice, Qt.Key.Key_Down)
    firsts = [names[title][0] for title in ("Call", "Copy or fill", "Class", "Step")]
    assert firsts == ["hipDeviceSynchronize", "Memcpy HtoD", "other", "step (1)"]
    assert [title for title in names if not names[title]] == ["Collective"]
    assert "<<<1024x2, 256>>>" in viewer.cells(panel.table, "Launch shape")


def test_comparison(viewer, rows, tmp_path):
    write_trace(training(gemm_us=100).trace, tmp_path / "before.hiptrace")
    viewer.window.compare([tmp_path / "before.hiptrace"])
    table = viewer.settled().workspace.comparison.table
    assert [viewer.cells(table, title)[0] for title in ("Kernel", "Verdict", "Change")] == [
        "gemm",
        "slower",
        "+99.0%",
    ]


def test_estimates_are_marked(viewer):
    scene = training()
    scene.trace.events.status[scene.rows["gemm"]] = Status.SAMPLED_OUT
    scene.trace.events.op[scene.rows["gemm"]] = scene.rows["gemm"] - 5
    viewer.show(scene.trace)
    assert viewer.cells(viewer.workspace.kernels.table, "Total")[0].startswith("≈ 60")
    assert "estimates" in viewer.workspace.notice.whole_text
