import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication, QDialog

from benchmarks.synthetic import synthetic_trace
from hiptrace.gui import colours, theme
from hiptrace.gui.index.lanes import LaneKey, Role
from hiptrace.gui.viewport import Span
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Kind, Trace
from tests.gui.scenes import MARKUP_NAME, US, Scene

Key = Qt.Key
BELOW_LABEL = QPoint(0, 9)


def test_lanes_and_labels(viewer, rows):
    assert viewer.titles() == [
        *("train", "Thread 4242", "Thread 4242", "Failed", "Not timed", "Unfinished"),
        *("GPU 0", "Idle", "Memory", "Ranges", "Stream 1", "Stream 1", "Stream 2"),
    ]
    assert {"forward", "a wait", "Graph replay · inside not seen", "node_b"} <= set(viewer.labels())
    assert viewer.colour_at(viewer.point_of(rows["gemm"]) + BELOW_LABEL) == colours.colour_of_name("gemm")
    assert viewer.colour_at(viewer.point_of(rows["broken"], on_gpu=False) + BELOW_LABEL) == colours.FAILED
    for words in ("7 calls could not be recorded", "1 launch failed", "1 launch never finished"):
        assert words in viewer.workspace.notice.whole_text


def test_a_click_shows_details_and_links_the_call(viewer, rows):
    viewer.click(viewer.point_of(rows["gemm"]))
    expected = {
        "Duration": "202.000 µs",
        "Queue delay": "60.0 µs",
        "Occupancy": "50%, limited by VGPRs",
        "Source": "step (train.hip:57)",
        "Mangled": "_Z4gemmPf",
    }
    assert expected.items() <= viewer.details().items()
    assert viewer.workspace.kernels.table.record.name == "gemm"
    viewer.type("[")
    assert viewer.state.selection == (LaneKey(Role.CALLS, 0), rows["gemm"])
    viewer.type("]", ".")
    assert viewer.state.selection.id == rows[MARKUP_NAME]
    assert MARKUP_NAME in viewer.workspace.details.toPlainText()
    viewer.type(",", "m")
    assert viewer.state.range == Span(2180 * US, 2382 * US)
    viewer.type(Key.Key_Escape)
    assert (viewer.state.selection, viewer.state.range) == (None, None)


def test_a_graph_kernel_leads_to_its_replay(viewer, rows):
    viewer.click(viewer.point_of(rows["node_b"]))
    viewer.type("[")
    assert viewer.state.selection.id == rows["seen replay"]
    assert viewer.details()["Holds"] == "2 nodes"


def test_hover(viewer, rows, qtbot):
    qtbot.mouseMove(viewer.lanes, viewer.point_of(rows["Memcpy HtoD"]))
    viewer.wait(lambda: viewer.lanes.hovered())
    fields = {field.label: field.value for field in viewer.lanes.hovered().fields if field.is_brief}
    assert (fields["Bandwidth"], fields["Host memory"]) == ("10.0 GB/s", "pageable")


def test_keys_wheel_and_drags_move_the_view(viewer, rows):
    state, whole = viewer.state, viewer.state.span
    viewer.type("w", "w", "w")
    zoomed = state.span
    assert zoomed.length_ns < whole.length_ns * 0.7
    viewer.type("d")
    assert state.span.start_ns > zoomed.start_ns
    viewer.type("a")
    assert state.span == zoomed
    under_pointer_ns = viewer.lanes.axis.time_at(500)
    viewer.wheel(QPoint(500, 50), 3, Qt.KeyboardModifier.ControlModifier)
    assert state.span.length_ns < zoomed.length_ns / 2
    assert viewer.lanes.axis.time_at(500) == pytest.approx(under_pointer_ns, abs=2)
    viewer.drag(viewer.lanes, QPoint(500, 50), QPoint(700, 50), Qt.MouseButton.RightButton)
    assert viewer.lanes.axis.time_at(700) == pytest.approx(under_pointer_ns, abs=4)
    viewer.type("0")
    assert state.span == whole
    overview = viewer.workspace.timeline.overview
    left, right = (QPoint(round(viewer.lanes.axis.x_of(us * US)), 10) for us in (1000, 2000))
    viewer.drag(overview, left, right)
    assert (state.span.start_ns, state.span.end_ns) == pytest.approx((1000 * US, 2000 * US), rel=0.01)


