"""One visit to a process, as the recorder sees it: from taking its lock to letting its thread go on."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from hiptrace.capture import processes
from hiptrace.capture.inject import turns
from hiptrace.capture.inject.errors import ProgramGoneError, RefusalError
from hiptrace.capture.inject.mailbox import Resident
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.inject.protocol import Order, Report
from hiptrace.trace.errors import HiptraceError

_ATTEMPTS = 3
_MAX_LOCK_WAIT_S, _MAX_HOLD_S = 10, 30
_MAX_REPORT_BYTES = 1 << 16


@dataclass
class Visit:
    pid: int
    may_join: bool = False
    """Whether it may be recorded while another hiptrace records it."""
    wants_ring: bool = True
    """False where it is being recorded, and has loaded another runtime."""
    memory: Memory | None = None
    resident_address: int = 0
    """Known beforehand if a thread of the process waits there."""
    offered_ring_fd: int | None = None

    ring_fd: int | None = None
    notes: list[str] = field(default_factory=list)
    _began_s: float = field(default_factory=time.monotonic)
    _waiting_visit: int | None = None
    _memory_lock: threading.Lock = field(default_factory=threading.Lock)
    _lock_fd: int | None = None
    _injector: subprocess.Popen[bytes] | None = None
    _is_cancelled: bool = False
    _is_done: bool = False

    def hook(self) -> None:
        """Hooks all that the process has loaded, and opens its ring."""
        try:
            if obstacle := processes.plain_obstacle(self.pid, has_memory=self.memory is not None):
                raise RefusalError(obstacle)
            self._take_lock()
            report = self._inject()
        except PermissionError:
            raise self._refusal(processes.explain_denial(self.pid)) from None
        except OSError as error:
            raise self._refusal(f"{error.strerror}. Check hiptrace's own limits with `ulimit -a`.") from error
        except RefusalError as error:
            raise self._refusal(str(error)) from error
        self.resident_address, self._waiting_visit = report.resident_address, report.waiting_visit
        self._is_done = True
        if report.unhooked:
            self.notes.append(
                f"These cannot be hooked, so their calls are missing: {', '.join(report.unhooked)}."
            )

    def take_resident(self) -> Resident:
        """Of a process that was hooked. The caller must close its memory."""
        assert self.memory
        return Resident(Memory(os.dup(self.memory.fd)), self.resident_address)

    @property
    def has_held_program(self) -> bool:
        """Whether a thread of the program's has waited all along, so that nothing was missed."""
        with self._waiting() as resident:
            return bool(resident and resident.mailbox.read().visits == self._waiting_visit)
        return False

    def hold(self) -> None:
        """Call often, from any thread, to keep a waiting thread waiting."""
        with self._waiting() as resident:
            if resident and time.monotonic() - self._began_s < _MAX_HOLD_S:
                resident.mailbox.hold()

    def cancel(self) -> None:
        """From any thread. The injector can be killed at any moment without harm."""
        self._is_cancelled = True
        if self._injector:
            self._injector.kill()

    def close(self) -> None:
        """Lets the program go on."""
        with self._waiting() as resident:
            # After a visit that did its work, any other thread that waits there waits for the next.
            visit = self._waiting_visit if self._is_done or not resident else resident.mailbox.read().visits
            if resident and visit is not None:
                resident.mailbox.dismiss(visit)
        self._drop_memory()
        for fd in (self.offered_ring_fd, self.ring_fd, self._lock_fd):
            if fd is not None:
                os.close(fd)
        self.offered_ring_fd = self.ring_fd = self._lock_fd = None

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[Resident | None]:
        """Gives the process's library if a thread of the program's waits there. It may end at any moment."""
        with self._memory_lock, contextlib.suppress(RefusalError):
            resident = (
                Resident(self.memory, self.resident_address)
                if self.memory and self.resident_address
                else None
            )
            yield resident if resident and resident.is_waited_at else None

    def _drop_memory(self) -> None:
        with self._memory_lock:
            if self.memory:
                self.memory.close()
            self.memory = None

    def _refusal(self, reason: str) -> HiptraceError:
        if not processes.is_alive(self.pid):
            reason = processes.NO_SUCH_PROCESS
        return HiptraceError(f"Cannot attach to {self.pid}: {reason}")

    def _take_lock(self) -> None:
        self._lock_fd = turns.open_lock(self.pid)
        if not turns.await_turn(self._lock_fd, _MAX_LOCK_WAIT_S, lambda: self._is_cancelled):
            raise RefusalError("another hiptrace is already attaching to it. End that one first.")

    def _inject(self) -> Report:
        failure = RefusalError("the recording ended first.")
        for _ in range(_ATTEMPTS):
            if self._is_cancelled:
                break
            self.memory = self.memory or Memory.open(self.pid)
            report = self._run_injector(self.memory)
            if report and not report.refusal:
                return report
            if not report:
                failure = RefusalError("hiptrace's injector was stopped or killed. Try `hiptrace doctor`.")
            elif report.is_gone and not self.resident_address:
                # It has called exec, and the new program is the one to trace.
                self._drop_memory()
                failure = ProgramGoneError()
            else:
                raise RefusalError(report.refusal)
        raise failure

    def _run_injector(self, memory: Memory) -> Report | None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        order = Order(
            pid=self.pid,
            parent_pid=os.getpid(),
            report_fd=theirs.fileno(),
            memory_fd=memory.fd,
            offered_ring_fd=self.offered_ring_fd,
            resident_address=self.resident_address,
            wants_ring=self.wants_ring,
            may_join=self.may_join,
        )
        # -P keeps the working folder, which may hold anything, off the import path.
        command = [sys.executable, "-P", "-m", f"{__package__}.injector", json.dumps(asdict(order))]
        with ours:
            with theirs:
                self._injector = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[
                        fd for fd in (theirs.fileno(), memory.fd, self.offered_ring_fd) if fd is not None
                    ],
                    # A copy, because importing numpy on another thread changes the C library's own.
                    env=os.environ.copy(),
                    # So that Ctrl+Z does not stop it while it holds a thread.
                    start_new_session=True,
                )
            if self._is_cancelled:
                self._injector.kill()
            text, fds, _, _ = socket.recv_fds(ours, _MAX_REPORT_BYTES, 1)
        self._injector.wait()
        self.ring_fd = fds[0] if fds else None
        return Report(**json.loads(text)) if text else None
