"""A trace in many segments gives the answers of the same trace in memory, and reads only what it must."""

import dataclasses
import json
import os
import time

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import synthetic_trace
from hiptrace.analysis.advice.ranking import advise
from hiptrace.analysis.compare.changes import compare
from hiptrace.analysis.core.coverage import Coverage
from hiptrace.analysis.core.intervals import union
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats import gathering, totals
from hiptrace.analysis.stats.groups import group_stats
from hiptrace.analysis.stats.memory import MemoryUse
from hiptrace.analysis.stats.summary import summarise
from hiptrace.api.recording import Recording
from hiptrace.formats.discover.load import load, open_source
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace import frames, piece, planes
from hiptrace.trace.catalog import Clock, Gpu
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.reader import read_trace
from hiptrace.trace.source import Member, Source
from tests.analysis.build import Builder, kernels_in_a_row
from tests.formats.made import ORIGIN_NS, Maker, content, everything, hiptrace, kinds, notes, rows, traces


def stored(folder, parts, segment_events):
    paths = [folder / f"{index}.hiptrace" for index in range(len(parts))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piece, "SEGMENT_EVENTS", segment_events)
        for trace, path in zip(parts, paths, strict=True):
            write_trace(trace, path)
    return paths


@pytest.fixture(autouse=True, scope="module")
def every_trace_is_long():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gathering, "LONG_EVENTS", 0)
        patch.setattr(gathering, "LOADED_EVENTS", 0)
        yield


def comparable(value):
    """Without row numbers, and without the order of equals."""
    if dataclasses.is_dataclass(value):
        fields = (each.name for each in dataclasses.fields(value) if each.name not in ("row", "name_index"))
        return repr({name: comparable(getattr(value, name)) for name in fields})
    if isinstance(value, list):
        return sorted(map(comparable, value))
    return round(value, 6) if isinstance(value, float) else value


def assert_same_answers(paths, selection=EVERYTHING):
    source, whole = open_source(paths), load(paths)
    assert comparable(summarise(source, selection)) == comparable(summarise(whole, selection))
    for by in ("kernel", "call", "copy", "site", "stream", "process", "shape", "range"):
        assert comparable(group_stats(source, by, selection)) == comparable(
            group_stats(whole, by, selection)
        ), by


@settings(deadline=None, max_examples=40)
@given(traces(), st.integers(1, 6), st.integers(0, 3000))
def test_any_trace_in_segments(tmp_path_factory, trace, segment_events, from_ns):
    events = trace.events
    # Which launches speak for sampled ones may differ, and so may which of two equally old ones is named.
    events.status[np.isin(events.status, (Status.SAMPLED_OUT, Status.UNFINISHED))] = Status.UNTIMED
    paths = stored(tmp_path_factory.getbasetemp(), [trace], segment_events)
    assert content(read_trace(paths[0])) == content(trace)
    assert_same_answers(paths)
    assert_same_answers(paths, Selection(from_ns, from_ns + 500))


@pytest.mark.parametrize("shares_gpu", [False, True])
@pytest.mark.parametrize("selection", [EVERYTHING, Selection(21_000, 35_000), Selection(kernel="saxpy")])
def test_ranks_in_segments(tmp_path, shares_gpu, selection):
    ranks = [everything(pid=100 + 10 * rank, origin_ns=ORIGIN_NS + 700 * rank) for rank in range(3)]
    for rank, trace in enumerate(ranks):
        trace.gpus.add(Gpu(0, f"0000:0{0 if shares_gpu else rank}:00.0"))
        trace.events.status[trace.events.status == Status.SAMPLED_OUT] = Status.UNTIMED
    assert_same_answers(stored(tmp_path, ranks, 4), selection)


def test_work_in_a_window_counts_for_a_range_that_ended_segments_before(tmp_path):
    maker = Maker()
    maker.add(Kind.RANGE, "step", (0, 100))
    maker.add(Kind.KERNEL, "late", (10, 20), (900, 950))
    maker.add(Kind.WAIT, "hipStreamSynchronize", (200, 300))
    source = open_source(stored(tmp_path, [maker.done()], 1))
    rows = group_stats(source, "range", Selection(800, 1000))
    assert [(row.name, row.total_ns) for row in rows] == [("step", 50)]


def test_a_sample_is_weighed_across_segments(tmp_path):
    trace = synthetic_trace(20_000)
    trace.events.status[np.random.default_rng(0).random(20_000) > 0.02] = Status.SAMPLED_OUT
    paths = stored(tmp_path, [trace], 1000)
    assert comparable(summarise(open_source(paths)).kernels) == comparable(summarise(trace).kernels)


def test_launches_that_were_sampled_apart_stay_apart(tmp_path):
    builder = kernels_in_a_row([10], stratum=1)
    kernels_in_a_row([500], builder, start=100, stratum=2)
    kernels_in_a_row([0] * 9, builder, status=Status.SAMPLED_OUT, stratum=1)
    [path], exported = stored(tmp_path, [builder.build()], 1000), tmp_path / "exported.json"
    hiptrace("export", path, "-o", exported)
    assert [summarise(load([each])).kernels[0].total_ns for each in (path, exported)] == [600_000] * 2


