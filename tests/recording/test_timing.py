"""Durations and places on the timeline, against the GPU's own log."""

import os
import subprocess
from collections import Counter
from statistics import median

import pytest

from hiptrace.analysis.advice.ranking import advise
from hiptrace.analysis.stats.summary import summarise
from hiptrace.trace.model import Method, Status
from tests import rig
from tests.recording.lab import on, on_all, on_exact, sh

STATED_ERROR_NS = 20_000
METHODS = {
    rig.HIP_5: {Method.MARKERS, Method.CHAINED},
    rig.HIP_6: {Method.BOUND},
    rig.HIP_7: {Method.ACTIVITY},
}


def start_errors_ns(lab, recording):
    pairs = zip(recording.kernels, rig.read_kernels(lab.log), strict=True)
    return [
        abs(kernel.gpu_start_ns - recording.from_boottime_ns(packet.start_ns)) for kernel, packet in pairs
    ]


@on_all
@pytest.mark.parametrize("steps", ["tick=3000", "idle=5000", "null tick=3000"])
def test_durations_on_busy_and_idle_streams(lab, steps):
    """The idle run is long enough for many ties of the clocks, and outlasts a burst of noise."""
    recording = lab.record("steps", *steps.split(), "sync")
    assert median(lab.assert_matches_log(recording)) <= 500
    others = [each.method for each in recording.kernels if each.method not in METHODS[lab.runtime]]
    # A thread that loses its CPU before the end marker gets an upper bound, which must stay rare.
    assert set(others) <= ({Method.AT_MOST} if lab.runtime == rig.HIP_5 else set())
    assert len(others) < 0.05 * recording.count()


@on_exact
@pytest.mark.parametrize("steps", ["tick=5000", "idle=2000", "module=5000"])
def test_bound_events_add_next_to_no_packets(lab, steps):
    lab.start("steps", steps, "sync").finish()
    untraced = len(rig.read_packets(lab.log))
    lab.forget_packets()
    recording = lab.record("steps", steps, "sync")
    assert len(rig.read_packets(lab.log)) - untraced <= 0.05 * recording.count(Status.TIMED)


@on(rig.HIP_5)
def test_a_marker_is_measured_though_the_host_cannot_send_two_so_close(lab):
    lab.configure(VGPU_BARRIER_NS=100, VGPU_NS_PER_GROUP=10_000)
    assert median(lab.assert_matches_log(lab.record("steps", "tick=1000", "sync"))) <= 50


@on(rig.HIP_5)
def test_the_bias_of_markers_is_measured_not_assumed(lab):
    lab.configure(VGPU_BARRIER_NS=4200)
    assert median(lab.assert_matches_log(lab.record("steps", "tick=1000", "sync"))) <= 500


@on_all
def test_kernels_lie_where_they_ran(lab):
    recording = lab.record("steps", "idle=300", "tick=300", "sync")
    assert median(start_errors_ns(lab, recording)) < 20_000


@on_all
@pytest.mark.parametrize("ppm", [-2000, 2000])
def test_a_drifting_clock_is_followed(lab, ppm):
    """In these 4 s the clocks part by 8 ms, as real ones do in some minutes."""
    lab.configure(VGPU_DRIFT_PPM=ppm)
    recording = lab.record("steps", *["idle=5", "sleep=100"] * 40)
    recording.assert_in_order()
    assert median(start_errors_ns(lab, recording)[-50:]) < 500_000


@on_exact
def test_a_long_kernel_keeps_its_duration_to_a_floats_precision(lab):
    slow, *ticks = lab.record("steps", "slow=1500", "tick=20", "sync").kernels
    assert slow.duration_ns == pytest.approx(1.5e9, abs=250)
    assert [each.duration_ns for each in ticks] == pytest.approx(
        [1000 * each.grid_x for each in ticks], abs=10
    )


@on_all
def test_threads_streams_and_devices(lab):
    lab.configure(VGPU_COUNT=2)
    recording = lab.record("steps", "threads=500", "streams=40", "device=1", "tock=30", "sync")
    lab.assert_matches_log(recording)
    assert sorted(Counter(each.thread for each in recording.kernels).values()) == [150, 500, 500, 500, 500]
    # A stream's handle is soon reused, and each new stream is a stream of its own all the same.
    assert Counter(Counter(each.stream for each in recording.kernels).values()) == {500: 4, 3: 40, 30: 1}
    devices = recording.trace.devices
    assert {(each.ordinal, each.arch, each.compute_units, each.wave_size) for each in devices} == {
        (0, "gfx90a", 104, 64),
        (1, "gfx90a", 104, 64),
    }
    assert all(each.modelled for each in devices)
    assert lab.runtime.version[:3] in recording.trace.processes[0].runtime


@on_all
def test_results_arrive_though_the_program_never_synchronises(lab):
    program = lab.run("steps").ready()
    program.step("tick=400")
    lab.follow_until(lambda recording: recording.count(Status.TIMED) == 400, "all are timed")
    program.finish()


@on_exact
def test_work_that_has_ended_before_any_flush_gets_its_exact_time_live(lab):
    program = lab.run("steps").ready()
    program.step("tick=20")
    lab.follow_until(
        lambda recording: [each.method in METHODS[lab.runtime] for each in recording.kernels] == [True] * 20,
        "all are exact",
    )
    program.finish()


