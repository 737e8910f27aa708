"""To signals and job control, `hiptrace run` is what its program is."""

import ctypes
import os
import random
import signal
import time

import psutil
import pytest

from tests import rig
from tests.recording.lab import PYTHON, wait_until

PASSED_ON = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGRTMAX})
# Prints each signal that it gets, with the value that came with it.
LISTENER = """
import ctypes, os, signal, struct, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if sys.argv[1:]:
    os.setpgid(0, 0)
print("ready", flush=True)
siginfo = ctypes.create_string_buffer(128)
while (number := ctypes.CDLL(None).sigwaitinfo(b"\\xff" * 128, siginfo)) != signal.SIGRTMAX - 1:
    print(number, struct.unpack_from("i", siginfo, 24)[0], flush=True)
"""


def heard(program):
    return tuple(map(int, program.process.stdout.readline().split()))


def assert_hears_no_more(program):
    program.process.send_signal(signal.SIGRTMAX - 1)
    assert program.finish().output == ""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to hiptrace", "to the group"])
def test_every_signal_arrives_once(lab, send):
    program = lab.run(PYTHON, "-c", LISTENER).ready()
    for number in PASSED_ON[:-1]:
        send(program.pid, number)
        assert heard(program)[0] == number
    assert_hears_no_more(program)


@pytest.mark.parametrize("pair", [(signal.SIGCONT, signal.SIGTSTP), (signal.SIGTTOU, signal.SIGCONT)])
def test_signals_that_cancel_each_other_arrive_once_when_the_witness_lags(lab, pair):
    program = lab.run(PYTHON, "-c", LISTENER).ready()
    family = [psutil.Process(program.pid), *psutil.Process(program.pid).children()]
    [witness] = [each for each in family if each.name() == "signal-witness"]
    os.sched_setscheduler(witness.pid, os.SCHED_IDLE, os.sched_param(0))
    for process in family:
        process.cpu_affinity([min(os.sched_getaffinity(0))])
    for _ in range(20):
        for number in pair:
            os.killpg(program.pid, number)
            assert heard(program)[0] == number
        os.kill(program.pid, signal.SIGRTMIN)  # Passed on once the pair has been dealt with.
        assert heard(program)[0] == signal.SIGRTMIN
    assert_hears_no_more(program)


def test_queued_signals_keep_their_order_and_values(lab):
    program = lab.run(PYTHON, "-c", LISTENER).ready()
    for value in range(100):
        ctypes.CDLL(None).sigqueue(program.pid, int(signal.SIGRTMIN), ctypes.c_long(value))
    assert [heard(program) for _ in range(100)] == [(signal.SIGRTMIN, value) for value in range(100)]
    assert_hears_no_more(program)


def test_a_program_in_a_group_of_its_own_still_hears_the_jobs_signals(lab):
    program = lab.run(PYTHON, "-c", LISTENER, "own group").ready()
    program.interrupt()
    assert heard(program)[0] == signal.SIGINT
    assert_hears_no_more(program)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGRTMIN])
def test_it_dies_by_the_programs_signal_and_dumps_no_core_of_its_own(lab, number):
    program = lab.run("steps", "tick", "sync", f"raise={number}")
    _, status = os.waitpid(program.pid, 0)
    assert os.WTERMSIG(status) == number and not os.WCOREDUMP(status)
    assert lab.recording().count() == 1


def test_ctrl_c_ends_a_shell_loop(lab):
    run = f"{rig.HIPTRACE} run --force -qo {lab.output} {lab.runtime.sample('steps')}"
    shell = lab.start("/bin/bash", "-c", f"for round in 1 2; do {run}; done").ready()
    assert shell.interrupt().finish(-signal.SIGINT).output == ""


def await_stop(job):
    return os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1])


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGTTIN, signal.SIGSTOP])
@pytest.mark.parametrize("continued", ["group", "hiptrace", "program"])
def test_it_stops_and_goes_on_with_its_program(lab, number, continued):
    lab.as_job = True
    job = lab.run("steps").ready()
    pid = int(*job.step("tick=5", "pid"))
    os.kill(pid, number)
    assert await_stop(job) == number
    os.kill({"group": -job.pid, "hiptrace": job.pid, "program": pid}[continued], signal.SIGCONT)
    job.step("tick=5", "sync")
    job.finish()
    lab.assert_matches_log(lab.recording())


def test_a_stop_signal_to_hiptrace_stops_the_program(lab):
    lab.as_job = True
    job = lab.run("steps").ready()
    program = psutil.Process(int(*job.step("pid")))
    for _ in range(2):
        job.process.send_signal(signal.SIGTSTP)
        assert await_stop(job) == signal.SIGTSTP and program.status() == psutil.STATUS_STOPPED
        job.process.send_signal(signal.SIGCONT)
        job.step("tick")
    job.finish()


@pytest.mark.parametrize("seed", range(4))
def test_ctrl_z_while_the_program_is_being_hooked(lab, seed):
    lab.as_job = True
    job = lab.run("steps", "tick=10", "sync", "pid", "sleep=300")
    wait_until(
        lambda: any(each.name() == "steps" for each in psutil.Process(job.pid).children()), "it starts"
    )
    time.sleep(random.Random(seed).uniform(0, 0.25))
    os.killpg(job.pid, signal.SIGTSTP)
    await_stop(job)
    os.killpg(job.pid, signal.SIGCONT)
    job.finish()
    lab.assert_matches_log(lab.recording())
