"""The trace that is being recorded: numbers what all processes send, and appends it to the file."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture.decode.running_totals import RunningTotals
from hiptrace.capture.output_file import OutputFile
from hiptrace.trace.catalog import Catalog, Note
from hiptrace.trace.model import Events
from hiptrace.trace.writer import TraceWriter

MAX_EVENTS = 2**31 - 2**22


class TraceBuilder:
    """Nothing reaches the file before flush, so that the catalog always goes ahead of what refers to it."""

    def __init__(self, output: OutputFile) -> None:
        self.origin_ns = output.origin_ns
        self.catalog = Catalog()
        self.totals = RunningTotals()
        self.writer = TraceWriter(output.fd, output.origin_unix_ns)
        self.event_count = self._op_count = 0
        self._writes: list[Callable[[], None]] = []

    def now_ns(self) -> int:
        return time.monotonic_ns() - self.origin_ns

    def note(self, text: str) -> None:
        self.catalog.notes.intern(Note(text))

    def add_ops(self, ops: NDArray[np.void]) -> NDArray[Any]:
        self._writes.append(partial(self.writer.write_ops, ops))
        self.totals.add_ops(ops)
        self._op_count += len(ops)
        return np.arange(self._op_count - len(ops), self._op_count)

    def add_calls(self, events: Events) -> None:
        self._writes.append(partial(self.writer.write_calls, events))
        self.event_count += len(events)

    def add_returns(self, rows: NDArray[Any], events: Events) -> None:
        self._writes.append(partial(self.writer.write_returns, rows, events))

    def add_results(self, rows: NDArray[Any], events: Events) -> None:
        self._writes.append(partial(self.writer.write_results, rows, events))

    def flush(self) -> None:
        writes, self._writes = self._writes, []
        self.writer.write_catalog(self.catalog)
        for write in writes:
            write()