@on(rig.HIP_7)
def test_work_ahead_of_a_long_kernel_is_estimated_at_once_and_exact_in_the_end(lab):
    program = lab.run("steps").ready()
    program.step("tick=5", "sync", "burst_then_slow=3000")
    lab.follow_until(lambda recording: recording.names()["tick"] == 25, "the short kernels are timed")
    assert lab.recording().names(Status.UNFINISHED) == {"slow": 1}
    program.step("sync")
    program.finish()
    recording = lab.recording()
    assert {each.method for each in recording.kernels} == {Method.ACTIVITY}
    lab.assert_matches_log(recording)
    assert "launched 26 = timed 26" in program.errors


@on_all
def test_work_in_flight_at_exit_is_collected(lab):
    recording = lab.record("steps", "slow=100", "tick=50")
    assert recording.names() == {"slow": 1, "tick": 50}


@on_all
def test_a_launch_never_waits_for_the_gpu(lab):
    program = lab.run("steps").ready()
    program.step("endless", "tick=300", "module=100")
    program.send("_exit=0")
    program.finish()
    assert lab.recording().names(Status.UNFINISHED) == {"endless": 1, "tick": 300, "from_module": 100}


@on_all
def test_a_device_reset_is_survived(lab):
    recording = lab.record("steps", *["tick=50", "sync", "reset", "tock=20", "sync", "reset"] * 2)
    lab.assert_matches_log(recording)


@on_all
def test_kernels_stay_with_their_gpu_across_a_reset(lab):
    lab.configure(VGPU_COUNT=2)
    steps = ["tock=10", "sync", "reset", "device=1", "tick=5", "sync", "reset", "device=0"]
    lab.assert_matches_log(lab.record("steps", *steps * 3))


@on_all
def test_the_demo(lab):
    program = lab.run("demo").finish()
    recording = lab.recording()
    if lab.runtime != rig.HIP_5:
        lab.assert_matches_log(recording)
    assert "matmul" in program.errors and "modelled" in program.errors and "hiptrace view" in program.errors
    assert f"launched {recording.count()} = timed {recording.count()} + failed 0" in program.errors


@on_exact
@pytest.mark.parametrize("churn", ["churn", "churn_threads", "churn_graphs"])
def test_streams_that_end_before_their_work_is_reported(lab, churn):
    del lab.environment["VGPU_LOG"]
    recording = lab.record("stress", "burst=500", "capture", churn, "progress=15")
    assert recording.count(Status.TIMED) == recording.count() > 15 * 500


@on(rig.HIP_5)
def test_a_kernel_shorter_than_the_markers_error_does_not_read_zero(lab):
    lab.configure(VGPU_NS_PER_GROUP=0)
    kernels = lab.record("steps", "idle=300", "tick=1000", "sync").kernels
    assert min(each.duration_ns for each in kernels) > 0


@on(rig.HIP_5)
def test_sampling_keeps_an_upper_bound_where_it_is_a_kernels_only_time(lab):
    lab.configure(VGPU_NS_PER_GROUP=0)
    recording = lab.record("steps", "tick=1000", "sync", "tock", "sync", options=["--overhead", "1"])
    assert recording.names()["tock"] == 1
    assert recording.count() == recording.count(Status.TIMED) + recording.count(Status.SAMPLED_OUT) == 1001


@pytest.fixture
def contended_cores():
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in os.sched_getaffinity(0)]
    yield
    for loop in loops:
        loop.kill()
        loop.wait()


@on(rig.HIP_5)
@pytest.mark.parametrize(("steps", "true_ns"), [("waiting_threads=500", 100_000), ("idle=1000", 20_000)])
def test_on_contended_cores_a_duration_from_markers_is_true_or_labelled(lab, contended_cores, steps, true_ns):
    kernels = lab.record("steps", steps).kernels
    estimates = [each.duration_ns for each in kernels if each.method != Method.AT_MOST]
    assert len(estimates) > len(kernels) / 2
    assert estimates == pytest.approx([true_ns] * len(estimates), abs=STATED_ERROR_NS)
    assert min(each.duration_ns for each in kernels) > true_ns - STATED_ERROR_NS


@on_all
def test_gpus_are_told_apart_by_their_place_and_a_shared_one_is_one(lab):
    lab.configure(VGPU_COUNT=4)
    steps = f"{lab.runtime.sample('steps')} slow=50 sync"
    script = "; ".join(f"HIP_VISIBLE_DEVICES={gpu} {steps}" for gpu in (2, 3, 2))
    recording = lab.record(*sh(script))
    shared, alone = sorted(summarise(recording.trace).devices, key=lambda each: each.bus_id)
    assert (shared.bus_id, alone.bus_id) == ("0000:04:00.0", "0000:05:00.0")
    assert (shared.uuid, alone.uuid) == ("GPU-0000000000000004", "GPU-0000000000000005")
    assert (shared.busy_ns, alone.busy_ns) == pytest.approx((100e6, 50e6), rel=0.2)
    assert "shared by" in shared.label and "shared by" not in alone.label
    assert sum(idle.total_ns for idle in advise(recording.trace).idle) == shared.idle_ns
