"""Finds the processes to record and hooks them, several at once and off the recorder's thread."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hiptrace.capture import processes
from hiptrace.capture.gate import Gate, Visitor
from hiptrace.capture.inject import hook
from hiptrace.trace.errors import HiptraceError

_SCAN_INTERVAL_S = 0.25
_MAX_PARALLEL_INJECTIONS = 8


@dataclass
class Target:
    pid: int
    visitor: Visitor | None = None
    is_named: bool = False
    """The user asked for this very process."""
    ring_path: Path | None = None
    notes: list[str] = field(default_factory=list)
    error: HiptraceError | None = None


class Targets:
    """Its thread is running from the start, so that hooking overlaps the recorder's own imports."""

    def __init__(self, named: Sequence[int], ancestors: Sequence[int], gate: Gate | None) -> None:
        """Besides the named processes: those that come to the gate, and GPU users among the descendants."""
        self._ancestors, self._gate = ancestors, gate
        self._hooked: queue.SimpleQueue[Target] = queue.SimpleQueue()
        self._visitors: dict[int, Visitor] = {}
        self._seen: set[int] = {os.getpid()}
        self._workers: list[threading.Thread] = []
        self._turns = threading.Semaphore(_MAX_PARALLEL_INJECTIONS)
        self._is_closed = False
        self.bell = threading.Event()
        """Set when a process has been hooked."""
        for pid in dict.fromkeys(named):
            self._hook(Target(pid, is_named=True))
        self._finder = threading.Thread(target=self._find, daemon=True)
        self._finder.start()

    def hooked(self) -> Iterator[Target]:
        """Each waits at the gate until the loop's body has dealt with it."""
        while not self._hooked.empty():
            target = self._hooked.get()
            yield target
            if target.visitor:
                self._visitors.pop(id(target.visitor), None)
                target.visitor.connection.close()

    def close(self, wait_s: float) -> None:
        """Lets everyone through. An injection that is under way gets time to end, or it could harm."""
        self._is_closed = True
        if self._gate:
            self._gate.close()
        deadline_s = time.monotonic() + wait_s
        for worker in self._workers:
            worker.join(max(0, deadline_s - time.monotonic()))
        for visitor in list(self._visitors.values()):
            visitor.connection.close()

    def _hook(self, target: Target) -> None:
        def work() -> None:
            try:
                with self._turns:
                    if not self._is_closed:
                        target.ring_path, target.notes = hook(target.pid)
            except HiptraceError as error:
                target.error = error
            finally:
                self._hooked.put(target)
                self.bell.set()

        self._seen.add(target.pid)
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        self._workers = [*filter(threading.Thread.is_alive, self._workers), worker]

    def _find(self) -> None:
        scan_s = time.monotonic() + (_SCAN_INTERVAL_S if self._gate else 0)
        while not self._is_closed and self._ancestors:
            if time.monotonic() >= scan_s:
                began_s = time.monotonic()
                self._scan()
                # On a crowded node a scan is slow, and is then made less often.
                scan_s = time.monotonic() + max(_SCAN_INTERVAL_S, 50 * (time.monotonic() - began_s))
            with contextlib.suppress(OSError, ValueError):  # The gate is closed under us at the end.
                if select.select([self._gate.socket] if self._gate else [], [], [], 0.1)[0] and self._gate:
                    for visitor in self._gate.visitors():
                        self._visitors[id(visitor)] = visitor
                        self._hook(Target(visitor.pid, visitor))
            for visitor in list(self._visitors.values()):
                visitor.hold()

    def _scan(self) -> None:
        import psutil

        family: set[int] = set()
        for pid in self._ancestors:
            with contextlib.suppress(psutil.Error):
                family.update([pid], (child.pid for child in psutil.Process(pid).children(recursive=True)))
        for pid in family - self._seen:
            maps = processes.read_proc(pid, "maps")
            will_come = self._gate and self._gate.expects(pid, maps)
            # A child forked from a hooked process that had used the GPU has no ring, and must be left alone.
            is_silent = b"hiptrace-hooks" in maps and not processes.find_ring(pid)
            if not will_come and not is_silent and processes.runtimes_in(maps):
                self._hook(Target(pid))