@pytest.fixture
def segments_read(monkeypatch):
    numbers, read = [], Member.read
    monkeypatch.setattr(
        Member,
        "read",
        lambda self, segment, **how: numbers.append(segment.number) or read(self, segment, **how),
    )
    return numbers


def test_a_summary_reads_no_segment_and_a_window_only_its_own(tmp_path, segments_read):
    trace = synthetic_trace(50_000, streams=1)
    source = open_source(stored(tmp_path, [trace], 1000))
    assert summarise(source).accounts.timed == 50_000 and segments_read == []
    window = Selection(*trace.events.gpu_start_ns[[20_400, 20_600]].tolist())
    assert summarise(source, window).accounts.timed == 200 and segments_read == [20, 49]


def test_rounded_percentiles_keep_their_stated_error(tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "STORED", dataclasses.replace(totals.STORED, durations=100))
    [path] = stored(tmp_path, [trace := synthetic_trace(30_000)], 1000)
    rounded, exact = summarise(open_source([path])), summarise(trace)
    assert (rounded.percentile_error, exact.percentile_error) == (2**-8, 0)
    for row, truth in zip(rounded.kernels, exact.kernels, strict=True):
        assert (row.total_ns, row.min_ns, row.max_ns) == (truth.total_ns, truth.min_ns, truth.max_ns)
        assert (row.median_ns, row.p99_ns) == pytest.approx((truth.median_ns, truth.p99_ns), rel=2**-8)
    assert "percentiles are rounded, by at most 0.39%" in hiptrace("stats", path).output


def test_advice_on_stretches_adds_up_to_that_on_the_whole(tmp_path, monkeypatch):
    builder = Builder()
    for step in range(3000):
        builder.kernel(1000 * step + 10, 1000 * step + 110)
    paths, whole = stored(tmp_path, [builder.build()], 100), advise(builder.build())
    monkeypatch.setattr(gathering, "STRETCH_EVENTS", 500)
    found = advise(open_source(paths))
    assert found.idle == whole.idle
    assert found.span_ns == pytest.approx(whole.span_ns, rel=0.001)
    [finding], [truth] = found.findings, whole.findings
    assert (finding.rule, finding.stake_ns) == (truth.rule, truth.stake_ns)
    assert finding.evidence.startswith("In the worst of 6 stretches")


@pytest.mark.parametrize("is_marked", [False, True])
def test_steps_of_a_long_trace_are_those_of_the_whole(tmp_path, monkeypatch, is_marked):
    builder = Builder()
    for number in range(60):
        start = number * 1000
        for place in range(20):
            builder.kernel(start + 10 + place * 20, start + 30 + place * 20, f"k{place}")
        builder.add(Kind.WAIT, (start + 400, start + 420))
        if is_marked:
            builder.add(Kind.RANGE, (start, start + 1000), name=f"ProfilerStep#{number}")
    trace = builder.build()
    paths = stored(tmp_path, [trace], 97)
    monkeypatch.setattr(gathering, "STRETCH_EVENTS", 300)
    recording = Recording(open_source(paths))
    table, last = recording.stats("step"), recording.summary().steps
    assert table["launches"].to_pylist() == [20] * 60
    assert table["wall_ns"].to_pylist() == Recording(Source(trace)).stats("step")["wall_ns"].to_pylist()
    assert last.is_partial and 2 < last.count < 12 and last.usual.wall_ns == 1_000_000
    assert sum(recording.stats("path")["total_ns"].to_pylist()) == sum(table["wall_ns"].to_pylist())


def test_a_window_inside_a_gap_between_two_segments_has_its_cause(tmp_path):
    builder = Builder()
    for start in (10, 100, 50_000, 50_100, 60_000, 60_100):
        builder.kernel(start, start + 10)
    [path] = stored(tmp_path, [builder.build()], 2)
    found = json.loads(
        hiptrace("stats", path, "--by", "idle", "--from", "1ms", "--to", "2ms", "--json").output
    )
    [device] = found["devices"]
    assert [(each["cause"], each["total_ns"]) for each in device["idle"]] == [("host_work", 1_000_000)]
    assert device["idle_ns"] == 1_000_000


def test_long_traces_compare_as_they_do_in_memory(tmp_path):
    both = [synthetic_trace(20_000, streams=1, kernels=3) for _ in range(2)]
    both[1].events.gpu_end_ns += 400 * (both[1].events.op == 0)
    found, truth = compare(*(open_source([path]) for path in stored(tmp_path, both, 1000))), compare(*both)
    assert [(each.name, each.verdict, each.delta_ns) for each in found.kernels] == [
        (each.name, each.verdict, each.delta_ns) for each in truth.kernels
    ]
    assert found.kernels[0].delta_ns > 0 and found.noise_ns == pytest.approx(truth.noise_ns, rel=0.05)


INTEGERS = st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits), 2**bits - 1))


