import os

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.discover.load import open_source
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace import frames
from hiptrace.trace.catalog import ROW_TYPES
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Status
from hiptrace.trace.reader import TraceReader, read_trace
from hiptrace.trace.writer import TraceWriter
from tests.formats.made import content, everything, hiptrace, notes, rows, traces


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The bytes of a file with several frames of calls, and its frames."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "MAX_ROWS", 10)
        write_trace(everything(), path := tmp_path_factory.mktemp("whole") / "app.hiptrace")
    with path.open("rb") as file:
        return path.read_bytes(), list(frames.scan(file.fileno(), frames.HEADER.size))


def calls_before(found, end):
    return sum(frame.rows for frame in found if frame.table == "calls" and frame.end <= end)


@settings(deadline=None, max_examples=60)
@given(traces())
def test_round_trip(tmp_path_factory, trace):
    write_trace(trace, path := tmp_path_factory.getbasetemp() / "any.hiptrace")
    back = read_trace(path)
    assert all(set(getattr(back, table)) == set(getattr(trace, table)) for table in ROW_TYPES)
    assert rows(back) == rows(trace)


def test_a_trace_of_several_large_frames(tmp_path):
    write_trace(trace := synthetic_trace(2 * frames.MAX_ROWS + 5), path := tmp_path / "large.hiptrace")
    assert all(
        map(np.array_equal, read_trace(path).events.columns().values(), trace.events.columns().values())
    )


@pytest.mark.timeout(600)  # It reads some 15,000 files.
def test_a_file_cut_at_any_byte_opens_up_to_its_last_whole_frame(whole, tmp_path):
    data, found = whole
    (path := tmp_path / "cut.hiptrace").write_bytes(data)
    for end in reversed(range(frames.HEADER.size, len(data))):
        os.truncate(path, end)
        trace = read_trace(path)
        assert len(trace.events) == calls_before(found, end)
        assert "cut short" in notes(trace)


def test_a_cut_between_calls_and_their_results_shows_no_false_times(whole, tmp_path):
    data, found = whole
    (path := tmp_path / "cut.hiptrace").write_bytes(data[: next(f.end for f in found if f.table == "calls")])
    events = read_trace(path).events
    assert events.gpu_end_ns[events.status == Status.TIMED].all()


@settings(deadline=None, max_examples=300)
@given(st.data())
def test_a_corrupt_byte_costs_what_follows_and_says_so(whole, tmp_path_factory, data):
    original, found = whole
    place = data.draw(st.integers(frames.HEADER.size, len(original) - 1))
    damaged = bytearray(original)
    damaged[place] ^= data.draw(st.integers(1, 255))
    (path := tmp_path_factory.getbasetemp() / "corrupt.hiptrace").write_bytes(damaged)
    trace = read_trace(path)
    assert len(trace.events) >= calls_before(found, place)
    assert "corrupt.hiptrace is" in notes(trace) or (content(trace), trace.holes) == (
        content(everything()),
        everything().holes,
    )


def test_a_corrupt_table_name_is_noticed(whole, tmp_path):
    (path := tmp_path / "app.hiptrace").write_bytes(whole[0].replace(b"results", b"resultz", 1))
    assert "damaged" in notes(read_trace(path))


def test_a_corrupt_table_name_in_a_checkpoint_loses_nothing(whole, tmp_path):
    original, found = whole
    tables = [frame.table for frame in found]
    for frame in found[tables.index("checkpoint") + 1 : tables.index("checked")]:
        damaged = bytearray(original)
        damaged[frame.start] ^= 1
        (path := tmp_path / "app.hiptrace").write_bytes(damaged)
        trace = read_trace(path)
        assert (rows(trace), trace.holes) == (rows(everything()), everything().holes), frame.table


@pytest.mark.parametrize("short", [None, 7])
def test_a_name_that_is_no_text_is_damage(whole, tmp_path, short):
    names = pa.record_batch({"index": [0], "mangled": ["a"], "full": ["a"], "short": [short]})
    (path := tmp_path / "app.hiptrace").write_bytes(
        whole[0][: frames.HEADER.size] + frames.pack("names", names)
    )
    trace = read_trace(path)
    assert trace.names == [] and "is damaged" in notes(trace)


