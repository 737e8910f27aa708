"""hiptrace enters and leaves a process without a mark."""

import random
import signal
from pathlib import Path

import psutil
import pytest

from hiptrace.capture import processes
from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.canary import CANARY, attach_once
from tests.recording.lab import ARMED, PYTHON, on, on_all, wait_until

UNBLOCKABLE = {signal.SIGKILL, signal.SIGSTOP}


@pytest.mark.parametrize("seed", range(36))
def test_the_canary_notices_nothing(lab, seed):
    del lab.environment["VGPU_LOG"]
    attach_once(lab, random.Random(seed), [None, signal.SIGKILL, signal.SIGSTOP][seed % 3])


def test_the_canary_notices_nothing_under_run(lab):
    program = lab.run(rig.built(CANARY), lab.runtime.sample("libalpha.so"), 2).ready()
    assert program.finish().output.startswith("intact")
    assert lab.recording().count() > 0


def test_arithmetic_goes_on_rightly_while_another_thread_starts_hip(lab):
    script = """
import ctypes, numpy, threading
matrix = numpy.random.default_rng(1).random((300, 300))
expected = matrix @ matrix
starter = threading.Thread(target=lambda: ctypes.CDLL("libamdhip64.so").hipDeviceSynchronize())
starter.start()
while starter.is_alive():
    assert (matrix @ matrix == expected).all()
"""
    lab.run(PYTHON, "-c", script).finish()
    assert "no process was seen" not in lab.recording().notes


def marks(pid):
    status = processes.status_of(pid)
    descriptors = {link.name: link.readlink() for link in Path(f"/proc/{pid}/fd").iterdir()}
    return descriptors, status["SigCgt"], status["SigIgn"]


@on_all
def test_a_detach_leaves_one_thread_that_takes_no_signal_and_no_descriptor(lab):
    program = lab.start("habits").ready()
    program.step("tick")
    before, threads = marks(program.pid), set(processes.tids_of(program.pid))
    for _ in range(2):
        tracer = lab.attach(program.pid)
        program.step("tick=5")
        assert marks(program.pid) == before
        lab.detach(tracer)
    assert marks(program.pid) == before
    [ours] = set(processes.tids_of(program.pid)) - threads
    mask = int(processes.status_of(ours)["SigBlk"], 16)
    assert {each for each in signal.valid_signals() if not mask >> (each - 1) & 1} == UNBLOCKABLE
    assert "frida" not in Path(f"/proc/{program.pid}/maps").read_text()


@pytest.mark.parametrize("by", ["run", "attach"])
def test_no_process_or_temporary_file_outlives_hiptrace(lab, by):
    temporary = lab.folder / "temporary"
    temporary.mkdir()
    lab.configure(TMPDIR=temporary, XDG_RUNTIME_DIR=temporary, HOME=temporary, TEST_MARK=lab.folder)
    program = (lab.run if by == "run" else lab.start)("habits").ready()
    tracers = [lab.attach(program.pid)] if by == "attach" else []
    program.step("tick=5")
    for each in (program, *tracers):
        each.finish()
    mark = f"TEST_MARK={lab.folder}".encode()
    assert [pid for pid in processes.all_pids() if mark in processes.read_proc(pid, "environ")] == []
    assert list(temporary.iterdir()) == []


def test_a_program_that_closes_what_it_did_not_open_keeps_its_files(lab):
    del lab.environment["VGPU_LOG"]
    script = """
import ctypes, os
ctypes.CDLL("libamdhip64.so").hipDeviceSynchronize()
os.closerange(3, 1024)
files = [open(f"own-{number}", "wb") for number in range(120)]
ctypes.CDLL("libroctx64.so.4").roctxMarkA(b"x")
"""
    lab.run(PYTHON, "-c", script).finish()
    assert [path.stat().st_size for path in lab.folder.glob("own-*")] == [0] * 120
    assert [each.text for each in lab.recording().of(Kind.MARK)] == ["x"]


def test_it_may_close_its_descriptors_during_and_between_attaches(lab):
    del lab.environment["VGPU_LOG"]
    program = lab.start("habits").ready()
    for _ in range(2):
        tracer = lab.attach(program.pid)
        program.step("tick=10", "close_all=120", "tick=10")
        assert lab.detach(tracer).names() == {"tick": 20}
        program.step("check_files", "close_all=120")
    program.finish()


@pytest.mark.parametrize("by", ["run", "attach"])
def test_a_blocked_signal_waits_for_the_program(lab, by):
    program = (lab.run if by == "run" else lab.start)("habits").ready()
    pid = int(*program.step(f"block={signal.SIGTERM}", "tick", "pid"))
    if by == "attach":
        lab.attach(pid)
    program.step("tick")
    psutil.Process(pid).terminate()
    assert program.step(f"await={signal.SIGTERM}") == [f"got {signal.SIGTERM}"]


def test_of_two_first_attaches_at_once_one_records_and_one_is_refused(lab):
    for attempt in range(5):
        program = lab.start("habits").ready()
        tracers = [lab.hiptrace("attach", program.pid, "-o", f"{attempt}{name}.hiptrace") for name in "ab"]
        wait_until(lambda both=tracers: all(each.errors for each in both), "both have an outcome")
        refused, recording = sorted(tracers, key=lambda each: ARMED in each.errors)
        assert "already" in refused.finish(2).errors
        program.step("tick=10")
        program.finish()
        assert "timed 10 " in recording.finish().errors


def test_exit_from_a_handler_that_interrupted_malloc(lab):
    program = lab.start("habits").ready()
    lab.attach(program.pid)
    program.step("tick")
    program.send("exit_in_handler")
    program.finish(7)
    for _ in range(5):
        lab.run("habits", "tick", "exit_in_handler").finish(7)


def test_a_thread_that_jumped_out_of_a_call_is_still_recorded(lab):
    program = lab.run("habits").ready()
    program.step("tick", "jump_out_of_wait")
    program.send("tick=5")
    lab.follow_until(lambda so_far: so_far.count() == 7, "the later launches are there")


@on(rig.HIP_5)
def test_streams_that_come_and_go_leak_no_more_than_untraced(lab):
    del lab.environment["VGPU_LOG"]
    steps = ["brief_streams=200", "brief_streams=1000"]
    untraced_bytes = int(lab.start("habits", *steps).finish().output.split()[1])
    traced_bytes = int(lab.run("habits", *steps).finish().output.split()[1])
    assert lab.recording().count(Status.TIMED) == 36_000
    assert traced_bytes - untraced_bytes < 50 * 30_000
