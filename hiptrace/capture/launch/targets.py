"""Finds the processes to record and hooks them, several at once and off the recorder's thread."""

from __future__ import annotations

import os
import queue
import select
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hiptrace.capture import processes
from hiptrace.capture.inject.mailbox import Resident
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.inject.visit import Visit
from hiptrace.capture.launch.family import Family, needs_visit
from hiptrace.capture.launch.gate import Caller, Gate
from hiptrace.trace.errors import HiptraceError

_SCAN_INTERVAL_S = 0.25
_HOLD_INTERVAL_S = 0.1
_MAX_PARALLEL_INJECTIONS = 8


@dataclass(eq=False)
class Target:
    visit: Visit
    is_named: bool = False
    """The user asked for this very process."""
    error: HiptraceError | None = None


class Targets:
    """Its thread is running from the start, so that hooking overlaps the recorder's own imports."""

    def __init__(
        self, named: Sequence[int], ancestors: Sequence[int], gate: Gate | None, *, may_join: bool = False
    ) -> None:
        """Besides the named processes: those that come to the gate, and GPU users among the descendants."""
        self._named, self._gate, self._may_join = set(named), gate, may_join
        self._family = Family(ancestors) if ancestors else None
        self._hooked: queue.SimpleQueue[Target] = queue.SimpleQueue()
        self._under_way: dict[Target, threading.Thread] = {}
        self._seen: set[int] = {os.getpid()}
        self._lock = threading.RLock()
        self._turns = threading.Semaphore(_MAX_PARALLEL_INJECTIONS)
        self._is_closed = False
        self.bell = threading.Event()
        """Set when a process has been hooked."""
        for pid in dict.fromkeys(named):
            self._hook(Target(Visit(pid, may_join), is_named=True))
        threading.Thread(target=self._find, daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way)

    def hooked(self) -> Iterator[Target]:
        """A thread that waits for hooks goes on once the loop's body has dealt with its process."""
        while not self._hooked.empty():
            target = self._hooked.get()
            yield target
            target.visit.close()
            with self._lock:
                del self._under_way[target]

    def revisit(self, pid: int, resident: Resident) -> None:
        """For a recorded process that has loaded another runtime."""
        with self._lock:
            if all(each.visit.pid != pid for each in self._under_way):
                resident.clear_wish()  # Also if it is refused, which would otherwise be tried for ever.
                memory = Memory(os.dup(resident.memory.fd))
                self._hook(
                    Target(Visit(pid, wants_ring=False, memory=memory, resident_address=resident.address))
                )

    def follow_exec(self, pid: int) -> bool:
        """Whether the new program is hooked at once. Otherwise it is when it turns out to use a GPU."""
        with self._lock:
            if pid in self._named:
                self._hook(Target(Visit(pid, self._may_join)))
            elif all(each.visit.pid != pid for each in self._under_way):
                self._seen.discard(pid)
        return pid in self._named

    def adopt_orphans(self) -> None:
        """A daemon leaves its parent too quickly for a scan to see it, but it still knows of the gate."""
        if self._gate and self._family:
            with self._lock:
                self._family.adopt(filter(self._gate.is_known_to, processes.all_pids()))

    def survivors(self) -> list[int]:
        with self._lock:
            return sorted(filter(processes.is_alive, self._family.members() if self._family else []))

    def close(self) -> None:
        """Lets everyone go on."""
        with self._lock:
            self._is_closed = True
            visits = [target.visit for target in self._under_way]
            if self._gate:
                visits += map(_visit_of, self._gate.callers())
                self._gate.socket.close()
        for visit in visits:
            visit.cancel()
        for worker in self._under_way.values():
            worker.join()
        for visit in visits:
            visit.close()

    def _hook(self, target: Target) -> None:
        def work() -> None:
            try:
                with self._turns:
                    target.visit.hook()
            except HiptraceError as error:
                target.error = error
            finally:
                self._hooked.put(target)
                self.bell.set()

        self._seen.add(target.visit.pid)
        self._under_way[target] = threading.Thread(target=work, daemon=True)
        self._under_way[target].start()

    def _find(self) -> None:
        scan_s = time.monotonic() + (_SCAN_INTERVAL_S if self._gate else 0)
        calls = select.poll()
        if self._gate:
            calls.register(self._gate.socket, select.POLLIN)
        while True:
            with self._lock:
                if self._is_closed:
                    return
                for caller in self._gate.callers() if self._gate else []:
                    self._hook(Target(_visit_of(caller)))
                for target in self._under_way:
                    target.visit.hold()
                if self._family and time.monotonic() >= scan_s:
                    began_s = time.thread_time()
                    self._scan(self._family.members())
                    # Among many processes a scan is costly, and is then made less often. Time without a CPU
                    # does not count, since a process that waits to be found has only so much patience.
                    scan_s = time.monotonic() + max(_SCAN_INTERVAL_S, 50 * (time.thread_time() - began_s))
            calls.poll(_HOLD_INTERVAL_S * 1000)

    def _scan(self, members: set[int]) -> None:
        self._seen &= {os.getpid(), *members}
        for pid in members - self._seen:
            is_needed, resident_address = needs_visit(pid, has_gate=self._gate is not None)
            if is_needed:
                self._hook(Target(Visit(pid, self._may_join, resident_address=resident_address)))


def _visit_of(caller: Caller) -> Visit:
    return Visit(
        caller.pid,
        may_join=True,
        memory=None if caller.memory_fd is None else Memory(caller.memory_fd),
        resident_address=caller.resident_address,
        offered_ring_fd=caller.offered_ring_fd,
    )
