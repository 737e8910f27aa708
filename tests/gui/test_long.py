from PySide6.QtCore import QPoint, Qt

from benchmarks.synthetic import synthetic_trace
from hiptrace.gui import document, pages
from hiptrace.gui.viewport import Span
from hiptrace.trace import piece
from hiptrace.trace.catalog import Trigger


def test_a_long_trace_is_loaded_where_the_user_clicks(viewer, monkeypatch):
    monkeypatch.setattr(piece, "SEGMENT_EVENTS", 500)
    monkeypatch.setattr(document, "LOADED_EVENTS", 5000)
    monkeypatch.setattr(pages, "PAGE_EVENTS", 2000)
    trace = synthetic_trace(20_000, streams=1)
    first = viewer.show(trace).state.document
    assert first.page.span.start_ns == 0 and 2000 <= len(first.trace.events) <= 2600
    assert first.page.whole.end_ns == trace.events.gpu_end_ns.max()
    strip = viewer.workspace.run_strip
    viewer.qtbot.mouseClick(strip, Qt.MouseButton.LeftButton, pos=QPoint(strip.width() - 2, 10))
    last = viewer.settled().state.document
    assert last.trace.events.gpu_end_ns.max() == first.page.whole.end_ns and len(last.trace.events) <= 3100


def test_a_snapshot_opens_at_what_set_it_off(viewer):
    trace = synthetic_trace(20_000)
    trace.triggers.add(Trigger("The range <b>step took long", 50_000_000, 51_000_000))
    state = viewer.show(trace).state
    assert (state.range, state.span) == (Span(50_000_000, 51_000_000), Span(49_000_000, 52_000_000))
    assert "Snapshot: The range <b>step took long." in [
        field.value for field in viewer.workspace.summary.description.fields
    ]
