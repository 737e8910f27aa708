"""One process in a recording, from when it is hooked until it ends or is let go."""

from __future__ import annotations

import socket
from collections import deque

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture import processes
from hiptrace.capture.decode.decoder import Decoder
from hiptrace.capture.decode.id_map import IdMap
from hiptrace.capture.decode.symbolizer import Symbolizer
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.options import Options
from hiptrace.capture.ring import layout
from hiptrace.capture.ring.layout import Fact, Type
from hiptrace.capture.ring.reader import Batch, CorruptRingError, Ring
from hiptrace.trace.catalog import NONE, Hole, Process

BATCH_RECORDS = layout.SLOTS // 16
_MAX_UNDECODED_BATCHES = 512  # About 1 GiB. Beyond that the ring fills, and the process counts what it drops.


class TracedProcess:
    def __init__(
        self,
        pid: int,
        ring_fd: int,
        is_late: bool,
        builder: TraceBuilder,
        symbolizer: Symbolizer,
        options: Options,
    ) -> None:
        self.pid = pid
        self.ring = Ring(ring_fd, pid)
        rank = processes.rank_of(pid)
        name, host = processes.name_of(pid), socket.gethostname()
        row = Process(pid, name, host, NONE if rank is None else rank, attached_late=is_late)
        self._builder, self._options = builder, options
        self.id_map = IdMap(builder, row, symbolizer, options.kernel, self.ring.skip_timing)
        self.decoder = Decoder(builder, self.id_map)
        self.is_corrupt = self.is_armed = False
        self._paused_ns: int | None = None
        self._hooked_ns = builder.now_ns()
        self._dropped = (0, 0)
        self._undecoded: deque[Batch] = deque()

    def arm(self) -> None:
        now_ns, header = self._builder.now_ns(), self.ring.header
        if self._hooked_ns < self._options.delay_s * 1e9:
            self._add_pause(self._hooked_ns, now_ns)
        self._dropped = self._drop_counts()
        self.ring.arm(self._options)
        self._paused_ns = now_ns if header["paused"] else None
        self.is_armed = True
        if self.ring.has_joined and any(
            header[name] for name in ("paused", "no_timing", "no_stacks", "overhead_ppm", "filters")
        ):
            self._builder.note(
                f"Another hiptrace was recording process {self.pid} first, so its options applied."
            )

    def _drop_counts(self) -> tuple[int, int]:
        header = self.ring.header
        return int(header["dropped_launches"]) % 2**48, int(header["dropped_others"]) % 2**48

    def _add_pause(self, start_ns: int, end_ns: int) -> None:
        self._builder.catalog.holes.add(
            Hole(self.id_map.process, start_ns, max(start_ns, end_ns), paused=True)
        )

    @property
    def is_behind(self) -> bool:
        return bool(self._undecoded) or not 0 <= self.ring.backlog < BATCH_RECORDS

    @property
    def has_undecoded(self) -> bool:
        return bool(self._undecoded) and not self.is_corrupt

    @property
    def has_died(self) -> bool:
        """Of one that has ended: a signal ended it, or it gave a status other than 0."""
        return int(self.ring.header["exit_status"]) != layout.EXITED

    def empty_ring(self, *, is_last: bool = False) -> None:
        """It is quick, so a burst that is slow to decode, as new names are, waits in our memory."""
        if not self.is_armed or self.is_corrupt:
            return
        try:
            is_worth_taking = not self._undecoded or self.ring.backlog >= BATCH_RECORDS
            if is_last or (is_worth_taking and len(self._undecoded) < _MAX_UNDECODED_BATCHES):
                self._undecoded += self.ring.take(is_last=is_last).split(BATCH_RECORDS // 2)
        except CorruptRingError:
            self.give_up()

    def drain(self, *, is_last: bool = False) -> None:
        """Empties the ring, and decodes a piece of what came out of it."""
        self.empty_ring(is_last=is_last)
        if not self.is_armed or self.is_corrupt:
            return
        for _ in range(len(self._undecoded) if is_last else 1):
            batch = self._undecoded.popleft()
            self._learn_facts(batch.records)
            self.decoder.decode(batch.records, batch.first_ticket)
        self._count_drops()

    def give_up(self) -> None:
        self.is_corrupt = True
        self._builder.note(f"Process {self.pid} overwrote hiptrace's memory, which ended its recording.")

    def finish(self) -> None:
        self.ring.disarm()
        self.drain(is_last=True)
        self.decoder.finish()
        self.id_map.finish()
        if self._paused_ns is not None:
            self._add_pause(self._paused_ns, self._builder.now_ns())
        if self.is_armed and (adjusted := int(self.ring.header["adjusted_times"]) % 2**62):
            self._builder.catalog.processes.amend(self.id_map.process, adjusted_times=adjusted)
        self.ring.close()

    def _time(self, monotonic_ns: int) -> int:
        return min(max(monotonic_ns - self._builder.origin_ns, 0), self._builder.now_ns())

    def _learn_facts(self, records: NDArray[np.void]) -> None:
        bodies = records["text"]
        places = np.flatnonzero((records["type"] == Type.FACT.value) & (records["epoch"] != 0))
        facts = bodies[places].view(layout.FACT)
        if not len(places):
            return
        # A text ends at the next fact at the latest, so that no byte is read twice.
        starts = (places + 1) * bodies.itemsize
        ends = np.minimum(starts + facts["text_bytes"], np.append(places[1:], len(records)) * bodies.itemsize)
        data, first_numbers = bodies.tobytes(), facts["numbers"][:, 0]
        # There can be one of these for every range, so they are taken in bulk.
        is_text = (facts["what"] == Fact.TEXT.value) & (first_numbers >= layout.FIRST_ID)
        spans = zip(starts[is_text].tolist(), ends[is_text].tolist(), strict=True)
        self.id_map.learn_texts(first_numbers[is_text].tolist(), [data[start:end] for start, end in spans])
        others = (each[~is_text].tolist() for each in (facts["what"], facts["numbers"], starts, ends))
        for what, numbers, start, end in zip(*others, strict=True):
            if what != Fact.PAUSE:
                self.id_map.learn(what, numbers, data[start:end])
            elif numbers[0]:
                self._paused_ns = self._time(numbers[1])
            elif self._paused_ns is not None:
                self._add_pause(self._paused_ns, self._time(numbers[1]))
                self._paused_ns = None

    def _count_drops(self) -> None:
        header, dropped = self.ring.header, self._drop_counts()
        launches, others = (max(now - before, 0) for now, before in zip(dropped, self._dropped, strict=True))
        if not launches and not others:
            return
        self._dropped = dropped
        end_ns = self._time(int(header["last_drop_ns"]))
        start_ns = min(self._time(int(header["first_drop_ns"] or header["last_drop_ns"])), end_ns)
        header["first_drop_ns"] = 0
        self._builder.catalog.holes.add(Hole(self.id_map.process, start_ns, end_ns, False, launches, others))
