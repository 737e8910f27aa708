"""Turns the frames of a file's segments into events. Every way of reading a trace file comes through here."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from hiptrace.trace import frames, validation
from hiptrace.trace.catalog import NONE, Name
from hiptrace.trace.frames import Frame
from hiptrace.trace.merge import Placement
from hiptrace.trace.model import OP_COLUMNS, Events, ops_from
from hiptrace.trace.planes import column, has_column, joined
from hiptrace.trace.trace_file import DAMAGE, Segment, TraceFile

_READ_AHEAD_FRAMES = 4
_THREADED_FROM_BYTES = 1 << 19
_OP_TABLES = ("texts", "ops")
_ADDING_TABLES = ("calls", "allocations")
_Ids = NDArray[np.int64]


class Room:
    """Events that are being read."""

    def __init__(self, parent_type: DTypeLike) -> None:
        self.events = Events.zeros(0, parent_type)
        self.count = 0
        self.amended: list[_Ids] = []

    def reserve(self, more: int) -> None:
        self.events = self.events.with_room(self.count + more, used=self.count)


class _RowsOfIds:
    """Where a file's events are in a room, as runs of ids that have consecutive rows."""

    def __init__(self) -> None:
        self._first_id, self._end_id, self._shift = np.empty((3, 0), np.int64)

    def add(self, ids: _Ids | range, first_row: int) -> None:
        if not len(ids):
            return
        if isinstance(ids, range):
            first_id, end_id, starts = np.array([ids.start]), np.array([ids.stop]), np.zeros(1, np.int64)
        else:
            starts = np.append(0, np.flatnonzero(np.diff(ids) != 1) + 1)
            first_id, end_id = ids[starts], ids[np.append(starts[1:], len(ids)) - 1] + 1
        shift = first_row + starts - first_id
        if (
            len(starts) == 1
            and len(self._shift)
            and (self._end_id[-1], self._shift[-1]) == (ids[0], shift[0])
        ):
            self._end_id[-1] = end_id[0]
            return
        runs = np.concatenate(
            [[self._first_id, self._end_id, self._shift], [first_id, end_id, shift]], axis=1
        )
        self._first_id, self._end_id, self._shift = runs[:, np.argsort(runs[0], kind="stable")]

    def find(self, ids: _Ids) -> _Ids:
        """NONE for those that were not read."""
        if not len(ids) or not len(self._shift):
            return np.full(len(ids), NONE)
        if ids.min() >= self._first_id[-1] and ids.max() < self._end_id[-1]:
            return np.array(ids + self._shift[-1], copy=None)
        run = np.searchsorted(self._first_id, ids, "right") - 1
        return np.where((run >= 0) & (ids < self._end_id[run]), ids + self._shift[run], NONE)

    def ids(self, count: int) -> _Ids:
        """Of each row of a room that holds nothing else."""
        order = np.argsort(self._first_id + self._shift)
        return np.arange(count) - np.repeat(self._shift[order], (self._end_id - self._first_id)[order])


