"""Attach to processes that were started with no preparation."""

import ctypes
import json
import os
import pty
import signal
import statistics
import subprocess

import psutil
import pytest

from hiptrace.trace.model import Status
from tests import rig
from tests.recording.lab import PYTHON, needs_root, on_all, sh, wait_until

PTRACE_SEIZE = 0x4206
# Each attach is the command itself in a process of its own, forked so that it need not import everything.
ATTACH_IN_TURN = """
import multiprocessing, sys
import numpy, pyarrow, hiptrace.cli.attach, hiptrace.cli.summary
from hiptrace.cli.main import main
for number in range(int(sys.argv[2])):
    arguments = ["attach", sys.argv[1], "--duration", "0.02", "--force", "-o", "out.hiptrace"]
    command = multiprocessing.get_context("fork").Process(target=main, args=[arguments])
    command.start()
    command.join()
    if command.exitcode:
        sys.exit(f"attach {number} ended with status {command.exitcode}")
"""


@on_all
def test_a_cold_attach_names_what_was_made_long_before(lab):
    program = lab.start("steps").ready()
    program.step("tick=5", "module=5", "sync")
    for _ in range(3):
        lab.forget_packets()
        tracer = lab.attach(program.pid)
        program.step("tick=20", "tock=10", "module=7", "sync")
        recording = lab.detach(tracer)
        lab.assert_matches_log(recording)
        assert [(each.pid, each.name, each.attached_late) for each in recording.trace.processes] == [
            (program.pid, "steps", True)
        ]
        program.step("tick=30", "sync")
    program.finish()


@on_all
def test_after_detach_the_gpu_gets_no_packet_of_ours(lab):
    def packets_of(program):
        lab.forget_packets()
        program.step("tick=200", "sync", "sleep=300")
        return len(rig.read_packets(lab.log))

    program = lab.start("steps").ready()
    program.step("tick", "sync")
    untraced = packets_of(program)
    tracer = lab.attach(program.pid)
    program.step("tick=10", "sync")
    lab.detach(tracer)
    assert packets_of(program) == untraced


def test_the_duration_detaches(lab):
    program = lab.start("stress").ready()
    program.step("launch")
    lab.attach(program.pid, options=["--duration", "0.3"]).finish()
    program.step("progress")
    calls_ns = lab.recording().trace.events.call_start_ns
    assert 0.1e9 < calls_ns.max() - calls_ns.min() < 1e9


@on_all
def test_a_process_that_loads_hip_after_the_attach(lab):
    library = lab.runtime.sample("libalpha.so")
    program = lab.start(PYTHON, rig.SAMPLES / "python" / "plugins.py").ready()
    tracer = lab.attach(program.pid)
    program.step(f"open {library}", f"launch {library} 5")
    lab.assert_matches_log(lab.detach(tracer))
    program.finish()


def test_a_process_that_loads_hip_between_two_attaches(lab):
    library = lab.runtime.sample("libalpha.so")
    program = lab.start(PYTHON, rig.SAMPLES / "python" / "plugins.py").ready()
    lab.detach(lab.attach(program.pid))
    program.step(f"open {library}")
    tracer = lab.attach(program.pid)
    program.step(f"launch {library} 5")
    lab.assert_matches_log(lab.detach(tracer))


def test_a_process_that_is_in_the_middle_of_a_dlopen(lab):
    library = lab.runtime.sample("libeager.so")
    program = lab.start(PYTHON, rig.SAMPLES / "python" / "plugins.py").ready()
    program.send(f"open {library}")
    wait_until(lab.log.exists, "the library's constructor has started HIP")
    tracer = lab.attach(program.pid)
    program.read_until("done")
    program.step(f"launch {library} 5")
    lab.assert_matches_log(lab.detach(tracer))


def test_several_processes_share_one_trace(lab):
    programs = [lab.start("steps").ready() for _ in range(3)]
    tracer = lab.attach(*(each.pid for each in programs))
    for count, program in enumerate(programs, 5):
        program.step(f"tick={count}", "sync")
    programs[0].finish()
    programs[1].step("tock=3", "sync")
    lab.assert_matches_log(lab.detach(tracer))


def test_children_that_exist_and_children_to_come(lab):
    steps = lab.runtime.sample("steps")
    program = lab.start(*sh(f"{steps}; {steps}")).ready()
    tracer = lab.attach(program.pid, options=["--children"])

    def launch_until_traced(step, kernel):
        lab.follow_until(lambda so_far: not program.step(step, "sync") and kernel in so_far.names(), kernel)

    launch_until_traced("tick", "tick")
    program.send("exit=0")
    program.ready()
    launch_until_traced("tock", "tock")
    assert len({each.process for each in lab.detach(tracer).kernels}) == 2


