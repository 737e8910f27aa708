"""Dumps several processes, each in a helper of its own, so that one that cannot be read spoils no other."""

from __future__ import annotations

import os
import signal
import socket
from collections import deque
from collections.abc import Iterable

import msgspec

from hiptrace.capture import processes
from hiptrace.capture.children import die_with_parent, fork
from hiptrace.capture.dump.model import Dump, Process
from hiptrace.capture.dump.stacks import MAX_HOLD_S, read_stacks
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.listing import current_environment

_MOST_HELPERS = 16


def dump_processes(pids: Iterable[int]) -> Dump:
    most = min(os.cpu_count() or 1, _MOST_HELPERS)
    helpers: deque[_Helper] = deque()
    dumped = []
    for pid in pids:
        if len(helpers) == most:
            dumped.append(helpers.popleft().result())
        helpers.append(_Helper(pid))
    dumped += [helper.result() for helper in helpers]
    dump = Dump(1, dumped)
    if any(b"hiptrace-ring" in processes.read_proc(each.pid, "maps") for each in dumped):
        from hiptrace.capture.dump.in_flight import add_from_recordings  # It takes a while to import.

        add_from_recordings(dump)
    return dump


class _Helper:
    def __init__(self, pid: int) -> None:
        self._process = Process(socket.gethostname(), pid, processes.name_of(pid), processes.rank_of(pid))
        self._answer, answer = os.pipe()
        self._pid = fork(lambda: self._work(answer))
        os.close(answer)

    def _work(self, answer: int) -> None:
        die_with_parent(by=signal.SIGTERM)  # Which can wait until the threads have been let go.
        for number in (signal.SIGINT, signal.SIGPIPE):
            signal.signal(number, signal.SIG_DFL)
        process = self._process
        process.error = processes.plain_obstacle(process.pid) or ""
        try:
            if not process.error:
                process.rank = processes.rank_in(current_environment(process.pid))
                maps = processes.read_proc(process.pid, "maps")
                process.uses_collectives = b"/librccl" in maps or b"/libnccl" in maps
                read_stacks(process)
        except (OSError, RefusalError):
            process.error = processes.explain_denial(process.pid)
        if not process.error and not process.threads:
            process.error = processes.NO_SUCH_PROCESS
        with os.fdopen(answer, "wb") as pipe:
            pipe.write(msgspec.msgpack.encode(process))

    def result(self) -> Process:
        with os.fdopen(self._answer, "rb") as pipe:
            answer = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if not status:
            return msgspec.msgpack.decode(answer, type=Process)
        cause = (
            f"it could not be read within {MAX_HOLD_S} s"
            if status == -signal.SIGKILL
            else "its reader failed"
        )
        self._process.error = f"{cause}. It goes on unharmed. Try again."
        return self._process