def test_f_centres_and_then_fits(viewer, rows):
    viewer.click(viewer.point_of(rows["gemm"]))
    viewer.type("w", "w", "w", "w", "d", "f")
    assert viewer.state.span.share_of(2281 * US) == pytest.approx(0.5)
    assert viewer.state.span.length_ns > 1000 * US
    viewer.type("f")
    assert viewer.state.span.length_ns == 202 * US * 1.25


def test_search_dims_and_steps_round_the_matches(viewer, rows):
    other, match = (viewer.point_of(rows[name]) + BELOW_LABEL for name in ("node_b", "gemm"))
    viewer.type("/", *"GEMM")
    assert viewer.window.search.count.text() == "3 matches"
    assert viewer.colour_at(match) == colours.colour_of_name("gemm")
    assert viewer.colour_at(other) != colours.colour_of_name("node_b")
    starts_us = []
    for _ in range(4):
        viewer.type(Key.Key_Return)
        starts_us.append(viewer.state.document.span_of(viewer.state.selection).start_ns // US)
    assert starts_us == [180, 1180, 2180, 180]
    viewer.type(Key.Key_Escape, Key.Key_Escape, "/", *"invalidvalue", Key.Key_Return)
    assert viewer.details()["Error"] == "hipErrorInvalidValue"


def test_zoomed_out_a_lane_shows_its_busy_share(viewer):
    trace = synthetic_trace(100_000, streams=1, kernels=1)
    trace.events.gpu_start_ns[:] = [row * 4000 for row in range(100_000)]
    trace.events.gpu_end_ns[:] = trace.events.gpu_start_ns + 1000
    viewer.show(trace)
    area, image = (
        viewer.lanes.rectangle_of(viewer.state.document.index.pick_of(50_000, on_gpu=True)),
        viewer.lanes.grab().toImage(),
    )
    column = [image.pixel(int(area.left()), y) for y in range(int(area.top()), int(area.bottom()))]
    assert column.count(column[-1]) / len(column) == pytest.approx(0.25, abs=0.04)


def test_nanoseconds_are_right_an_hour_in(viewer):
    scene, hour_ns = Scene(), 3600 * 10**9
    scene.kernel("first", (0, 10), (20, 30))
    row = scene.kernel("last", (hour_ns, hour_ns + 1), (hour_ns + 41, hour_ns + 48))
    viewer.show(scene.trace).state.show(Span(hour_ns, hour_ns + 100))
    axis, y = viewer.lanes.axis, viewer.point_of(row).y() + 10
    image = viewer.lanes.grab().toImage()
    drawn = [x for x in range(image.width()) if image.pixel(x, y) == colours.colour_of_name("last")]
    assert (drawn[0], drawn[-1]) == pytest.approx((axis.x_of(hour_ns + 41), axis.x_of(hour_ns + 48)), abs=2.5)


def test_groups_fold_and_open_for_a_match(viewer):
    viewer.show(merge([synthetic_trace(200, streams=64, seed=rank) for rank in range(10)]))
    assert viewer.titles() == ["synthetic"] * 10
    viewer.click(QPoint(60, 12))
    assert "GPU 0" in viewer.titles()
    viewer.wheel(QPoint(500, 50), -3)
    assert viewer.workspace.timeline.scroll_bar.value() > 0
    viewer.state.reveal_row(1999)
    assert viewer.lanes.rect().contains(viewer.point_of(1999))


def test_a_deep_stack_of_ranges_starts_folded(viewer):
    scene = Scene()
    for depth in range(9):
        scene.add(Kind.RANGE, f"level {depth}", (depth * US, (100 - depth) * US))
    assert len(viewer.show(scene.trace).labels()) == 2
    viewer.click(QPoint(60, 36))
    assert len(viewer.labels()) == 9


def test_an_empty_trace_takes_every_key(viewer):
    viewer.show(Trace()).type(*"wsadf,.[]mn0")
    assert viewer.window.status.whole_text.startswith("0 launches")
    assert viewer.colour_at(QPoint(301, 20)) in map(
        colours.argb, (theme.current().base, theme.current().grid)
    )


def test_question_mark_lists_the_keys(viewer, rows):
    viewer.type("?")
    dialog = viewer.window.findChild(QDialog)
    assert dialog.isVisible()
    dialog.close()
    QApplication.processEvents()
