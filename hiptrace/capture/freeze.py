"""Keeps a process's threads out of the instructions that Frida is about to overwrite."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Iterator, Sequence

from hiptrace.capture.processes import status_of

_CONT, _GETREGS, _DETACH, _SEIZE, _INTERRUPT = 7, 12, 17, 0x4206, 0x4207
_RIP, _REGISTER_COUNT = 16, 27
_ALL_CHILDREN = 0x40000000
_PATCH_BYTES = 20  # A five-byte jump, and the rest of the instruction that it ends in.
_MAX_STOP_WAIT_S = 0.2
_MAX_FREEZE_S = 1.0

_ptrace = ctypes.CDLL(None).ptrace
_ptrace.restype = ctypes.c_long
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


@contextlib.contextmanager
def frozen(pid: int, tids: Sequence[int], functions: Sequence[int]) -> Iterator[None]:
    """Holds those of the threads that are running, each at a place outside the functions' first bytes.

    A sleeping thread is not in such a place, and stopping it could make its system call fail with EINTR.
    """
    is_frozen, may_thaw = threading.Event(), threading.Event()

    def hold() -> None:
        held = {}
        try:
            for tid in tids:
                is_running = status_of(pid, f"task/{tid}/status").get("State", "").startswith("R")
                if is_running and _ptrace(_SEIZE, tid, None, None) == 0:
                    held[tid] = _stop_outside(tid, sorted(functions))
        finally:
            is_frozen.set()
        may_thaw.wait(_MAX_FREEZE_S)
        for tid, pending_signal in held.items():
            _ptrace(_DETACH, tid, None, pending_signal)

    # When a tracing thread ends, the kernel frees even those that never came to a stop.
    holder = threading.Thread(target=hold)
    holder.start()
    is_frozen.wait()
    try:
        yield
    finally:
        may_thaw.set()
        holder.join()


def _stop_outside(tid: int, functions: list[int]) -> int:
    """Returns the signal that the thread was about to take, which must be handed back to it."""

    def is_patched(address: int) -> bool:
        before = bisect.bisect_left(functions, address)
        return before > 0 and address - functions[before - 1] < _PATCH_BYTES

    registers = (ctypes.c_ulong * _REGISTER_COUNT)()
    deadline_s = time.monotonic() + _MAX_STOP_WAIT_S
    _ptrace(_INTERRUPT, tid, None, None)
    while time.monotonic() < deadline_s:
        stopped, status = os.waitpid(tid, _ALL_CHILDREN | os.WNOHANG)
        if not stopped:
            time.sleep(0.0001)
            continue
        if not os.WIFSTOPPED(status):
            break
        pending_signal = 0 if status >> 16 else os.WSTOPSIG(status)
        _ptrace(_GETREGS, tid, None, registers)
        if not is_patched(registers[_RIP]):
            return pending_signal
        _ptrace(_CONT, tid, None, pending_signal)
        time.sleep(0.0001)
        _ptrace(_INTERRUPT, tid, None, None)
    return 0
