"""The recorder's end of the memory that it shares with one process, which may write anything there."""

from __future__ import annotations

import fcntl
import mmap
import os
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture.inject import memory_files
from hiptrace.capture.inject.mailbox import MAGIC, OTHER_RELEASE
from hiptrace.capture.options import Options
from hiptrace.capture.ring import layout
from hiptrace.capture.ring.seat import Seat, Stage
from hiptrace.trace.errors import HiptraceError


class CorruptRingError(Exception):
    pass


@dataclass(frozen=True)
class Batch:
    records: NDArray[np.void]
    """Those that were not written whole, or belong to another recording, have an epoch of 0."""
    first_ticket: int

    def split(self, size: int) -> list[Batch]:
        """Into pieces of about that many records, if it is much longer. A fact stays beside its text."""
        if len(self.records) < 2 * size:
            return [self]
        starts = np.flatnonzero(self.records["type"] != layout.Type.TEXT.value)
        wanted = np.searchsorted(starts, np.arange(size, len(self.records), size))
        cuts = sorted({0, *starts[wanted[wanted < len(starts)]].tolist(), len(self.records)})
        return [Batch(self.records[start:end], self.first_ticket + start) for start, end in pairwise(cuts)]


class Ring:
    def __init__(self, fd: int, pid: int) -> None:
        """It keeps a descriptor of its own."""
        # Unless it is sealed, the process could shrink it and so kill us with SIGBUS.
        is_sealed = fcntl.fcntl(fd, memory_files.F_GET_SEALS) & memory_files.F_SEAL_SHRINK
        magic = int.from_bytes(os.pread(fd, 8, 0), "little")
        if not is_sealed or os.fstat(fd).st_size != layout.RING_BYTES or magic != MAGIC:
            raise HiptraceError(f"Cannot attach to {pid}: {OTHER_RELEASE}")
        self._memory = mmap.mmap(fd, layout.RING_BYTES)
        self.header = np.ndarray((), layout.HEADER, self._memory)
        self._skip = np.ndarray(layout.SKIP_SLOTS, np.uint32, self._memory, layout.SKIP_OFFSET)
        self._slots = np.ndarray(layout.SLOTS, "V80", self._memory, layout.RECORDS_OFFSET)
        self._seat = Seat(self.header["seats"], fd, pid)
        self._epoch = self._tail = 0
        self.has_joined = False
        """Another recorder was there first, and its options hold."""
        self._own_tickets = range(2**64)

    @property
    def is_first_recorder(self) -> bool:
        return self._seat.is_first

    def arm(self, options: Options) -> None:
        header = self.header
        with self._seat.locked():
            self._tail = int(header["head"])
            self.has_joined = self._seat.others_at(Stage.RECORDING)
            self._seat.move(Stage.RECORDING, self._tail)
            self._publish_tail()
            if self.has_joined:
                self._epoch, self._own_tickets = int(header["epoch"]), range(self._tail, 2**64)
                header["joins"] = (int(header["joins"]) + 1) % 2**16
                return
            self._epoch = header["last_epoch"] = int(header["last_epoch"]) % 65535 + 1
            header["paused"], header["no_timing"] = options.paused, not options.timing
            header["overhead_ppm"] = (
                max(1, round(options.overhead_percent * 1e4)) if options.overhead_percent else 0
            )
            header["filters"], header["no_stacks"] = options.kernel is not None, not options.stacks
            header["epoch"] = self._epoch

    def disarm(self) -> None:
        """No more calls are recorded, but results go on coming."""
        if self._seat.stage != Stage.RECORDING:
            return
        with self._seat.locked():
            self._seat.move(Stage.DRAINING, self._tail)
            if self._seat.others_at(Stage.RECORDING):
                self._own_tickets = range(self._own_tickets.start, int(self.header["head"]))
            else:
                self.header["epoch"] = 0

    def skip_timing(self, kernel_id: int) -> None:
        if not self.has_joined:
            self._skip[kernel_id % layout.SKIP_SLOTS] = kernel_id

    def _publish_tail(self) -> None:
        if (slowest := self._seat.slowest_tail()) is not None:
            self.header["tail"] = slowest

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
        if self._own_tickets != range(2**64):
            self._leave_out_foreign_events(records, first)
        self._tail += count
        self._seat.move(self._seat.stage, self._tail % 2**64)
        self._publish_tail()
        return Batch(records, first)

    def _leave_out_foreign_events(self, records: NDArray[np.void], first_ticket: int) -> None:
        """The calls before and after our part of a shared recording, and the work inside their replays."""
        events = records["text"].view(layout.EVENT)
        tickets = np.where(
            events["tid"] != 0, np.arange(len(records), dtype=np.uint64) + first_ticket, events["link"]
        )
        is_foreign = (tickets < self._own_tickets.start) | (tickets > self._own_tickets.stop - 1)
        records["epoch"][is_foreign & (records["type"] == layout.Type.EVENT.value)] = 0

    def close(self) -> None:
        """Gives the memory back to the system, unless another recorder is using it."""
        self.disarm()
        with self._seat.locked():
            self._seat.move(Stage.IDLE, 0)
            self._publish_tail()
            if not self._seat.others_at(Stage.RECORDING, Stage.DRAINING):
                self._memory.madvise(mmap.MADV_REMOVE, layout.SKIP_OFFSET)
        self._seat.leave()
