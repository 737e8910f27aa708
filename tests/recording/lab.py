"""Starts programs with and without hiptrace, steps them, and ends whatever is left of them."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hiptrace.trace.reader import TraceReader, read_trace
from tests import rig
from tests.recording.recording import Recording

PATIENCE_S = 30
ARMED = "hiptrace: recording"
PYTHON = Path(sys.executable)


def on(*runtimes):
    """Runs a test with a lab on each of these runtimes."""
    return pytest.mark.parametrize("lab", runtimes, indirect=True, ids=str)


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can do this")
on_all = on(*rig.RUNTIMES)
on_exact = on(rig.HIP_6, rig.HIP_7)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


class Child:
    """A process in a group of its own, which speaks the samples' line protocol."""

    def __init__(self, command, folder, environment, errors_path, as_job):
        self._errors_path = errors_path
        with errors_path.open("wb") as errors:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                # A group with no parent in its session cannot be stopped from a terminal.
                **({"process_group": 0} if as_job else {"start_new_session": True}),
            )
        self.pid = self.process.pid
        self.output = None

    @property
    def errors(self):
        return self._errors_path.read_text(errors="replace")

    def read_until(self, last):
        lines = []
        while (line := self.process.stdout.readline()) != f"{last}\n":
            assert line, f"it ended with status {self.process.wait()} after {lines}:\n{self.errors}"
            lines.append(line.rstrip("\n"))
        return lines

    def ready(self):
        self.read_until("ready")
        return self

    def send(self, step):
        print(step, file=self.process.stdin, flush=True)

    def step(self, *steps):
        """Returns the lines that the steps printed."""
        lines = []
        for step in steps:
            self.send(step)
            lines += self.read_until("done")
        return lines

    def finish(self, status=0):
        """Closes its stdin and waits for it. A status of None accepts any failure."""
        self.output, _ = self.process.communicate(timeout=4 * PATIENCE_S)
        actual = self.process.returncode
        assert actual != 0 if status is None else actual == status, f"status {actual}:\n{self.errors}"
        assert "Traceback" not in self.errors, self.errors
        assert "virtual GPU: " not in self.errors, self.errors[:1000]
        return self

    def interrupt(self):
        """As Ctrl+C does, to its whole process group."""
        os.killpg(self.pid, signal.SIGINT)
        return self

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()


class Lab:
    """One test's folder, runtime and processes. A program is the name of a sample, or a path."""

    def __init__(self, folder, runtime):
        self.folder = folder
        self.runtime = runtime
        self.output = folder / "out.hiptrace"
        self.log = folder / "packets.log"
        self.environment = runtime.environment(self.log)
        self.as_job = False
        self._children = []

    def close(self):
        for child in self._children:
            child.kill()

    def configure(self, **variables):
        self.environment |= {name: str(value) for name, value in variables.items()}

    def forget_packets(self):
        os.truncate(self.log, 0)

    def _words(self, program):
        if program == PYTHON:
            return self.runtime.host(program)
        return [self.runtime.sample(program) if isinstance(program, str) and "/" not in program else program]

    def start(self, program, *arguments):
        errors_path = self.folder / f"errors-{len(self._children)}.txt"
        self._children.append(
            Child(
                [*self._words(program), *arguments], self.folder, self.environment, errors_path, self.as_job
            )
        )
        return self._children[-1]

    def hiptrace(self, *arguments):
        return self.start(rig.HIPTRACE, *arguments)

    def run(self, program, *arguments, options=()):
        self.output.unlink(missing_ok=True)
        return self.hiptrace("run", "-o", self.output, *options, "--", *self._words(program), *arguments)

    def record(self, program, *arguments, options=()):
        self.run(program, *arguments, options=options).finish()
        return self.recording()

    def record_by(self, way, program, *steps):
        """Records a sample's steps, by "run" or by "attach"."""
        if way == "run":
            return self.record(program, *steps)
        child = self.start(program).ready()
        tracer = self.attach(child.pid)
        child.step(*steps)
        return self.detach(tracer)

    def attach(self, *pids, options=(), targets=None):
        """Returns once all targets are being recorded."""
        self.output.unlink(missing_ok=True)
        tracer = self.hiptrace("attach", *pids, "-o", self.output, *options)
        self.await_armed(tracer, targets or len(pids))
        return tracer

    @staticmethod
    def await_armed(tracer, targets=1):
        def is_armed():
            return tracer.errors.count(ARMED) >= targets

        wait_until(lambda: is_armed() or tracer.process.poll() is not None, "hiptrace has attached")
        assert is_armed(), tracer.errors

    def detach(self, tracer):
        tracer.interrupt().finish()
        return self.recording()

    def recording(self):
        return Recording(read_trace(self.output))

    def follow_until(self, condition, what):
        """Waits until what the file holds so far meets a condition."""
        wait_until(lambda: self.output.stat().st_size, "the file has its header")
        with TraceReader(self.output, follow=True) as reader:
            wait_until(lambda: reader.read() and condition(Recording(reader.trace)), what)

    def kernel_commands(self):
        """The log's kernels. HIP reports a cooperative one with the packets before and after it as one."""
        packets = sorted(rig.read_packets(self.log), key=lambda each: (each.pid, each.queue))
        return [
            packet._replace(start_ns=packets[index - 1].start_ns, end_ns=packets[index + 1].end_ns)
            if packets[index - 1].name == "__amd_rocclr_gwsInit"
            else packet
            for index, packet in enumerate(packets)
            if packet.is_programs_kernel
        ]

    def assert_matches_log(self, recording):
        """Every kernel that the GPU ran is there once and timed; exactly, where the runtime allows."""
        errors_ns = recording.duration_errors_ns(self.kernel_commands())
        if self.runtime != rig.HIP_5:
            assert max(errors_ns) <= 10
        recording.assert_in_order()
        return errors_ns


def sh(script):
    """The program and arguments that run a shell script."""
    return "/bin/sh", "-c", script
