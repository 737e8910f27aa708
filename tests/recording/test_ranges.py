"""ROCTx, from either of its libraries."""

import signal
from itertools import pairwise

import pytest

from hiptrace.trace.model import Kind, Status
from tests.recording.lab import on_exact

OLD, NEW = "libroctx64.so.4", "librocprofiler-sdk-roctx.so.1"


def record_unnoticed(lab, library, *steps):
    lab.configure(ROCTX_LIBRARY=library)
    untraced = lab.start("ranges", *steps).finish().output
    assert lab.run("ranges", *steps).finish().output == untraced
    return lab.recording()


def launched_in(recording, span):
    return [
        each.text
        for each in recording.kernels
        if span.call_start_ns <= each.call_start_ns <= span.call_end_ns
    ]


@on_exact  # HIP 7 comes with the real libroctx64.
@pytest.mark.parametrize("library", [OLD, NEW])
def test_nested_ranges_that_open_before_hip_starts(lab, library):
    steps = ["push=1", "inside", "push=2", "inside=2", "mark", "pop", "pop", "outside", "sync"]
    recording = record_unnoticed(lab, library, *steps)
    outer, inner = recording.of(Kind.RANGE)
    assert (outer.text, launched_in(recording, outer)) == ("range 1", ["inside"] * 3)
    assert (inner.text, launched_in(recording, inner)) == ("range 2", ["inside"] * 2)
    [mark] = recording.of(Kind.MARK)
    assert mark.text == "a mark" and inner.call_start_ns < mark.call_start_ns < inner.call_end_ns


def test_unmatched_pops_and_pushes(lab):
    recording = record_unnoticed(
        lab, OLD, "pop", "push=1", "other_thread", "inside", "pop", "pop", "push=2", "sync"
    )
    assert [(each.text, each.status) for each in recording.of(Kind.RANGE)] == [
        ("range 1", Status.DONE),
        ("other thread", Status.DONE),
        ("range 2", Status.UNFINISHED),
    ]
    assert launched_in(recording, recording.of(Kind.RANGE)[0]) == ["inside"]


def test_a_range_that_another_thread_stops(lab):
    [span] = record_unnoticed(lab, OLD, "handed_over", "sync").of(Kind.RANGE)
    assert (span.text, span.status) == ("handed over", Status.DONE) and span.call_ns > 0


def test_texts_that_are_not_utf8_or_very_long_or_null(lab):
    odd, long, null = record_unnoticed(lab, OLD, "push_odd", "sync").of(Kind.RANGE)
    assert odd.text.startswith("café ") and long.text.startswith("x" * 1000)
    assert null.status == Status.DONE


def test_a_range_that_was_open_at_the_attach_closes_no_other(lab):
    program = lab.start("ranges").ready()
    program.step("push=1", "outside")
    tracer = lab.attach(program.pid)
    program.step("push=2", "inside", "pop", "outside", "pop", "push=3", "inside=2", "pop", "sync")
    recording = lab.detach(tracer)
    assert [(each.text, launched_in(recording, each)) for each in recording.of(Kind.RANGE)] == [
        ("range 2", ["inside"]),
        ("range 3", ["inside"] * 2),
    ]


def test_pause_and_resume(lab):
    recording = record_unnoticed(lab, NEW, "inside", "pause", "outside=5", "mark", "resume", "inside", "sync")
    assert [each.text for each in recording.kernels] == ["inside"] * 2
    [hole] = recording.trace.holes
    assert hole.paused and recording.kernels[0].call_end_ns <= hole.start_ns < hole.end_ns


def test_streams_that_share_a_handle_keep_their_own_names(lab):
    lab.configure(ROCTX_LIBRARY=NEW)
    program = lab.run("ranges", "named_streams=20").finish()
    handles = {line for line in program.errors.splitlines() if line.startswith("handle ")}
    assert 0 < len(handles) < 20, "no handle was reused, so this test shows nothing"
    assert [each.stream.name for each in lab.recording().kernels] == [f"s{number}" for number in range(20)]


def test_a_named_stream(lab):
    recording = record_unnoticed(lab, NEW, "outside", "name_stream", "inside", "sync")
    assert [each.stream.name for each in recording.kernels] == ["", "uploads"]


def test_ranges_nest_to_any_depth(lab):
    ranges = lab.record("ranges", "nested=1000", "nested=100").of(Kind.RANGE)
    assert [(each.text, each.status) for each in ranges] == [
        (str(level), Status.DONE) for level in [*range(1000), *range(100)]
    ]
    assert all(inner.call_end_ns <= outer.call_end_ns for outer, inner in pairwise(ranges[:1000]))


def test_a_million_distinct_names_drop_nothing(lab):
    del lab.environment["VGPU_LOG"]
    recording = lab.record("ranges", "numbered=1000000", "sync", options=["--quiet"])
    assert recording.trace.holes == [] and recording.count(Status.TIMED) == 1_000_000
    assert len(set(recording.trace.column("name")[recording.trace.column("kind") == Kind.RANGE])) == 1_000_000


def test_a_range_ends_though_the_ring_overflowed_inside_it(lab):
    program = lab.start("ranges").ready()
    tracer = lab.attach(program.pid)
    program.step("push=1")
    tracer.process.send_signal(signal.SIGSTOP)
    program.step("flood=600000", "pop")
    tracer.process.send_signal(signal.SIGCONT)
    trace = lab.detach(tracer).trace
    assert trace.holes and (trace.events.status == Status.DONE).all()
