"""The recorder's end of the memory that it shares with one process, which may write anything there."""

from __future__ import annotations

import fcntl
import mmap
import os
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture import layout
from hiptrace.capture.options import Options
from hiptrace.trace.errors import HiptraceError


class CorruptRingError(Exception):
    pass


@dataclass(frozen=True)
class Batch:
    records: NDArray[np.void]
    """Those that were not written whole, or belong to another recording, have an epoch of 0."""
    first_ticket: int


class Ring:
    def __init__(self, path: Path, pid: int) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        try:
            self._memory = self._claim(pid)
        except BaseException:
            os.close(self._fd)
            raise
        self.inode = os.fstat(self._fd).st_ino
        self.header = np.ndarray((), layout.HEADER, self._memory)
        self._skip = np.ndarray(layout.SKIP_SLOTS, np.uint32, self._memory, layout.SKIP_OFFSET)
        self._slots = np.ndarray(layout.SLOTS, "V80", self._memory, layout.RECORDS_OFFSET)
        self._epoch = 0
        self.header["epoch"] = 0  # A recorder that was killed may have left it set.
        self._tail = int(self.header["head"])

    def _claim(self, pid: int) -> mmap.mmap:
        # Unless it is sealed, the process could shrink it and so kill us with SIGBUS.
        is_sealed = fcntl.fcntl(self._fd, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
        magic = int.from_bytes(os.pread(self._fd, 8, 0), "little")
        if not is_sealed or os.fstat(self._fd).st_size != layout.RING_BYTES or magic != layout.MAGIC:
            raise HiptraceError(
                f"Process {pid} was traced by another release of hiptrace. Use that release, or restart it."
            )
        try:
            self._lock(fcntl.F_WRLCK)
        except BlockingIOError:
            raise HiptraceError(
                f"Process {pid} is already traced by another hiptrace. End that recording first."
            ) from None
        return mmap.mmap(self._fd, layout.RING_BYTES)

    def _lock(self, mode: int) -> None:
        fcntl.fcntl(self._fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", mode, os.SEEK_SET, 0, 0, 0))

    def arm(self, options: Options) -> None:
        header = self.header
        self._epoch = int(header["last_epoch"]) % 65535 + 1
        self._tail = int(header["head"])
        for counter in ("dropped_launches", "dropped_others", "adjusted_times", "first_drop_ns"):
            header[counter] = 0
        header["tail"], header["last_epoch"] = self._tail, self._epoch
        header["paused"], header["no_timing"] = options.paused, not options.timing
        header["overhead_ppm"] = (
            max(1, round(options.overhead_percent * 1e4)) if options.overhead_percent else 0
        )
        header["filters"] = options.kernel is not None
        header["epoch"] = self._epoch

    def disarm(self) -> None:
        """No more calls are recorded, but results go on coming."""
        self.header["epoch"] = 0

    def skip_timing(self, kernel_id: int) -> None:
        self._skip[kernel_id % layout.SKIP_SLOTS] = kernel_id

    @property
    def backlog(self) -> int:
        return int(self.header["head"]) - self._tail if self._epoch else 0

    def take(self, *, is_last: bool = False) -> Batch:
        """Stops at a record that a thread is still writing, unless no more will be taken."""
        first, count = self._tail, self.backlog
        if not 0 <= count <= layout.SLOTS:
            raise CorruptRingError
        start = first % layout.SLOTS
        parts = [self._slots[start : start + count], self._slots[: max(0, start + count - layout.SLOTS)]]
        # Stamps first: a record copied before its stamp was seen could be half written.
        stamps = np.concatenate([part.view(layout.RECORD)["stamp"] for part in parts])
        is_whole = stamps == np.arange(count, dtype=np.uint32) + np.uint32((first + 1) % 2**32)
        if not is_last and not is_whole.all():
            count = int(is_whole.argmin())
        slots = np.concatenate([parts[0][:count], parts[1][: max(0, count - len(parts[0]))]])
        records = slots.view(layout.RECORD)
        records["epoch"][(records["epoch"] != self._epoch) | ~is_whole[:count]] = 0
        self._tail += count
        if count:
            self.header["tail"] = self._tail % 2**64
        return Batch(records, first)

    def close(self) -> None:
        """Gives the memory back to the system, and the process to the next recorder."""
        self.disarm()
        self._memory.madvise(mmap.MADV_REMOVE, layout.SKIP_OFFSET)
        self._lock(fcntl.F_UNLCK)
        os.close(self._fd)
