"""Stops threads of another process, in such a way that they go on whatever happens to this one."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_GETREGS, _SETREGS, _DETACH, _SEIZE, _INTERRUPT, _GET_FILTER = 12, 13, 17, 0x4206, 0x4207, 0x420C
_ALL_THREADS = 0x40000000
_TIMER_CREATE, _TIMER_SETTIME, _CLOCK_MONOTONIC = 222, 223, 1
_FILTER_INSTRUCTION_BYTES = 8

_libc = ctypes.CDLL(None)
_ptrace = _libc.ptrace
_ptrace.restype = ctypes.c_long
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]

_REGISTER_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss fs_base gs_base "
    "ds es fs gs"
)


class Registers(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_long) for name in _REGISTER_NAMES.split())


@dataclass
class StoppedThread:
    tid: int
    found: Registers
    """As they were when it stopped."""
    pending_signal: int
    is_only_interrupted: bool
    """False if it stopped for a signal of its own, or with its whole job."""

    def registers(self) -> Registers:
        registers = Registers()
        _ptrace(_GETREGS, self.tid, None, ctypes.byref(registers))
        return registers

    def set_registers(self, registers: Registers) -> None:
        _ptrace(_SETREGS, self.tid, None, ctypes.byref(registers))

    def seccomp_filters(self) -> list[bytes]:
        """Empty unless this process has CAP_SYS_ADMIN and no filter of its own."""
        filters: list[bytes] = []
        while (length := _ptrace(_GET_FILTER, self.tid, len(filters), None)) > 0:
            program = ctypes.create_string_buffer(length * _FILTER_INSTRUCTION_BYTES)
            _ptrace(_GET_FILTER, self.tid, len(filters), program)
            filters.append(program.raw)
        return filters


@functools.cache
def _watchdog() -> int:
    """A timer that sends SIGKILL, which also reaches this process while it is stopped."""
    timer = ctypes.c_int()
    event = struct.pack("<8xi52x", signal.SIGKILL)
    _libc.syscall(_TIMER_CREATE, _CLOCK_MONOTONIC, event, ctypes.byref(timer))
    return timer.value


def _die_in(seconds: int) -> None:
    """0 calls it off. The kernel lets the threads of a dead tracer go."""
    _libc.syscall(_TIMER_SETTIME, _watchdog(), 0, struct.pack("<16xq8x", seconds), None)


class Hold:
    """The threads that are stopped, until the end of the `with` block."""

    def __init__(self, most_s: int = 1) -> None:
        """This process is killed if it holds them for longer after the last stop."""
        self._most_s = most_s
        self.threads: dict[int, StoppedThread] = {}

    def __enter__(self) -> Hold:
        return self

    def __exit__(self, *exception: object) -> None:
        for tid in list(self.threads):
            self.release(tid)
        _die_in(0)

    def stop(self, tids: Iterable[int]) -> Iterator[StoppedThread]:
        """Leaves out those that have ended, and those that may not be traced."""
        for tid in tids:
            _die_in(self._most_s)
            if _ptrace(_SEIZE, tid, None, None):
                continue
            _ptrace(_INTERRUPT, tid, None, None)
            with contextlib.suppress(ChildProcessError):
                # With WNOWAIT the thread keeps a signal that it stopped for, even if this process dies.
                event = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WEXITED | os.WNOWAIT | _ALL_THREADS)
                if not event or event.si_code != os.CLD_TRAPPED:
                    os.waitpid(tid, _ALL_THREADS)
                    continue
                is_event, number = divmod(event.si_status, 256)
                thread = StoppedThread(
                    tid, Registers(), 0 if is_event else number, bool(is_event) and number == signal.SIGTRAP
                )
                thread.found = thread.registers()
                self.threads[tid] = thread
                yield thread

    def release(self, tid: int) -> None:
        _ptrace(_DETACH, tid, None, self.threads.pop(tid).pending_signal)