@given(INTEGERS, st.lists(INTEGERS, min_size=1, max_size=3))
def test_any_integers_come_back_from_their_byte_planes(first, numbers):
    values = np.append(first, np.resize(np.array(numbers, np.int64), 2000))
    batch = planes.to_batch({"x": values})
    assert "x.0" in batch.schema.names and np.array_equal(planes.column(batch, "x"), values)


def test_folded_busy_time_is_exact_or_a_labelled_lower_bound():
    start_ns = np.arange(100_000) * 10
    folded = Coverage(union(start_ns, start_ns + 3)).folded(most_intervals=10)
    assert (folded.total_ns, len(folded.recent)) == (300_000, 10) and len(folded.edges_ns) < 3000
    over_all = folded + Coverage(union(np.array([-5]), np.array([2_000_000])))
    assert (over_all.total_ns, over_all.is_exact) == (2_000_005, True)
    between = folded + Coverage(union(start_ns + 5, start_ns + 7))
    assert 300_000 <= between.total_ns <= 500_000 and not between.is_exact


def test_thinned_memory_keeps_its_peak_and_its_end():
    changes = np.random.default_rng(0).integers(-100, 101, 50_000)
    level = np.cumsum(changes)
    thinned = MemoryUse(np.arange(50_000), changes, 0, 0).thinned(1000)
    kept = np.cumsum(thinned.change_bytes)
    assert len(kept) < 1100
    assert (kept.max(), thinned.time_ns[kept.argmax()], kept[-1]) == (level.max(), level.argmax(), level[-1])


@pytest.mark.parametrize("segment_events", [2, 1000])
def test_a_slice_holds_its_window_and_the_memory_in_use(tmp_path, segment_events):
    [path], part = stored(tmp_path, [everything()], segment_events), tmp_path / "part.hiptrace"
    assert hiptrace("export", path, "-o", part, "--from", "21us", "--to", "35us").exit_code == 0
    trace = read_trace(part)
    assert kinds(trace) == {"kernel": 3, "replay": 1, "wait": 1, "range": 1, "alloc": 3}
    assert {row["parent"] for row in rows(trace, name="branch")} == {rows(trace, kind="replay")[0]["event"]}
    assert summarise(trace).memory[0].peak_bytes == 5096
    assert "part of a trace from 21.0 us to 35.0 us" in notes(trace)


def test_another_tools_trace_becomes_one_of_ours(tmp_path):
    [path], exported, ours = (
        stored(tmp_path, [everything()], 1000),
        tmp_path / "a.json",
        tmp_path / "b.hiptrace",
    )
    assert (
        hiptrace("export", path, "-o", exported).exit_code
        == hiptrace("export", exported, "-o", ours).exit_code
        == 0
    )
    assert content(read_trace(ours)) == content(everything())


def test_unknown_columns_are_passed_over(tmp_path):
    [path], newer = stored(tmp_path, [everything()], 5), tmp_path / "newer.hiptrace"
    data = frames.HEADER.pack(frames.MAGIC, frames.VERSION, ORIGIN_NS, 0)
    with path.open("rb") as file:
        for frame in frames.scan(file.fileno(), frames.HEADER.size):
            batch = frame.read(file.fileno())
            data += frames.pack(
                frame.table, batch.append_column("later", pa.array(["x"] * frame.rows, "string"))
            )
    newer.write_bytes(data)
    assert content(read_trace(newer)) == content(everything()) and notes(read_trace(newer)) == "A note."


def test_damage_costs_one_segment(tmp_path):
    [path] = stored(tmp_path, [synthetic_trace(5000)], 1000)
    segment = open_source([path]).members[0].file.segments[2]
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"damage", segment.offset + 40)
    trace = read_trace(path)
    assert len(trace.events) == 4000 and "is damaged" in notes(trace)


@pytest.fixture
def in_utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("08:00:00.000021", "08:00:00.000035"),
        ("2027-01-15 08:00:00,000021", "35us"),
        ("2027-01-15T09:00:00.000021+01:00", "8:00:00.000035Z"),
    ],
)
def test_a_window_by_the_wall_clock(tmp_path, in_utc, start, end):
    [path] = stored(tmp_path, [everything()], 1000)
    by_clock, by_start = (
        hiptrace("stats", path, "--json", "--from", first, "--to", last)
        for first, last in ((start, end), ("21us", "35us"))
    )
    assert json.loads(by_clock.output) == json.loads(by_start.output)
    assert "called at 2027-01-15T08:00:00.000091" in hiptrace("stats", path, "--wall-clock").output


def test_the_wall_clock_follows_a_jump():
    trace = everything()
    trace.clocks.add(Clock(1000, ORIGIN_NS + 10**9))
    assert [trace.unix_ns_at(each) - ORIGIN_NS for each in (999, 1001)] == [999, 10**9 + 1]
    assert [trace.time_at(ORIGIN_NS + each) for each in (999, 10**9 + 1)] == [999, 1001]


def test_a_trace_with_no_wall_clock_says_so(tmp_path):
    [path] = stored(tmp_path, [everything(origin_ns=0)], 1000)
    result = hiptrace("stats", path, "--from", "08:00")
    assert result.exit_code == 2 and "has no wall clock" in result.stderr
