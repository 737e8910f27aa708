"""Starts the traced program and stands in for it: signals go down to it, and its exit status comes up."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable, Sequence

from hiptrace.trace.errors import HiptraceError

_RELAYED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
}
_WITNESS_WAIT_S = 0.05


def fork(run: Callable[[], None]) -> int:
    """Runs it in a child that never returns to the caller's code."""
    if pid := os.fork():
        return pid
    try:
        run()
    except BaseException:
        import traceback

        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def close_inherited(*kept: int) -> None:
    """A helper that outlived the program must not hold its pipes open."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2} - {*kept, null}:
        os.dup2(null, fd)
    for fd in {int(name) for name in os.listdir("/proc/self/fd")} - {0, 1, 2, *kept}:  # noqa: PTH208
        with contextlib.suppress(OSError):
            os.close(fd)


class Program:
    """Forked at once, so that its pid can name the trace, but held until start()."""

    def __init__(self, command: Sequence[str], environment: dict[str, str], own_signal: int) -> None:
        """own_signal is meant for hiptrace, and is not passed on."""
        self._name = command[0]
        self._own_signal = own_signal
        self._awaited = {*_RELAYED, own_signal, signal.SIGCHLD}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignored, it would discard the status.
        held, self._release = os.pipe()
        self._failure, failed = os.pipe()

        def execute() -> None:
            os.close(self._release)
            if not os.read(held, 1):
                return
            signal.signal(signal.SIGCHLD, on_child)
            for set_by_python in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
                if set_by_python != signal.SIGINT or callable(signal.getsignal(signal.SIGINT)):
                    signal.signal(set_by_python, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            try:
                os.execvpe(command[0], list(command), environment)
            except (OSError, ValueError) as error:
                os.write(failed, bytes([getattr(error, "errno", errno.ENOENT)]))

        self.pid = fork(execute)
        os.close(held)
        os.close(failed)

    def start(self) -> None:
        os.write(self._release, b".")
        if failure := os.read(self._failure, 1):
            os.waitpid(self.pid, 0)
            cure = {
                errno.ENOENT: "Check its name; a program in this folder needs ./ before it.",
                errno.EACCES: "Check that it is a file that you may execute.",
            }.get(failure[0], "Check that it is a program for this machine, or a script that starts with #!.")
            status = 127 if failure[0] == errno.ENOENT else 126  # As a shell gives.
            raise HiptraceError(f"Cannot run {self._name}: {os.strerror(failure[0])}. {cure}", status)

    def wait(self, on_own_signal: Callable[[], None]) -> int:
        """Returns the status that a shell would report."""
        witness = _Witness()
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            number = signal.sigwait(self._awaited)
            if number == self._own_signal:
                on_own_signal()
            elif number != signal.SIGCHLD and not witness.also_got(number):
                os.kill(self.pid, number)
        witness.dismiss()
        code = os.waitstatus_to_exitcode(ended[1])
        return code if code >= 0 else 128 - code

    def wait_for_helper(self, pid: int, patience_s: float) -> None:
        """Once patience has run out, a signal that would end the program ends the wait instead."""
        deadline_s = time.monotonic() + patience_s
        while not os.waitpid(pid, os.WNOHANG)[0]:
            number = signal.sigwait([signal.SIGCHLD, signal.SIGINT, signal.SIGTERM])
            if number != signal.SIGCHLD and time.monotonic() > deadline_s:
                return


class _Witness:
    """A second process in our group. A signal that it got too went to the group, and so to the program."""

    def __init__(self) -> None:
        questions, self._ask = os.pipe()
        self._answers, answer = os.pipe()

        def serve() -> None:
            close_inherited(questions, answer)
            while number := os.read(questions, 1):
                os.write(answer, b"y" if signal.sigtimedwait(list(number), _WITNESS_WAIT_S) else b"n")

        self._pid = fork(serve)
        os.close(questions)
        os.close(answer)

    def also_got(self, number: int) -> bool:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._ask, bytes([number]))
        return os.read(self._answers, 1) == b"y"

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
