"""Keeps a process's threads out of the instructions that Frida is about to overwrite."""

from __future__ import annotations

import bisect
import contextlib
import threading
from collections.abc import Iterator, Sequence

from hiptrace.capture.processes import status_of
from hiptrace.capture.ptrace import Registers, StoppedThread

_PATCH_BYTES = 20  # A five-byte jump, and the rest of the instruction that it ends in.
_MAX_FREEZE_S = 1.0


@contextlib.contextmanager
def frozen(pid: int, tids: Sequence[int], functions: Sequence[int]) -> Iterator[None]:
    """Holds those of the threads that are running, each at a place outside the functions' first bytes.

    A sleeping thread is not in such a place, and stopping it could make its system call fail with EINTR.
    """
    starts = sorted(functions)
    is_frozen, may_thaw = threading.Event(), threading.Event()

    def is_outside(registers: Registers) -> bool:
        before = bisect.bisect_left(starts, registers.rip)
        return not before or registers.rip - starts[before - 1] >= _PATCH_BYTES

    def is_running(tid: int) -> bool:
        return status_of(pid, f"task/{tid}/status").get("State", "").startswith("R")

    def hold() -> None:
        try:
            held = [StoppedThread.where(tid, is_outside) for tid in tids if is_running(tid)]
        finally:
            is_frozen.set()
        may_thaw.wait(_MAX_FREEZE_S)
        for thread in filter(None, held):
            thread.resume()

    holder = threading.Thread(target=hold)
    holder.start()
    is_frozen.wait()
    try:
        yield
    finally:
        may_thaw.set()
        holder.join()
