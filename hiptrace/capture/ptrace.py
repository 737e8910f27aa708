"""Stops a thread of another process at a place of the caller's choosing."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable

_POKETEXT, _CONT, _GETREGS, _SETREGS, _DETACH, _SEIZE, _INTERRUPT = 4, 7, 12, 13, 17, 0x4206, 0x4207
_ALL_CHILDREN = 0x40000000
_MAX_STOP_WAIT_S = 0.2
_RETRY_S = 0.00005

_ptrace = ctypes.CDLL(None).ptrace
_ptrace.restype = ctypes.c_long
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Registers(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in (
            *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi"),
            *(
                "rdi",
                "orig_rax",
                "rip",
                "cs",
                "eflags",
                "rsp",
                "ss",
                "fs_base",
                "gs_base",
                "ds",
                "es",
                "fs",
                "gs",
            ),
        )
    )


class StoppedThread:
    """Use it on a thread that ends soon after: only that frees a thread which never came to a stop."""

    def __init__(self, tid: int, registers: Registers, pending_signal: int) -> None:
        self._tid, self.registers, self._pending_signal = tid, registers, pending_signal

    @classmethod
    def where(cls, tid: int, is_suitable: Callable[[Registers], bool]) -> StoppedThread | None:
        """If no suitable place comes up in time, the thread stays wherever it is."""
        if _ptrace(_SEIZE, tid, None, None):
            return None
        registers = Registers()
        deadline_s = time.monotonic() + _MAX_STOP_WAIT_S
        _ptrace(_INTERRUPT, tid, None, None)
        while time.monotonic() < deadline_s + _MAX_STOP_WAIT_S:
            stopped, status = os.waitpid(tid, _ALL_CHILDREN | os.WNOHANG)
            if stopped and not os.WIFSTOPPED(status):
                break
            if stopped:
                pending_signal = 0 if status >> 16 else os.WSTOPSIG(status)
                _ptrace(_GETREGS, tid, None, ctypes.byref(registers))
                if (not pending_signal and is_suitable(registers)) or time.monotonic() > deadline_s:
                    return cls(tid, registers, pending_signal)
                _ptrace(_CONT, tid, None, pending_signal)
            time.sleep(_RETRY_S)
            if stopped:
                _ptrace(_INTERRUPT, tid, None, None)
        return None

    def write(self, address: int, data: bytes) -> bool:
        words = memoryview(data).cast("Q")
        return not any(_ptrace(_POKETEXT, self._tid, address + 8 * n, word) for n, word in enumerate(words))

    def resume(self) -> None:
        """With the registers as they now are."""
        _ptrace(_SETREGS, self._tid, None, ctypes.byref(self.registers))
        _ptrace(_DETACH, self._tid, None, self._pending_signal)