class SegmentReader:
    """Reads into a room, in the terms of the whole that the file is placed in.

    Parents stay ids where the room has 64 bits for them. Otherwise link_parents makes them rows.
    """

    def __init__(self, file: TraceFile, placement: Placement, room: Room) -> None:
        self.file, self._placement, self._room = file, placement, room
        self.rows_of_ids = _RowsOfIds()
        self.allocation_rows = slice(0, 0)
        """Those that earlier segments made."""
        self.handed_on: list[_Ids] = []
        """Ids of events that were still open at the seal, and that the next segment has again."""
        self._children: list[tuple[_Ids, _Ids]] = []
        self._number, self._offset, self._next_id = NONE, 0, 0
        self._texts, self._ops = np.empty((2, 0), np.int32)

    def read(self, fd: int, segment: Segment, *, ops_only: bool = False) -> None:
        """Given the same segment again, it goes on where it had stopped."""
        if segment.number != self._number:
            self._number, self._offset = segment.number, segment.offset
            self._texts, self._ops = np.empty((2, 0), np.int32)
        found = list(frames.scan(fd, self._offset, segment.end_offset))
        if (found[-1].end if found else self._offset) < segment.end_offset:
            self.file.note_damage(found[-1].end if found else self._offset)
        if ops_only:
            found = [frame for frame in found if frame.table in _OP_TABLES]
        else:
            self._room.reserve(sum(frame.rows for frame in found if frame.table in _ADDING_TABLES))
        try:
            for frame, batch in _unpacked(fd, found):
                self._apply(frame.table, batch)
                self._offset = frame.end
            self._offset = max(self._offset, segment.end_offset)
        except DAMAGE:
            self.file.note_damage(self._offset)
            self._offset = 2**62

    def link_parents(self) -> None:
        while self._children:
            rows, parent_ids = self._children.pop()
            self._room.events.parent[rows] = self.rows_of_ids.find(parent_ids)

    def _apply(self, table: str, batch: pa.RecordBatch) -> None:
        """Tables and columns that this release does not know are passed over."""
        if table == "texts":
            self._add_texts(batch["text"].to_pylist())
        elif table == "ops":
            self._add_ops(batch)
        elif table == "begin":
            self._next_id = int(column(batch, "end_id")[0])
        elif table == "calls":
            self._add_calls(batch)
        elif table == "allocations":
            first = self.allocation_rows.start if self.allocation_rows.stop else self._room.count
            self._add_calls(batch)
            self.allocation_rows = slice(first, self._room.count)
        elif table in ("returns", "results"):
            self._amend(table, batch)
        elif table == "handed_on":
            self.handed_on.append(_summed(batch, "row_step"))

    def _add_texts(self, texts: list[str]) -> None:
        validation.check_types("names", {"full": texts})
        names = self._placement.whole.trace.names
        added = [names.intern(Name(text, text, text)) for text in texts]
        self._texts = np.concatenate([self._texts, np.array(added, np.int32)])

    def _add_ops(self, batch: pa.RecordBatch) -> None:
        columns = {name: column(batch, name) for name in OP_COLUMNS if has_column(batch, name)}
        ops = ops_from(columns, first_op=len(self._ops))
        validation.check_ops(self.file.catalog, ops)
        ops = self._placement.moved_ops(ops)
        if has_column(batch, "text"):
            text = column(batch, "text")
            validation.check_indexes(text, NONE, len(self._texts))
            ops["name"][text != NONE] = self._texts[text[text != NONE]]
        self._ops = np.concatenate([self._ops, self._placement.whole.intern_ops(ops)])

    def _ops_of(self, batch: pa.RecordBatch) -> NDArray[np.int32]:
        op = column(batch, "op")
        validation.check_indexes(op, 0, len(self._ops))
        moved: NDArray[np.int32] = self._ops.take(op, mode="wrap")
        return moved

    def _add_calls(self, batch: pa.RecordBatch) -> None:
        ids: _Ids | range
        op, start_ns = self._ops_of(batch), _summed(batch, "start_step_ns", self._placement.shift_ns)
        status, parent, duration_ns = (column(batch, name) for name in ("status", "parent", "duration_ns"))
        is_new: slice | NDArray[np.bool_] = slice(None)
        if has_column(batch, "row_step"):
            ids = _summed(batch, "row_step")
            is_new = self.rows_of_ids.find(ids) == NONE
            columns: tuple[NDArray[Any], ...] = ids, op, start_ns, status, parent, duration_ns
            ids, op, start_ns, status, parent, duration_ns = (each[is_new] for each in columns)
        else:
            ids = range(self._next_id, self._next_id + len(op))
            self._next_id = ids.stop
        first = self._room.count
        events = self._room.events[first : first + len(ids)]
        events.op[:], events.status[:], events.call_start_ns[:] = op, status, start_ns
        np.add(start_ns, duration_ns, out=events.call_end_ns)
        if has_column(batch, "sequence"):
            events.sequence[:] = column(batch, "sequence")[is_new]
        if events.parent.dtype == np.int64:
            events.parent[:] = parent
        else:
            events.parent[:] = NONE
            children = np.flatnonzero(parent != NONE)
            self._children.append((first + children, parent[children].astype(np.int64)))
        self.rows_of_ids.add(ids, first)
        self._room.count += len(ids)

    def _amend(self, table: str, batch: pa.RecordBatch) -> None:
        rows, events = self.rows_of_ids.find(_summed(batch, "row_step")), self._room.events
        validation.check_indexes(rows, 0, self._room.count)
        shift_ns, status = self._placement.shift_ns, column(batch, "status")
        if table == "returns":
            events.op[rows] = self._ops_of(batch)
            events.call_end_ns[rows] = _summed(batch, "end_step_ns", shift_ns)
        else:
            start_ns = _summed(batch, "start_step_ns", shift_ns)
            events.gpu_start_ns[rows] = start_ns
            events.gpu_end_ns[rows] = start_ns + column(batch, "duration_ns")
            events.method[rows] = column(batch, "method")
        events.status[rows] = status
        self._room.amended.append(rows)


def _unpacked(fd: int, found: Sequence[Frame]) -> Iterator[tuple[Frame, pa.RecordBatch]]:
    if sum(frame.packed_bytes for frame in found) < max(_THREADED_FROM_BYTES, len(found) * 8192):
        yield from ((frame, frame.read(fd)) for frame in found)
        return
    with ThreadPoolExecutor(min(_READ_AHEAD_FRAMES, len(os.sched_getaffinity(0)))) as pool:
        ahead: deque[Future[pa.RecordBatch]] = deque()
        for index, frame in enumerate(found):
            for later in found[index + len(ahead) : index + _READ_AHEAD_FRAMES]:
                ahead.append(pool.submit(lambda each: joined(each.read(fd)), later))
            yield frame, ahead.popleft().result()


def _summed(batch: pa.RecordBatch, name: str, first: int = 0) -> _Ids:
    values = np.cumsum(column(batch, name), dtype=np.int64)
    if first:
        values += first
    return values
