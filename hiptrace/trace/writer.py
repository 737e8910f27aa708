"""Appends to a trace file. Whatever ends the writer, the file is readable up to its last whole frame."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hiptrace.trace import frames, planes
from hiptrace.trace.catalog import NONE, ROW_TYPES, Catalog, Rows
from hiptrace.trace.model import OP_COLUMNS, Events, Status, has_text
from hiptrace.trace.piece import Piece
from hiptrace.trace.trace_file import Segment

# A checkpoint is due when so many times its size has been written since the last.
_BYTES_PER_CHECKPOINT_BYTE = 50


def _steps(values: NDArray[Any]) -> NDArray[Any]:
    """Differences are small and compress well. Each frame starts from 0, so that it stands alone."""
    return np.diff(values.astype(np.int64, copy=False), prepend=0)


class TraceWriter:
    """The catalog must be written before the events that refer to it. Ops go out as events need them."""

    def __init__(self, fd: int, origin_unix_ns: int) -> None:
        """Takes over fd, a file with no frames that is open for reading and writing."""
        self.fd, self._origin_unix_ns = fd, origin_unix_ns
        frames.begin(fd, origin_unix_ns)
        self.segments: list[Segment] = []
        """The sealed ones."""
        self.size_bytes = self._segment_offset = self._checkpoint_due_bytes = frames.HEADER.size
        self.segment_frames = 0
        self._stored_rows = dict.fromkeys(ROW_TYPES, 0)
        self._begun_ns = self._begin_offset = self._text_count = self._op_count = 0
        self._stored_op = np.empty(0, np.int32)
        """For each of the caller's ops, its number in this segment, or NONE."""

    @property
    def is_followed(self) -> bool:
        return frames.Presence.FOLLOWER.is_present(self.fd)

    @property
    def segment_bytes(self) -> int:
        """Without what it took over from the last."""
        return self.size_bytes - self._begin_offset

    @property
    def is_checkpoint_due(self) -> bool:
        return self.size_bytes >= self._checkpoint_due_bytes

    def write_catalog(self, catalog: Catalog) -> None:
        """Stores the rows that were added or amended since the last call."""
        for table, stored in self._stored_rows.items():
            rows: Rows[Any] = getattr(catalog, table)
            self._write_rows(table, rows, sorted(rows.amended.union(range(stored, len(rows)))))
            self._stored_rows[table] = len(rows)
            rows.amended.clear()

    def restate_catalog(self, catalog: Catalog) -> None:
        for table in ROW_TYPES:
            rows = getattr(catalog, table)
            self._write_rows(table, rows, range(len(rows)))
            self._stored_rows[table] = len(rows)

    def write_ops(self, op: NDArray[Any], ops: NDArray[np.void], text_of: Callable[[int], str]) -> None:
        """Stores those of ops that op refers to and the segment lacks. text_of reads a range's name."""
        if len(ops) > len(self._stored_op):
            self._stored_op = np.append(self._stored_op, np.full(len(ops), NONE, np.int32))
        if not len(new := np.unique(op[self._stored_op[op] == NONE])):
            return
        self._stored_op[new] = self._op_count + np.arange(len(new))
        self._op_count += len(new)
        added, text = ops[new], np.full(len(new), NONE, np.int32)
        named = has_text(added["kind"]) & (added["name"] != NONE)
        names, place = np.unique(added["name"][named], return_inverse=True)
        text[named], added["name"][named] = self._text_count + place, NONE
        self._text_count += len(names)
        self._write_lists("texts", {"text": list(map(text_of, names.tolist()))})
        self._write("ops", {column: added[column] for column in OP_COLUMNS} | {"text": text})

    def begin(self, first_id: int, begun_ns: int) -> None:
        """A segment counts once this is written, so what it takes over from the last one comes first."""
        self._begun_ns, self._begin_offset = begun_ns, self.size_bytes
        self._write_numbers("begin", number=self._next_number, begun_ns=begun_ns, end_id=first_id)

    def write_calls(self, events: Events, ids: NDArray[Any] | None = None, table: str = "calls") -> None:
        """Adds events, less their GPU side: a timed one is unfinished until its result is written.

        With no ids, they take the next ones.
        """
        status = np.where(events.status == Status.TIMED.value, np.uint8(Status.UNFINISHED), events.status)
        columns: dict[str, NDArray[Any]] = {} if ids is None else {"row_step": ids}
        columns |= {"op": self._stored_op[events.op], "status": status, "parent": events.parent}
        if events.sequence.any():
            columns["sequence"] = events.sequence
        duration_ns = events.call_end_ns - events.call_start_ns
        self._write(table, columns | {"start_step_ns": events.call_start_ns, "duration_ns": duration_ns})

    def write_returns(self, ids: NDArray[Any], events: Events) -> None:
        """Amends the op, status and call end of events that were stored while their call was open."""
        columns = {"row_step": ids, "op": self._stored_op[events.op], "status": events.status}
        self._write("returns", columns | {"end_step_ns": events.call_end_ns})

    def write_results(self, ids: NDArray[Any], events: Events) -> None:
        """Amends the status and GPU side of stored events."""
        columns = {"row_step": ids, "status": events.status, "method": events.method}
        duration_ns = events.gpu_end_ns - events.gpu_start_ns
        self._write("results", columns | {"start_step_ns": events.gpu_start_ns, "duration_ns": duration_ns})

    def write_piece(
        self, piece: Piece, ops: NDArray[np.void], text_of: Callable[[int], str], *, next_id: int = NONE
    ) -> None:
        """Its events keep their ids. Where those count up from next_id, they are not stored."""
        if piece.allocations:
            self.write_ops(piece.allocations.events.op, ops, text_of)
            self.write_calls(piece.allocations.events, piece.allocations.ids, "allocations")
        self.write_ops(piece.events.op, ops, text_of)
        counts_up = np.array_equal(piece.ids, np.arange(next_id, next_id + len(piece)))
        self.write_calls(piece.events, None if counts_up else piece.ids)
        is_timed = piece.events.status == Status.TIMED.value
        timed = piece if is_timed.all() else piece[np.flatnonzero(is_timed)]
        self.write_results(timed.ids, timed.events)

    def seal(self, own: Piece, ops: NDArray[np.void], end_id: int, handed_on: NDArray[Any]) -> None:
        """own are the events that end in this segment. Those handed on must begin the next."""
        self._write("handed_on", {"row_step": handed_on})
        start_ns, end_ns = own.bounds_ns(ops)
        figures = {"events": len(own), "end_id": end_id, "start_ns": start_ns, "end_ns": end_ns}
        self._write_numbers("seal", **figures)
        place = self._segment_offset, self.size_bytes
        self.segments.append(Segment(*place, self._next_number, self._begun_ns, **figures))
        self._segment_offset, self.segment_frames = self.size_bytes, 0
        self._stored_op, self._text_count, self._op_count = np.empty(0, np.int32), 0, 0

    def copy_segments(self, fd: int, segments: Sequence[Segment]) -> None:
        """From another file, whose catalog has been restated here."""
        for segment in segments:
            offset, left = self.size_bytes, segment.end_offset - segment.offset
            while left:
                if not (sent := os.sendfile(self.fd, fd, segment.end_offset - left, left)):
                    raise OSError(0, "the trace was cut short by another program")
                left, self.size_bytes = left - sent, self.size_bytes + sent
            self.segments.append(dataclasses.replace(segment, offset=offset, end_offset=self.size_bytes))
        self._segment_offset = self.size_bytes

    def write_checkpoint(self, catalog: Catalog, totals: bytes | None) -> None:
        """Between two segments: all that a reader needs to open the file without reading what came before."""
        offset = self.size_bytes
        self._append(frames.pack("checkpoint", pa.record_batch({})))
        self.restate_catalog(catalog)
        fields = [each.name for each in dataclasses.fields(Segment)]
        columns = {
            name: np.array([getattr(each, name) for each in self.segments], np.int64) for name in fields
        }
        self._write("segments", columns)
        if totals:
            self._write_lists("totals", {"packed": [totals]})
        self._append(frames.pack("checked", pa.record_batch({})))
        os.pwrite(self.fd, frames.HEADER.pack(frames.MAGIC, frames.VERSION, self._origin_unix_ns, offset), 0)
        self._segment_offset = self.size_bytes
        self._checkpoint_due_bytes = self.size_bytes + (self.size_bytes - offset) * _BYTES_PER_CHECKPOINT_BYTE

    def finish(self) -> None:
        """Marks the file as whole."""
        self._append(frames.pack("end", pa.record_batch({})))

    def close(self) -> None:
        os.close(self.fd)

    @property
    def _next_number(self) -> int:
        return self.segments[-1].number + 1 if self.segments else 0

    def _write_rows(self, table: str, rows: Sequence[Any], indexes: Sequence[int]) -> None:
        if indexes:
            fields = [each.name for each in dataclasses.fields(ROW_TYPES[table])]
            columns = {name: [getattr(rows[index], name) for index in indexes] for name in fields}
            self._write_lists(table, {"index": list(indexes), **columns})

    def _write_lists(self, table: str, columns: dict[str, list[Any]]) -> None:
        for first in range(0, len(next(iter(columns.values()))), frames.MAX_ROWS):
            part = {name: values[first : first + frames.MAX_ROWS] for name, values in columns.items()}
            self._append(frames.pack(table, pa.record_batch(part)))

    def _write_numbers(self, table: str, **numbers: int) -> None:
        self._write(table, {name: np.array([number], np.int64) for name, number in numbers.items()})

    def _write(self, table: str, columns: dict[str, NDArray[Any]]) -> None:
        for first in range(0, len(next(iter(columns.values()))), frames.MAX_ROWS):
            part = {name: values[first : first + frames.MAX_ROWS] for name, values in columns.items()}
            part = {name: _steps(values) if "_step" in name else values for name, values in part.items()}
            self._append(frames.pack(table, planes.to_batch(part)))

    def _append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.fd, rest) :]
        self.size_bytes += len(data)
        self.segment_frames += 1
