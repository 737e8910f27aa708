"""Reads a trace file, at once or again and again while it grows."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hiptrace.trace import frames
from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Note, reference_fields
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import DamagedFrameError, Frame
from hiptrace.trace.model import OP_REFERENCES, Events, Progress, Trace, blank_ops, no_progress

_FOLLOWED_ROOM_EVENTS = 1 << 25
_READ_AHEAD_FRAMES = 4
_THREADED_FROM_BYTES = 1 << 20
_Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Change:
    """What one read brought."""

    new_rows: range
    amended_rows: NDArray[np.int64]
    """Earlier events that returned or got their result. A row can stand twice."""


class TraceReader:
    def __init__(self, path: Path, *, follow: bool = False) -> None:
        """With follow, a recorder that writes the file is asked to write often."""
        self.path = path
        try:
            self._fd = os.open(path, os.O_RDONLY)
            header = os.pread(self._fd, frames.HEADER.size, 0)
        except OSError as error:
            raise HiptraceError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        try:
            self.trace = Trace(origin_unix_ns=_check_header(path, header))
        except HiptraceError:
            self.close()
            raise
        self.is_growing = True
        """False once a read has found that nothing more will come."""
        self._offset = frames.HEADER.size
        self._room = Events.zeros(0)
        self._op_room = blank_ops(0)
        self._count = 0
        self._is_whole = False
        if follow:
            frames.Presence.FOLLOWER.announce(self._fd)
            # Moving the events to a larger room would stall a live view, and room that is not used is free.
            with contextlib.suppress(MemoryError):
                self._make_room(_FOLLOWED_ROOM_EVENTS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._fd)

    def read(self, progress: Progress = no_progress) -> Change:
        """Adds what was written since the last read to self.trace, whose events and ops become new views."""
        first_new = self._count
        amended = [np.empty(0, np.int64)]
        # Asked before the scan, or the writer's last frames could fall between the two.
        has_writer = frames.Presence.WRITER.is_present(self._fd)
        found = list(frames.scan(self._fd, self._offset)) if self.is_growing else []
        self._make_room(self._count + sum(frame.rows for frame in found if frame.table == "calls"))
        try:
            for done, (frame, batch) in enumerate(self._unpack(found)):
                rows = self._apply(frame.table, batch)
                if first_new and rows is not None:
                    amended.append(rows[rows < first_new])
                self._offset = frame.end
                progress((done + 1) / len(found))
        except DamagedFrameError:
            self._stop(f"is damaged after byte {self._offset:,}. Only what comes before is shown.")
        finally:
            self.trace.events = self._room[: self._count]
        if self._is_whole:
            self.is_growing = False
        elif self.is_growing and not has_writer:
            self._stop("is cut short: its recording or copying did not finish. It is shown up to the cut.")
        return Change(range(first_new, self._count), np.concatenate(amended))

    def _stop(self, reason: str) -> None:
        self.is_growing = False
        self.trace.notes.append(Note(f"{self.path.name} {reason}"))

    def _make_room(self, count: int) -> None:
        if count > len(self._room):
            room = Events.zeros(count * 2)
            for name, column in room.columns().items():
                column[: self._count] = getattr(self._room, name)[: self._count]
            self._room = room

    def _unpack(self, found: list[Frame]) -> Iterator[tuple[Frame, pa.RecordBatch]]:
        if sum(frame.packed_bytes for frame in found) < max(_THREADED_FROM_BYTES, len(found) * 8192):
            yield from ((frame, frame.read(self._fd)) for frame in found)
            return
        with ThreadPoolExecutor(min(_READ_AHEAD_FRAMES, len(os.sched_getaffinity(0)))) as pool:
            ahead: deque[Future[pa.RecordBatch]] = deque()
            for index, frame in enumerate(found):
                for later in found[index + len(ahead) : index + _READ_AHEAD_FRAMES]:
                    ahead.append(pool.submit(later.read, self._fd))
                yield frame, ahead.popleft().result()

    def _apply(self, table: str, batch: pa.RecordBatch) -> NDArray[np.int64] | None:
        """Returns the rows that it amended. Tables that this release does not know are passed over."""
        try:
            if table in ROW_TYPES:
                self._add_to_catalog(table, batch)
            elif table == "ops":
                self._add_ops(_columns(batch))
            elif table == "calls":
                self._add_calls(_columns(batch))
            elif table in ("returns", "results"):
                return self._amend(table, _columns(batch))
            elif table == "end":
                self._is_whole = True
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise DamagedFrameError from error
        return None

    def _add_to_catalog(self, table: str, batch: pa.RecordBatch) -> None:
        rows, columns = getattr(self.trace, table), batch.to_pydict()
        for each in dataclasses.fields(ROW_TYPES[table]):
            if not set(map(type, columns.get(each.name, []))) <= (
                {str} if each.type == "str" else {int, bool}
            ):
                raise DamagedFrameError
        for name in reference_fields(table):
            _check_indexes(np.array(columns[name]), NONE, len(getattr(self.trace, REFERENCES[name])))
        indexes = columns.pop("index")
        for index, values in zip(indexes, zip(*columns.values(), strict=True), strict=True):
            row = ROW_TYPES[table](**dict(zip(columns, values, strict=True)))
            if index == len(rows):
                rows.append(row)
            else:
                rows[index] = row

    def _add_ops(self, columns: _Columns) -> None:
        for name in OP_REFERENCES:
            _check_indexes(columns[name], NONE, len(getattr(self.trace, REFERENCES[name])))
        first = len(self.trace.ops)
        end = first + len(columns["kind"])
        if end > len(self._op_room):
            self._op_room = np.concatenate([self.trace.ops, blank_ops(end)])
        for name, values in columns.items():
            self._op_room[name][first:end] = values
        self.trace.ops = self._op_room[:end]

    def _add_calls(self, columns: _Columns) -> None:
        end = self._count + len(columns["op"])
        _check_indexes(columns["op"], 0, len(self.trace.ops))
        _check_indexes(columns["parent"], NONE, len(self._room))
        events = self._room[self._count : end]
        events.op[:], events.status[:], events.parent[:] = columns["op"], columns["status"], columns["parent"]
        np.cumsum(columns["start_step_ns"], out=events.call_start_ns)
        np.add(events.call_start_ns, columns["duration_ns"], out=events.call_end_ns)
        self._count = end

    def _amend(self, table: str, columns: _Columns) -> NDArray[np.int64]:
        rows = np.cumsum(columns["row_step"], dtype=np.int64)
        _check_indexes(rows, 0, self._count)
        events = self._room
        if table == "returns":
            _check_indexes(columns["op"], 0, len(self.trace.ops))
            events.op[rows] = columns["op"]
            events.call_end_ns[rows] = np.cumsum(columns["end_step_ns"])
        else:
            start_ns = np.cumsum(columns["start_step_ns"])
            events.gpu_start_ns[rows] = start_ns
            events.gpu_end_ns[rows] = start_ns + columns["duration_ns"]
            events.method[rows] = columns["method"]
        events.status[rows] = columns["status"]
        return rows


def read_trace(path: Path, progress: Progress = no_progress) -> Trace:
    with TraceReader(path) as reader:
        reader.read(progress)
        if reader.is_growing:
            reader.trace.notes.append(Note(f"{path.name} is still being recorded."))
        return reader.trace


def _check_header(path: Path, header: bytes) -> int:
    if not frames.MAGIC.startswith(header[: len(frames.MAGIC)]):
        raise HiptraceError(f"{path} is not a hiptrace file. Record one with `hiptrace run PROGRAM`.")
    if len(header) < frames.HEADER.size:
        raise HiptraceError(f"{path} is cut short after {len(header)} bytes. Copy or record it again.")
    _, version, origin_unix_ns = frames.HEADER.unpack(header)
    if version > frames.VERSION:
        raise HiptraceError(
            f"{path} has format version {version}, and this hiptrace reads up to {frames.VERSION}. "
            "Upgrade hiptrace to open it."
        )
    return int(origin_unix_ns)


def _columns(batch: pa.RecordBatch) -> _Columns:
    # Array.to_numpy would import pandas where it is installed.
    return {
        name: np.from_dlpack(values) for name, values in zip(batch.schema.names, batch.columns, strict=True)
    }


def _check_indexes(indexes: NDArray[Any], lowest: int, count: int) -> None:
    if len(indexes) and (indexes.min() < lowest or indexes.max() >= count):
        raise DamagedFrameError
