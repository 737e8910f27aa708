"""Starts the traced program as a shell would have."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Sequence

from hiptrace.capture.children import fork
from hiptrace.capture.launch.relay import ALL_SIGNALS
from hiptrace.trace.errors import HiptraceError


class Program:
    """Forked at once, so that its pid can name the trace, but held until start()."""

    def __init__(self, command: Sequence[str], environment: dict[str, str]) -> None:
        """From here on, this process has all signals blocked."""
        self._name = command[0]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ALL_SIGNALS)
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
