"""Graph replays, and the kernels inside them."""

from collections import defaultdict

import pytest

from hiptrace.trace.model import Kind, Method, Status
from tests import rig
from tests.recording.lab import on, on_exact


def contents(recording):
    """For each replay in turn, the kernels linked to it, which must lie inside it."""
    inside = defaultdict(list)
    for kernel in sorted(recording.kernels, key=lambda each: each.gpu_start_ns):
        if not kernel.thread:
            replay = recording.events[kernel.parent]
            assert (replay.kind, kernel.method) == (Kind.REPLAY, Method.ACTIVITY)
            assert replay.gpu_start_ns <= kernel.gpu_start_ns and kernel.gpu_end_ns <= replay.gpu_end_ns
            inside[replay].append(kernel.text)
    return [inside[replay] for replay in recording.of(Kind.REPLAY)]


LINEAR = ["first", "second", "third"]
SHAPES = {"linear": LINEAR, "branched": ["first", "second", "second", "third"], "mixed": ["first", "third"]}


@on_exact
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("by", ["run", "attach"])
def test_every_kernel_of_a_graph_is_there_once(lab, shape, by):
    if by == "run":
        recording = lab.record("graphs", f"{shape}=40", "sync")
    else:
        program = lab.start("graphs").ready()
        program.step(f"{shape}=3", "sync")
        lab.forget_packets()
        tracer = lab.attach(program.pid)
        program.step(f"{shape}=40", "sync")
        recording = lab.detach(tracer)
    lab.assert_matches_log(recording)
    assert contents(recording) == [SHAPES[shape]] * 40
    inner_work = 40 if shape == "mixed" else 0
    assert len(recording.of(Kind.COPY)) == len(recording.of(Kind.FILL)) == inner_work


@on_exact
def test_launches_between_replays_are_not_counted_twice(lab):
    recording = lab.record("graphs", *["outside=3", "linear=2"] * 20, "sync")
    lab.assert_matches_log(recording)
    assert contents(recording) == [LINEAR] * 40


@on_exact
def test_an_updated_graph_shows_its_new_kernel(lab):
    recording = lab.record("graphs", "linear=2", "sync", "update_linear", "linear=2", "sync")
    lab.assert_matches_log(recording)
    assert contents(recording) == [LINEAR] * 2 + [["first", "replacement", "third"]] * 2


@on_exact
@pytest.mark.parametrize("shape", ["linear", "branched"])
def test_replays_that_run_during_an_update_keep_their_names(lab, shape):
    recording = lab.record("graphs", shape, "sync", f"{shape}=300", f"update_{shape}", f"{shape}=2", "sync")
    lab.assert_matches_log(recording)
    updated = ["replacement" if name == "second" else name for name in SHAPES[shape]]
    assert contents(recording) == [SHAPES[shape]] * 301 + [updated] * 2


@on(rig.HIP_7)
def test_replays_add_next_to_no_packets(lab):
    steps = "linear=1000", "branched=300", "sync"
    lab.start("graphs", *steps).finish()
    untraced = len(rig.read_packets(lab.log))
    lab.forget_packets()
    recording = lab.record("graphs", *steps)
    lab.assert_matches_log(recording)
    assert len(rig.read_packets(lab.log)) - untraced <= 0.05 * recording.count()


@on_exact
def test_replays_that_nobody_waits_for(lab):
    program = lab.run("graphs").ready()
    program.step("linear=10")
    lab.follow_until(lambda recording: recording.count(Status.TIMED) == 30, "the kernels have come")
    program.step("linear=1000")
    program.finish()
    assert contents(lab.recording()) == [LINEAR] * 1010


@on(rig.HIP_5)
def test_a_replay_whose_inside_cannot_be_seen_is_one_slice(lab):
    program = lab.run("graphs", "linear=20", "sync").finish()
    recording = lab.recording()
    assert recording.kernels == []
    durations_ns = sorted(
        each.duration_ns for each in recording.of(Kind.REPLAY) if each.status == Status.TIMED
    )
    assert len(durations_ns) == 20 and durations_ns[0] > 89_000
    assert durations_ns[10] == pytest.approx(90_000, abs=2000)
    assert "20 replays whose inside was not seen" in program.errors


@on_exact
@pytest.mark.parametrize("ending", ["detach", "kill", "pause"])
def test_a_graph_replays_soundly_once_it_is_no_longer_recorded(lab, ending):
    """While it reports activity, HIP 6.3 writes a signal into a graph's packets and leaves it there."""
    program = lab.start("graphs").ready()
    tracer = lab.attach(program.pid)
    program.step("linear=3", "sync")
    if ending == "detach":
        lab.detach(tracer)
    elif ending == "kill":
        tracer.kill()
    else:
        program.step("pause")
    program.step("sleep=1500", "linear=3", "sync")
    program.finish()


@on_exact
def test_another_profiler_that_came_first_keeps_its_records(lab):
    program = lab.run("graphs", "profiler=1", "linear=10", "outside=5", "sync", "reported=35").finish()
    assert program.output == "35\n"
    recording = lab.recording()
    assert [each.status for each in recording.of(Kind.REPLAY)] == [Status.TIMED] * 10
    assert recording.names()["outside"] == 5


@on_exact
def test_another_profiler_that_comes_later_gets_the_slot_and_keeps_it_after_detach(lab):
    program = lab.start("graphs").ready()
    tracer = lab.attach(program.pid)
    program.step("linear=10", "sync")
    lab.follow_until(lambda recording: recording.count() == 30, "the kernels have come")
    assert program.step("profiler=1", "linear=10", "sync", "reported=30") == ["30"]
    assert len(lab.detach(tracer).of(Kind.REPLAY)) == 20
    assert program.step("linear=10", "sync", "reported=60") == ["60"]


@on_exact
def test_the_inside_is_seen_again_once_the_other_profiler_has_left(lab):
    recording = lab.record(
        "graphs", "profiler=1", "linear", "sync", "reported=3", "profiler=0", "linear=5", "sync"
    )
    assert contents(recording)[1:] == [LINEAR] * 5
