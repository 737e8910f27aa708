"""A thread can have one tracer, so those who attach to a process or dump it take turns."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Callable

from hiptrace.capture import processes

_POLL_S = 0.005


def open_lock(pid: int) -> int:
    """Its folder in its own /proc, which is reached both from inside its container and outside."""
    own_pid = processes.status_of(pid).get("NStgid", str(pid)).split()[-1]
    if own_pid != str(pid):
        with contextlib.suppress(OSError):
            return os.open(processes.folder_of(pid) / "root" / "proc" / own_pid, os.O_DIRECTORY)
    return os.open(f"/proc/{pid}", os.O_DIRECTORY)


def await_turn(lock_fd: int, most_s: float, is_cancelled: Callable[[], bool] = lambda: False) -> bool:
    """The turn lasts until the descriptor is closed. False if it did not come."""
    deadline_s = time.monotonic() + most_s
    while time.monotonic() < deadline_s and not is_cancelled():
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_POLL_S)
    return False
