"""Appends to a trace file. Whatever ends the writer, the file is readable up to its last whole frame."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hiptrace.trace import frames
from hiptrace.trace.catalog import ROW_TYPES, Catalog, Rows
from hiptrace.trace.model import OP_COLUMNS, Events, Status, Trace


def _steps(values: NDArray[Any]) -> NDArray[Any]:
    """Differences are small and compress well. Each frame starts from 0, so that it stands alone."""
    return np.diff(values.astype(np.int64, copy=False), prepend=0)


def _arrow(values: NDArray[Any]) -> pa.Array:
    # pa.array would import pandas where it is installed, which takes longer than a short recording.
    plain = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    return pa.Array.from_buffers(pa.from_numpy_dtype(plain.dtype), len(plain), [None, pa.py_buffer(plain)])


class TraceWriter:
    """What a frame refers to must be written first: the catalog, ops, calls, then returns and results."""

    def __init__(self, fd: int, origin_unix_ns: int) -> None:
        """Takes over fd, a file with no frames that is open for reading and writing."""
        self._fd = fd
        self._stored_rows = dict.fromkeys(ROW_TYPES, 0)
        frames.begin(fd, origin_unix_ns)

    @property
    def is_followed(self) -> bool:
        return frames.Presence.FOLLOWER.is_present(self._fd)

    def write_catalog(self, catalog: Catalog) -> None:
        """Stores the rows that were added or amended since the last call."""
        for table, stored in self._stored_rows.items():
            rows: Rows[Any] = getattr(catalog, table)
            indexes = sorted(rows.amended.union(range(stored, len(rows))))
            fields = [each.name for each in dataclasses.fields(ROW_TYPES[table])]
            for first in range(0, len(indexes), frames.MAX_ROWS):
                part = indexes[first : first + frames.MAX_ROWS]
                columns = {name: [getattr(rows[index], name) for index in part] for name in fields}
                self._append(frames.pack(table, pa.record_batch({"index": part, **columns})))
            self._stored_rows[table] = len(rows)
            rows.amended.clear()

    def write_ops(self, ops: NDArray[np.void]) -> None:
        self._write("ops", {column: ops[column] for column in OP_COLUMNS})

    def write_calls(self, events: Events) -> None:
        """Adds events, less their GPU side: a timed one is unfinished until its result is written."""
        status = np.where(events.status == Status.TIMED.value, np.uint8(Status.UNFINISHED), events.status)
        columns: dict[str, NDArray[Any]] = {"op": events.op, "status": status, "parent": events.parent}
        duration_ns = events.call_end_ns - events.call_start_ns
        self._write("calls", columns | {"start_step_ns": events.call_start_ns, "duration_ns": duration_ns})

    def write_returns(self, rows: NDArray[Any], events: Events) -> None:
        """Amends the op, status and call end of events that were stored while their call was open."""
        columns = {"row_step": rows, "op": events.op, "status": events.status}
        self._write("returns", columns | {"end_step_ns": events.call_end_ns})

    def write_results(self, rows: NDArray[Any], events: Events) -> None:
        """Amends the status and GPU side of stored events."""
        columns = {"row_step": rows, "status": events.status, "method": events.method}
        duration_ns = events.gpu_end_ns - events.gpu_start_ns
        self._write("results", columns | {"start_step_ns": events.gpu_start_ns, "duration_ns": duration_ns})

    def finish(self) -> None:
        """Marks the file as whole."""
        self._append(frames.pack("end", pa.record_batch({})))

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, table: str, columns: dict[str, NDArray[Any]]) -> None:
        for first in range(0, len(next(iter(columns.values()))), frames.MAX_ROWS):
            part = {name: values[first : first + frames.MAX_ROWS] for name, values in columns.items()}
            arrays = [_arrow(_steps(values) if "_step" in name else values) for name, values in part.items()]
            self._append(frames.pack(table, pa.RecordBatch.from_arrays(arrays, list(part))))

    def _append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._fd, rest) :]


def write_trace(trace: Trace, path: Path) -> None:
    """Stores a whole trace, replacing path."""
    writer = TraceWriter(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666), trace.origin_unix_ns)
    try:
        writer.write_catalog(trace)
        writer.write_ops(trace.ops)
        for first in range(0, len(trace.events), frames.MAX_ROWS):
            events = trace.events[first : first + frames.MAX_ROWS]
            timed = np.flatnonzero(events.status == Status.TIMED)
            writer.write_calls(events)
            writer.write_results(timed + first, events[timed])
        writer.finish()
    finally:
        writer.close()