def test_a_process_in_other_mount_and_pid_namespaces(lab, unshare):
    """It does not see hiptrace's files, and its own path means nothing outside."""
    del lab.environment["VGPU_LOG"]
    # Not over all of /tmp, where the checkout may be.
    own = lab.folder / "own"
    own.mkdir()
    script = f"""
        mount -t tmpfs none {own} && mount -t tmpfs none {rig.ROOT / "hiptrace"} &&
        cp {lab.runtime.sample("steps")} {own}/contained && exec {own}/contained"""
    container = lab.start(*unshare, "--pid", "--fork", "--mount-proc", *sh(script)).ready()
    [program] = psutil.Process(container.pid).children()
    tracer = lab.attach(program.pid)
    container.step("tick=10", "sync")
    lab.follow_until(lambda so_far: any(each.site.file for each in so_far.kernels), "its line is found")
    recording = lab.detach(tracer)
    assert recording.names() == {"tick": 10}
    assert recording.kernels[0].site.file.endswith("steps.hip")
    container.finish()


def test_a_terminal_gets_a_live_table(lab):
    program = lab.start("stress").ready()
    program.step("launch")
    ours, theirs = pty.openpty()
    command = [rig.HIPTRACE, "attach", str(program.pid), "-o", lab.output]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with (
        subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as tracer,
        os.fdopen(ours, "rb") as screen,
    ):
        try:
            os.close(theirs)
            next(line for line in screen if b"steady" in line)
            assert tracer.poll() is None
        finally:
            tracer.kill()


def test_ps_lists_the_processes_with_a_runtime(lab):
    with_hip, without = lab.start("steps").ready(), lab.start(*sh("echo ready; read end")).ready()
    listed = {each["pid"]: each for each in json.loads(lab.hiptrace("ps", "--json").finish().output)}
    assert listed[with_hip.pid]["name"] == "steps" and "6.3" in listed[with_hip.pid]["runtime"]
    assert without.pid not in listed


def refusal(lab, pid, *prefix):
    errors = lab.start(*prefix, rig.HIPTRACE, "attach", pid, "-o", "refused.hiptrace").finish(None).errors
    assert not (lab.folder / "refused.hiptrace").exists()
    assert str(pid) in errors
    return errors.lower()


def test_refusal_for_a_process_that_has_ended(lab):
    errors = refusal(lab, lab.start("/bin/true").finish().pid)
    assert "no such process" in errors or "no process" in errors


def test_refusal_for_a_process_under_a_debugger(lab):
    program = lab.start("steps").ready()
    assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, program.pid, None, None) == 0
    errors = refusal(lab, program.pid)
    assert "traced" in errors and str(os.getpid()) in errors


def test_refusal_for_a_process_that_is_being_recorded(lab):
    program = lab.start("steps").ready()
    first = lab.attach(program.pid)
    assert "already" in refusal(lab, program.pid)
    program.step("tick=10", "sync")
    lab.assert_matches_log(lab.detach(first))


@needs_root
def test_refusal_for_another_users_process(lab):
    as_nobody = ["/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    program = lab.start(*as_nobody, *sh("echo ready; read end")).ready()
    errors = refusal(lab, program.pid, "/usr/bin/setpriv", "--bounding-set=-sys_ptrace")
    assert "nobody" in errors or "sys_ptrace" in errors
    assert "sudo" in errors or "sys_ptrace" in errors


def test_a_stopped_process_is_left_stopped_and_unharmed(lab):
    program = lab.start("steps").ready()
    program.process.send_signal(signal.SIGSTOP)
    target = psutil.Process(program.pid)
    wait_until(lambda: target.status() == psutil.STATUS_STOPPED, "it has stopped")
    tracer = lab.hiptrace("attach", program.pid, "--duration", "0.1")
    tracer.process.wait(30)
    assert "Traceback" not in tracer.errors
    assert target.status() == psutil.STATUS_STOPPED
    target.resume()
    program.step("tick=10", "sync")
    program.finish()


def start_stress(lab):
    program = lab.start("stress").ready()
    program.step("launch=2", "churn", "capture", "progress=20")
    return program


def attach_in_turn(lab, pid, count):
    lab.start(PYTHON, "-c", ATTACH_IN_TURN, pid, count).finish()


@pytest.mark.timeout(600)
def test_200_attaches_under_load_leave_nothing_behind(lab):
    del lab.environment["VGPU_LOG"]
    program = start_stress(lab)
    target = psutil.Process(program.pid)

    def footprint():
        """Over 50 attaches. The heap's slack differs from one detach to the next, hence the median."""
        resident_bytes = []
        for _ in range(5):
            attach_in_turn(lab, program.pid, 10)
            program.step("progress=20")
            resident_bytes.append(target.memory_info().rss)
        return statistics.median(resident_bytes), target.num_threads(), target.num_fds()

    memory, *counts = footprint()
    for _ in range(6):
        attach_in_turn(lab, program.pid, 25)
    later_memory, *later_counts = footprint()
    assert later_memory - memory <= 4 << 20
    assert later_counts == counts
    program.finish()
    assert lab.recording().count(Status.TIMED) > 0 == lab.recording().count(Status.FAILED)


@on_all
def test_first_attaches_to_fresh_processes_under_load(lab):
    """Only a first attach rewrites code that threads are running."""
    del lab.environment["VGPU_LOG"]
    for _ in range(15):
        program = start_stress(lab)
        attach_in_turn(lab, program.pid, 1)
        program.step("progress=5")
        program.finish()
