"""However the program or hiptrace ends, the other goes on and the trace is kept."""

import os
import signal

import psutil
import pytest

from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import on_all, sh, wait_until

RING_RECORDS = 1 << 19


def start_hanging(lab, *first_steps, command=("steps",)):
    """Ten kernels finish. Then one never does, and five wait behind it."""
    program = lab.run(*command).ready()
    program.step(*first_steps, "tick=10", "sync")
    lab.follow_until(lambda recording: recording.count(Status.TIMED) == 10, "the first kernels are timed")
    program.step("endless", "tock=5")
    return program


def assert_hang_is_shown(lab, tracer):
    recording = lab.recording()
    assert recording.names() == {"tick": 10}
    assert recording.names(Status.UNFINISHED) == {"endless": 1, "tock": 5}
    assert "cut short" not in recording.notes
    assert "endless" in tracer.errors.partition("In flight")[2]


def recorder_of(tracer):
    """The child of `hiptrace run` that is in a session of its own."""
    front = psutil.Process(tracer.pid)
    [recorder] = wait_until(
        lambda: [each for each in front.children() if os.getsid(each.pid) == each.pid], "there is a recorder"
    )
    return recorder


@on_all
@pytest.mark.parametrize(
    ("step", "status"),
    [("raise=9", -9), ("segfault", -11), ("abort", -6), ("_exit=3", 3), ("raise=15", -15)],
    ids=["SIGKILL", "SIGSEGV", "abort", "_exit", "SIGTERM"],
)
def test_the_program_dies_with_a_kernel_in_flight(lab, step, status):
    program = start_hanging(lab)
    program.send(step)
    assert_hang_is_shown(lab, program.finish(status))


@on_all
def test_kernels_that_were_waited_for_are_timed_though_the_program_ends_at_once(lab):
    """As every worker that multiprocessing forks does."""
    lab.assert_matches_log(lab.record("steps", "tick=20", "sync", "_exit=0"))


@on_all
def test_every_launch_that_returned_before_a_sigkill_is_kept(lab):
    lab.run("steps", "flood=50000", "raise=9").finish(-9)
    recording = lab.recording()
    assert recording.count() == recording.count(Status.TIMED) + recording.count(Status.UNFINISHED) == 50_000


def test_ctrl_c_ends_the_program(lab):
    program = start_hanging(lab)
    program.interrupt().process.wait(30)
    assert_hang_is_shown(lab, program.finish(-2))


def test_two_ctrl_c_in_quick_succession_lose_nothing(lab):
    program = start_hanging(lab)
    program.interrupt().interrupt().process.wait(30)
    assert_hang_is_shown(lab, program.finish(-2))


def test_ctrl_c_twice_with_a_child_that_ignores_it(lab):
    parent = sh(f"exec 3<&0; {lab.runtime.sample('steps')} <&3 & wait")
    program = start_hanging(lab, f"ignore={signal.SIGINT}", command=parent)
    assert program.interrupt().interrupt().process.wait(30) == -2
    assert_hang_is_shown(lab, program)


def test_a_program_that_ignores_ctrl_c_goes_on_being_recorded(lab):
    program = lab.run("steps").ready()
    program.step(f"ignore={signal.SIGINT}")
    for _ in range(2):
        program.interrupt().step("sleep=200", "tick=5", "sync")
    program.finish()
    lab.assert_matches_log(lab.recording())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_hiptrace_reaches_the_program(lab, number):
    program = start_hanging(lab, f"handle={number}")
    program.process.send_signal(number)
    program.process.wait(30)
    assert_hang_is_shown(lab, program.finish(42))


def test_a_scheduler_terminates_the_whole_group(lab):
    program = start_hanging(lab)
    os.killpg(program.pid, signal.SIGTERM)
    program.process.wait(30)
    assert_hang_is_shown(lab, program.finish(-15))


@on_all
def test_a_wait_that_never_returned_is_shown(lab):
    program = start_hanging(lab)
    program.send("sync")
    lab.follow_until(lambda recording: len(recording.of(Kind.WAIT)) == 2, "the wait is in the file")
    program.interrupt().finish(-2)
    assert [each.status for each in lab.recording().of(Kind.WAIT)] == [Status.DONE, Status.UNFINISHED]
    assert "hipStreamSynchronize" in program.errors.partition("had not returned")[2]


