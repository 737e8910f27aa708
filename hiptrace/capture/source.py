"""One process in a recording, from when it is hooked until it ends or is let go."""

from __future__ import annotations

import os
import select
import socket
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture import layout, processes
from hiptrace.capture.decoder import Decoder
from hiptrace.capture.glossary import Glossary
from hiptrace.capture.layout import Fact, Type
from hiptrace.capture.lookups import Lookups
from hiptrace.capture.options import Options
from hiptrace.capture.ring import CorruptRingError, Ring
from hiptrace.capture.store import Store
from hiptrace.trace.catalog import NONE, Hole, Process


class Source:
    def __init__(
        self, pid: int, ring_path: Path, is_late: bool, store: Store, lookups: Lookups, options: Options
    ) -> None:
        self.pid = pid
        self._pidfd = os.pidfd_open(pid)
        try:
            self.ring = Ring(ring_path, pid)
        except BaseException:
            os.close(self._pidfd)
            raise
        rank = processes.rank_of(pid)
        name, host = processes.name_of(pid), socket.gethostname()
        row = Process(pid, name, host, NONE if rank is None else rank, attached_late=is_late)
        self._store, self._options = store, options
        self.glossary = Glossary(store.catalog, row, lookups, options.kernel, self.ring.skip_timing)
        self.decoder = Decoder(store, self.glossary, is_sampled=bool(options.overhead_percent))
        self.is_corrupt = self.is_armed = False
        self._paused_ns: int | None = None
        self._hooked_ns = store.now_ns()
        self._dropped = (0, 0)

    @property
    def has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self._pidfd)
        return bool(poll.poll(0))

    def arm(self) -> None:
        now_ns = self._store.now_ns()
        if self._hooked_ns < self._options.delay_s * 1e9:
            self._add_pause(self._hooked_ns, now_ns)
        self._paused_ns = now_ns if self._options.paused else None
        self.ring.arm(self._options)
        self.is_armed = True

    def _add_pause(self, start_ns: int, end_ns: int) -> None:
        self._store.catalog.holes.add(
            Hole(self.glossary.process, start_ns, max(start_ns, end_ns), paused=True)
        )

    def drain(self, *, is_last: bool = False) -> None:
        if not self.is_armed or self.is_corrupt:
            return
        try:
            batch = self.ring.take(is_last=is_last)
        except CorruptRingError:
            self.is_corrupt = True
            self._store.note(f"Process {self.pid} overwrote hiptrace's memory, which ended its recording.")
            return
        self._learn_facts(batch.records)
        self.decoder.decode(batch.records, batch.first_ticket)
        self._count_drops()

    def finish(self) -> None:
        self.ring.disarm()
        self.drain(is_last=True)
        self.decoder.finish()
        if self._paused_ns is not None:
            self._add_pause(self._paused_ns, self._store.now_ns())
        if self.is_armed and (adjusted := int(self.ring.header["adjusted_times"]) % 2**62):
            self._store.catalog.processes.amend(self.glossary.process, adjusted_times=adjusted)
        self.ring.close()
        os.close(self._pidfd)

    def _time(self, monotonic_ns: int) -> int:
        return min(max(monotonic_ns - self._store.origin_ns, 0), self._store.now_ns())

    def _learn_facts(self, records: NDArray[np.void]) -> None:
        bodies = records["text"]
        places = np.flatnonzero((records["type"] == Type.FACT.value) & (records["epoch"] != 0))
        facts = bodies[places].view(layout.FACT)
        # A text ends at the next fact at the latest, so that no byte is read twice.
        limits = [*places[1:].tolist(), len(records)]
        columns = (
            places.tolist(),
            limits,
            *(facts[name].tolist() for name in ("what", "text_bytes", "numbers")),
        )
        for place, limit, what, text_bytes, numbers in zip(*columns, strict=False):
            if what != Fact.PAUSE:
                end = min(place + 1 - text_bytes // -bodies.itemsize, limit)
                self.glossary.learn(what, numbers, bodies[place + 1 : end].tobytes()[:text_bytes])
            elif numbers[0]:
                self._paused_ns = self._time(numbers[1])
            elif self._paused_ns is not None:
                self._add_pause(self._paused_ns, self._time(numbers[1]))
                self._paused_ns = None

    def _count_drops(self) -> None:
        header = self.ring.header
        dropped = (int(header["dropped_launches"]) % 2**48, int(header["dropped_others"]) % 2**48)
        launches, others = (max(now - before, 0) for now, before in zip(dropped, self._dropped, strict=True))
        if not launches and not others:
            return
        self._dropped = dropped
        end_ns = self._time(int(header["last_drop_ns"]))
        start_ns = min(self._time(int(header["first_drop_ns"] or header["last_drop_ns"])), end_ns)
        header["first_drop_ns"] = 0
        self._store.catalog.holes.add(Hole(self.glossary.process, start_ns, end_ns, False, launches, others))
