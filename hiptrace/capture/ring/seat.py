"""A recorder's place at a ring, by which the process and any other recorder know that it is alive."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import threading
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture.inject.syscalls import Syscall
from hiptrace.trace.errors import HiptraceError

_FUTEX_TID_MASK = 0x3FFFFFFF


class Stage(IntEnum):
    IDLE = 0
    RECORDING = 1
    DRAINING = 2
    """It wants only the results of what it has recorded."""


def are_taken(seats: NDArray[np.void]) -> NDArray[np.bool_]:
    is_taken: NDArray[np.bool_] = seats["holder"] & _FUTEX_TID_MASK != 0
    return is_taken


class Seat:
    def __init__(self, seats: NDArray[np.void], ring_fd: int, pid: int) -> None:
        """The caller holds the process's lock, so no other recorder sits down at the same time."""
        self._seats = seats
        free = np.flatnonzero(~are_taken(self._seats))
        if not len(free):
            raise HiptraceError(f"Cannot attach to {pid}: {len(seats)} recordings trace it already. End one.")
        self._index, self._fd = int(free[0]), os.dup(ring_fd)
        self.stage = Stage.IDLE
        seats[self._index] = (0, os.getpid(), self._fd, self.stage, 0)
        self._may_leave, is_seated = threading.Event(), threading.Event()
        self._holder = threading.Thread(target=self._hold, args=[is_seated], daemon=True)
        self._holder.start()
        is_seated.wait()

    def _hold(self, is_seated: threading.Event) -> None:
        """The process has no descriptor by which to notice our death, so the kernel tells it.

        When a thread dies, the kernel clears its id from the word that its robust list names as pending.
        """
        holders, syscall = self._seats["holder"], ctypes.CDLL(None).syscall
        robust_list = (ctypes.c_void_p * 3)()
        robust_list[:] = [ctypes.addressof(robust_list), 0, holders[self._index :].ctypes.data]
        syscall(Syscall.SET_ROBUST_LIST, robust_list, ctypes.sizeof(robust_list))
        holders[self._index] = threading.get_native_id()
        is_seated.set()
        self._may_leave.wait()
        holders[self._index] = 0
        syscall(Syscall.SET_ROBUST_LIST, None, ctypes.sizeof(robust_list))

    @property
    def is_first(self) -> bool:
        return not are_taken(self._seats)[: self._index].any()

    def move(self, stage: Stage, tail: int) -> None:
        self._seats["tail"][self._index] = tail
        self._seats["stage"][self._index] = self.stage = stage

    def others_at(self, *stages: Stage) -> bool:
        is_there = are_taken(self._seats) & np.isin(self._seats["stage"], stages)
        is_there[self._index] = False
        return bool(is_there.any())

    def slowest_tail(self) -> int | None:
        tails = self._seats["tail"][are_taken(self._seats) & (self._seats["stage"] != Stage.IDLE.value)]
        return min(tails.tolist(), default=None)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Against other recorders. One that is stopped while it has the lock is not waited for."""
        for _ in range(100):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            self._may_leave.wait(0.005)
        try:
            yield
        finally:
            fcntl.flock(self._fd, fcntl.LOCK_UN)

    def leave(self) -> None:
        self._may_leave.set()
        self._holder.join()
        os.close(self._fd)