@on_all
def test_a_kernel_that_never_ends_does_not_block_detach(lab):
    program = lab.start("steps").ready()
    tracer = lab.attach(program.pid)
    program.step("tick=10", "sync", "endless", "tock=5")
    lab.detach(tracer)
    assert_hang_is_shown(lab, tracer)
    program.step("tick=5")


def test_attach_ends_when_its_target_does(lab):
    program = lab.start("steps").ready()
    tracer = lab.attach(program.pid)
    program.step("tick=10", "sync")
    program.finish()
    tracer.finish()
    lab.assert_matches_log(lab.recording())


def test_the_stop_signal_ends_the_recording_and_not_the_program(lab):
    program = lab.run("steps").ready()
    program.step("tick=10", "sync")
    program.process.send_signal(signal.SIGRTMAX)
    wait_until(lambda: "still being recorded" not in lab.recording().notes, "the trace is closed")
    program.step("tock=10", "sync")
    program.finish()
    assert lab.recording().names() == {"tick": 10}


@on_all
@pytest.mark.parametrize("by", ["run", "attach"])
def test_hiptrace_is_killed(lab, by):
    program = (lab.run if by == "run" else lab.start)("steps").ready()
    pid = int(*program.step("pid"))
    tracers = [psutil.Process(lab.attach(pid).pid)] if by == "attach" else []
    tracers = tracers or [recorder_of(program), psutil.Process(program.pid)]
    program.step("tick=10", "sync")
    lab.follow_until(lambda recording: recording.count(Status.TIMED) == 10, "the first kernels are timed")
    for tracer in tracers:
        tracer.kill()

    program.step(*["flood=20000", "sync"] * 3)
    recording = lab.recording()
    assert recording.names()["tick"] >= 10 and "cut short" in recording.notes
    lab.forget_packets()
    tracer = lab.attach(pid)
    program.step("tock=20", "sync")
    lab.assert_matches_log(lab.detach(tracer))


def test_the_exit_status_outlives_a_killed_recorder(lab):
    program = lab.run("steps").ready()
    recorder_of(program).kill()
    program.step("tick=10", "sync")
    program.send("exit=5")
    program.finish(5)


def test_a_stopped_hiptrace_blocks_nothing_and_its_drops_are_counted(lab):
    del lab.environment["VGPU_LOG"]
    program = lab.run("steps").ready()
    recorder = recorder_of(program)
    program.step("tick=10", "sync")
    recorder.suspend()
    program.step(f"flood={RING_RECORDS + 50_000}", "sync")
    recorder.resume()
    lab.follow_until(lambda recording: recording.dropped, "the drops are in the file")
    program.step("tock=10", "sync")
    program.finish()

    recording = lab.recording()
    assert recording.count() + recording.dropped == RING_RECORDS + 50_020
    assert recording.count(Status.UNFINISHED) == 0
    assert all(0 < hole.start_ns < hole.end_ns for hole in recording.trace.holes)
    assert f"dropped {recording.dropped}" in program.errors


def test_a_stopped_hiptrace_does_not_hold_a_new_process_for_ever(lab):
    program = lab.run(*sh(f"echo ready; read go; exec {lab.runtime.sample('steps')}"))
    recorder = recorder_of(program.ready())
    recorder.suspend()
    program.send("go")
    program.ready().step("tick=10", "sync")
    recorder.resume()
    program.finish()


def test_the_disk_fills(lab, unshare):
    steps = " ".join(["idle=500", "sleep=100"] * 6 + ["flood=100000", "sync", "pid"])
    script = f"""
        mkdir disk && mount -t tmpfs -o size=64k none disk
        {rig.HIPTRACE} run -o disk/out.hiptrace {lab.runtime.sample("steps")} {steps} exit=5
        status=$?; cp disk/out.hiptrace .; exit $status"""
    program = lab.start(*unshare, *sh(script)).finish(5)
    assert program.output.strip().isdigit()
    assert "space" in program.errors or "full" in program.errors
    assert 0 < lab.recording().count() < 103_000
