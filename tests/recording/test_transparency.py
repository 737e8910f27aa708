"""The program cannot tell that it is traced."""

import os
import pty
import signal
import subprocess

import pytest

from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import PYTHON, on_all, sh

GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def record_unnoticed(lab, *steps, options=()):
    untraced = lab.start("observer", *steps).finish().output
    lab.forget_packets()
    assert lab.run("observer", *steps, options=options).finish().output == untraced
    return lab.recording()


@on_all
@pytest.mark.parametrize("options", [(), ("--no-timing",)], ids=["timed", "untimed"])
def test_return_codes_and_last_errors(lab, options):
    recording = record_unnoticed(lab, "errors", "errors", options=options)
    refused = [each for each in recording.kernels if each.text == "refused"]
    assert [each.status for each in refused] == [Status.FAILED] * 8
    assert {each.error.mangled for each in refused} >= {
        "hipErrorInvalidConfiguration",
        "hipErrorInvalidValue",
    }
    assert recording.names(Status.UNTIMED if options else Status.TIMED) == {"executed": 4}


@on_all
def test_its_own_events(lab):
    assert record_unnoticed(lab, "events").names() == {"executed": 2}


@on_all
def test_the_threads_device_and_signal_mask(lab):
    lab.configure(VGPU_COUNT=2)
    assert [each.device.ordinal for each in record_unnoticed(lab, "state").kernels] == [0, 1]


@on_all
@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_a_capture_has_the_same_nodes_and_is_no_execution(lab, mode):
    # Results come in during the capture, of work on its own stream and on others.
    during = ["add", "beside", "thread", "sleep=300", "add"]
    recording = record_unnoticed(lab, "busy=50", f"begin={mode}", *during, "end", "busy=1", "sync")
    assert recording.names() == {"executed": 4}
    assert recording.count() == 4
    assert recording.of(Kind.COPY) == recording.of(Kind.FILL) == []


@on_all
def test_a_capture_that_began_before_the_attach(lab):
    during, after = ["add", "beside", "thread", "sleep=300", "add"], ["add", "end", "sync"]
    untraced = lab.start("observer").ready().step(f"begin={GLOBAL}", "add", *during, *after)
    program = lab.start("observer").ready()
    seen = program.step(f"begin={GLOBAL}", "add")
    tracer = lab.attach(program.pid)
    seen += program.step(*during)
    recording = lab.detach(tracer)
    assert seen + program.step(*after) == untraced
    assert [each.text for each in recording.kernels] == ["executed"] * 2


def test_it_keeps_stdin_stdout_stderr_and_its_exit_status(lab):
    program = lab.run(*sh('read line; echo "out $line"; echo "err $line" >&2; exit 37'))
    program.send("hello")
    assert program.finish(37).output == "out hello\n"
    assert program.errors.startswith("err hello\n")


def test_it_keeps_its_arguments_and_environment(lab):
    lab.configure(KEPT="a b", LD_PRELOAD=lab.runtime.libraries / "libroctx64.so.4")
    script = 'printf "%s|" "$KEPT" "$@"; grep -m 1 -o libroctx64 /proc/$$/maps'
    command = [*sh(script), "zero", "-o", "--force", "", "a b"]
    assert lab.run(*command).finish().output == lab.start(*command).finish().output


def test_it_inherits_no_descriptor_and_no_signal_setting(lab):
    command = sh("ls /proc/$$/fd; exec grep -E 'SigBlk|SigIgn' /proc/self/status")
    assert lab.run(*command).finish().output == lab.start(*command).finish().output


def test_it_keeps_a_descriptor_that_the_shell_opened_for_it(lab):
    lab.start(*sh(f"{rig.HIPTRACE} run -- sh -c 'echo kept >&5' 5>five")).finish()
    assert (lab.folder / "five").read_text() == "kept\n"


def test_it_keeps_the_terminal_and_gets_ctrl_c_once(lab):
    script = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("foreground", os.tcgetpgrp(0) == os.getpgrp(), all(map(os.isatty, range(3))), flush=True)
signal.sigwait([signal.SIGINT])
raise SystemExit(3 if signal.sigtimedwait([signal.SIGINT], 0.5) else 9)
"""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", rig.HIPTRACE, "run", "-o", lab.output, PYTHON, "-c", script]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as tracer,
        os.fdopen(ours, "rb") as screen,
    ):
        try:
            line = next(line for line in screen if line.startswith(b"foreground"))
            assert line.split() == [b"foreground", b"True", b"True"]
            os.write(ours, b"\x03")
            assert tracer.wait(30) == 9
        finally:
            tracer.kill()
            os.close(theirs)


def test_its_own_signal_handler_runs(lab):
    program = lab.run("steps").ready()
    program.step(f"handle={signal.SIGSEGV}", "tick=5")
    program.send("segfault")
    program.finish(42)
    assert lab.recording().count() == 5