def test_an_unknown_table_is_passed_over(whole, tmp_path):
    data, size = whole[0], frames.HEADER.size
    future = frames.pack("future", pa.record_batch({"x": [1]}))
    (path := tmp_path / "app.hiptrace").write_bytes(data[:size] + future + data[size:])
    assert content(read_trace(path)) == content(everything())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x7fELF" + bytes(100), "is not a trace"),
        (frames.MAGIC[:5], "is cut short"),
        (frames.HEADER.pack(frames.MAGIC, frames.VERSION + 1, 0, 0), "Upgrade hiptrace"),
    ],
    ids=["foreign", "stub", "newer"],
)
@pytest.mark.parametrize("verb", ["stats", "export"])
def test_the_commands_explain_a_file_that_they_cannot_read(tmp_path, verb, data, message):
    (path := tmp_path / "app.hiptrace").write_bytes(data)
    result = hiptrace(verb, path, *(["-o", tmp_path / "out.json"] if verb == "export" else []))
    assert result.exit_code == 2
    assert result.stderr.startswith(f"hiptrace: {path}")
    assert message in result.stderr
    with pytest.raises(HiptraceError):
        read_trace(path)


def test_following_a_growing_file(tmp_path):
    trace, path = synthetic_trace(30), tmp_path / "live.hiptrace"
    launched = trace.events[np.arange(30)]
    launched.status[:] = Status.UNFINISHED
    writer = TraceWriter(os.open(path, os.O_RDWR | os.O_CREAT), trace.origin_unix_ns)
    writer.write_catalog(trace)
    writer.begin(0, 0)
    writer.write_ops(trace.events.op, trace.ops, str)
    writer.write_calls(launched[:10])
    assert not writer.is_followed
    assert "still being recorded" in notes(read_trace(path))
    assert "still being recorded" in notes(open_source([path]).catalog)
    with TraceReader(path, follow=True) as reader:
        assert (reader.read().new_rows, reader.is_growing, writer.is_followed) == (range(10), True, True)
        writer.write_calls(launched[10:])
        writer.write_results(np.arange(30), trace.events)
        trace.threads.amend(0, name="renamed")
        writer.write_catalog(trace)
        change = reader.read()
        assert (change.new_rows, change.amended_rows.tolist()) == (range(10, 30), list(range(10)))
        assert (content(reader.trace), reader.trace.threads[0].name) == (content(trace), "renamed")
        writer.close()
        assert not reader.read().new_rows
        assert not reader.is_growing
        assert "cut short" in notes(reader.trace)


def test_pieces_get_results_that_come_many_frames_later(tmp_path):
    trace, path = synthetic_trace(3 * frames.MAX_ROWS), tmp_path / "late.hiptrace"
    launched = trace.events[np.arange(len(trace.events))]
    launched.status[:], launched.call_end_ns[:] = Status.UNFINISHED, launched.call_start_ns
    writer = TraceWriter(os.open(path, os.O_RDWR | os.O_CREAT), trace.origin_unix_ns)
    writer.write_catalog(trace)
    writer.begin(0, 0)
    writer.write_ops(trace.events.op, trace.ops, str)
    writer.write_calls(launched)
    order = np.random.default_rng(0).permutation(len(launched))
    writer.write_returns(order, trace.events[order])
    writer.write_results(order[::-1], trace.events[order[::-1]])
    writer.close()
    pieces = list((source := open_source([path])).pieces(source.places()))
    for name, column in trace.events.columns().items():
        assert np.array_equal(np.concatenate([getattr(piece.events, name) for piece in pieces]), column)


@pytest.mark.parametrize("table", ROW_TYPES)
def test_each_tables_name_fits_its_frame(tmp_path, table):
    (tmp_path / "frame").write_bytes(frames.pack(table, pa.record_batch({"index": [0]})))
    with (tmp_path / "frame").open("rb") as file:
        [frame] = frames.scan(file.fileno(), 0)
        assert (frame.table, frame.read(file.fileno()).num_rows) == (table, 1)
