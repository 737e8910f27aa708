"""Options, and the program's own calls, that choose what is recorded."""

import json

import numpy as np
import pytest

from hiptrace.analysis.stats.summary import summarise
from hiptrace.trace.model import Status
from tests import rig
from tests.recording.lab import on_all, on_exact, wait_until


def test_delay_leaves_out_the_start(lab):
    program = lab.run("steps", options=["--delay", "3"]).ready()
    program.step("tick=10", "sync")
    lab.follow_until(lambda so_far: not program.step("tock", "sync") and so_far.names(), "the delay is over")
    program.finish()
    assert {each.text for each in lab.recording().kernels} == {"tock"}


def test_duration_leaves_out_the_end_and_the_program_goes_on(lab):
    program = lab.run("steps", options=["--duration", "2"]).ready()
    program.step("tick=10", "sync")
    wait_until(lambda: "still being recorded" not in lab.recording().notes, "the trace is closed")
    program.step("tock=10", "sync")
    program.send("exit=6")
    program.finish(6)
    assert [each.text for each in lab.recording().kernels] == ["tick"] * 10


@on_all
def test_other_kernels_than_the_chosen_are_counted_not_timed(lab):
    program = lab.run("steps", options=["--kernel", "^to.k"]).ready()
    program.step("tick=10", "tock=10", "sync")
    lab.follow_until(lambda recording: recording.names()["tock"] == 10, "the chosen kernel is timed")
    lab.forget_packets()
    program.step("sleep=100", "tick=1000", "sync")
    program.finish()
    recording = lab.recording()
    assert (recording.names(), recording.names(Status.UNTIMED)) == ({"tock": 10}, {"tick": 1010})
    assert len(rig.read_packets(lab.log)) < 1050


def test_the_choice_of_kernels_sees_demangled_names(lab):
    recording = lab.record("names", "all", options=["--kernel", "inner::templated<float"])
    assert [each.grid_x for each in recording.kernels if each.status == Status.TIMED] == [7]


@on_all
def test_no_timing_sends_the_gpu_nothing(lab):
    lab.start("steps", "tick=100", "sync").finish()
    untraced = len(rig.read_packets(lab.log))
    lab.forget_packets()
    recording = lab.record("steps", "tick=100", "sync", options=["--no-timing"])
    assert recording.names(Status.UNTIMED) == {"tick": 100}
    assert len(rig.read_packets(lab.log)) == untraced


@on_all
def test_the_program_starts_and_stops_a_paused_recording(lab):
    window = ["start", "tock=3", "sync", "stop", "tick=5", "sync"]
    steps = ["tick=5", "start", "stop", *window, *window]
    untraced = lab.start("steps", *steps).finish().output
    assert lab.run("steps", *steps, options=["--paused"]).finish().output == untraced
    recording = lab.recording()
    assert recording.names() == {"tock": 6} and recording.count() == 6
    assert [hole.paused for hole in recording.trace.holes] == [True] * 4


def test_a_recording_that_was_never_started_says_so(lab):
    program = lab.run("steps", "tick=5", "sync", options=["--paused"]).finish()
    assert lab.recording().count() == 0
    assert "hipProfilerStart" in program.errors


@on_all
def test_an_overhead_budget_times_a_fair_sample_and_counts_all(lab):
    recording = lab.record("steps", *["tick=2000", "sync"] * 20, "tock", "sync", options=["--overhead", "1"])
    assert recording.count() == recording.count(Status.TIMED) + recording.count(Status.SAMPLED_OUT) == 40_001
    assert 20 <= recording.count(Status.TIMED) < 20_000
    events = recording.trace.events
    is_sampled_out = events.status == Status.SAMPLED_OUT
    assert np.isin(events.op[is_sampled_out], events.op[events.status == Status.TIMED]).mean() > 0.5
    assert recording.names()["tock"] == 1, "a rare kernel must not be sampled away"
    tick = json.loads(lab.hiptrace("stats", lab.output, "--json").finish().output)["kernels"][0]
    true_ns = sum(each.duration_ns for each in rig.read_kernels(lab.log) if each.name == "tick")
    assert tick["total_ns"] == pytest.approx(true_ns, rel=0.05)


@on_exact
def test_sampled_replays_are_scaled_up_and_marked(lab):
    program = lab.run("graphs", "linear=3000", "branched=500", "sync", options=["--overhead", "0.5"]).finish()
    summary = summarise(lab.recording().trace)
    assert summary.accounts.launched < 5000
    true_ns = sum(each.duration_ns for each in rig.read_kernels(lab.log))
    assert summary.graphs.total_ns == pytest.approx(true_ns, rel=0.001)
    assert sum(row.total_ns for row in summary.kernels) == pytest.approx(true_ns, rel=0.001)
    assert "3,500 replays took ~" in program.errors


def test_the_running_totals_of_a_long_sampled_recording_are_those_of_stats(lab):
    del lab.environment["VGPU_LOG"]
    lab.configure(VGPU_NS_PER_GROUP=100)
    steps = *["flood=110000", "slow=10"] * 10, "sync"
    closing = lab.run("steps", *steps, options=["--overhead", "1"]).finish().errors
    later = lab.hiptrace("stats", lab.output).finish().output
    assert closing.startswith(later) and "launched 1100010" in later
    assert "~" in closing.splitlines()[1]
