"""The trace that is being recorded: numbers what all processes send, and appends it to the file."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Mask, gather
from hiptrace.analysis.stats.totals import WHILE_RECORDING, Totals
from hiptrace.capture.clocks import read_clocks
from hiptrace.capture.decode.row_pool import RowPool
from hiptrace.capture.decode.stack_table import StackTable
from hiptrace.capture.output_file import OutputFile
from hiptrace.trace.catalog import NONE, Clock, Note
from hiptrace.trace.model import Events, Kind, Status, Trace, blank_ops, has_text, is_gpu_work
from hiptrace.trace.piece import SEGMENT_EVENTS, Piece
from hiptrace.trace.writer import TraceWriter

# A slow program's frames are small, and so many of them take as long to read as a full segment.
_SEGMENT_FRAMES = 1000
_MAX_REMEMBERED_OPS = 1 << 17
_CLOCK_JUMP_NS = 10_000_000
_NOTED_EVERY_NS = 500_000_000


class TraceBuilder:
    """Holds the segment that is being written, and the totals of those before it.

    Nothing reaches the file before flush, so that the catalog always goes ahead of what refers to it.
    """

    def __init__(self, output: OutputFile) -> None:
        self.origin_ns = output.origin_ns
        self.catalog = Trace(origin_unix_ns=output.origin_unix_ns)
        """It has no events. The name in an op of a range or a mark is an index into texts."""
        self.threads, self.streams = RowPool(self.catalog.threads), RowPool(self.catalog.streams)
        self.stack_table = StackTable(self.catalog)
        self.ended_processes: set[int] = set()
        self.texts: list[str] = []
        self.op_generation = 0
        """It grows when ops and texts have been forgotten, and their indexes mean something else."""
        self.writer = TraceWriter(output.fd, output.origin_unix_ns)
        self.event_count = 0
        """It is also the id of the next event."""
        self.sample_count = 0
        """Of those events."""
        self.has_launches = self._has_samples = False
        self.on_ended: Callable[[Piece], None] | None = None
        """Is shown each event when nothing more will come for it."""
        self.begun_ns = 0
        """When this segment began."""
        self._sealed_totals = Totals.of(self.catalog)
        self._op_room = blank_ops(0)
        self._moved_ns = self._noted_ns = 0
        self._stillness_row = NONE
        self._writes: list[Callable[[], None]] = []
        self._handed_on = Piece.join([])
        self._was_open: Mask = np.empty(0, bool)
        self._room: Events = self._handed_on.events
        """This segment's events: those handed on, and then the new ones."""
        self._is_open: Mask = self._was_open
        self._first_id = self._count = 0
        self._begin()

    def now_ns(self) -> int:
        return time.monotonic_ns() - self.origin_ns

    def note(self, text: str) -> None:
        self.catalog.notes.intern(Note(text))

    @property
    def new_events(self) -> int:
        """In this segment."""
        return self.event_count - self._first_id

    @property
    def is_segment_full(self) -> bool:
        # What a segment takes over is written again, so it must stay a small part.
        taken_over = len(self._handed_on) + len(self._handed_on.allocations or ())
        is_full = self.new_events >= SEGMENT_EVENTS or self.writer.segment_frames >= _SEGMENT_FRAMES
        return is_full and self.new_events >= 4 * taken_over

    def add_ops(self, ops: NDArray[np.void]) -> NDArray[Any]:
        first, end = len(self.catalog.ops), len(self.catalog.ops) + len(ops)
        if end > len(self._op_room):
            self._op_room = np.concatenate([self.catalog.ops, blank_ops(end)])
        self._op_room[first:end] = ops
        self.catalog.ops = self._op_room[:end]
        self.has_launches |= bool(np.isin(ops["kind"], (Kind.KERNEL, Kind.REPLAY)).any())
        self._has_samples |= bool((ops["kind"] == Kind.SAMPLE).any())
        return np.arange(first, end)

    def add_calls(self, events: Events) -> None:
        first, end = self._count, self._count + len(events)
        self._room = self._room.with_room(end, used=first)
        if end > len(self._is_open):
            self._is_open = np.append(self._is_open, np.zeros(len(self._room), bool))
        for name, column in self._room[first:end].columns().items():
            column[:] = getattr(events, name)
        self._is_open[first:end] = events.status == Status.UNFINISHED.value
        self._count, self.event_count = end, self.event_count + len(events)
        if self._has_samples:
            self.sample_count += int(np.count_nonzero(self.catalog.ops["kind"][events.op] == Kind.SAMPLE))
        self._writes += [partial(self._write_ops, events.op), partial(self.writer.write_calls, events)]
        if self.on_ended:
            ended = first + np.flatnonzero(~self._is_open[first:end])
            self.on_ended(Piece(self._ids(ended), self._room[ended]))

    def ops_of(self, ids: NDArray[Any]) -> NDArray[np.int32]:
        """Of events that are open."""
        return gather(self._room.op, self._rows(ids))

    def add_returns(self, ids: NDArray[Any], events: Events) -> None:
        self._amend(ids, events, ("op", "status", "call_end_ns"), is_final=True)
        self._writes += [partial(self._write_ops, events.op), partial(self.writer.write_returns, ids, events)]

    def add_results(self, ids: NDArray[Any], events: Events, *, is_final: bool = True) -> None:
        self._amend(ids, events, ("status", "method", "gpu_start_ns", "gpu_end_ns"), is_final=is_final)
        self._writes.append(partial(self.writer.write_results, ids, events))

    def leave_as_they_are(self, ids: NDArray[Any]) -> None:
        """No return or result will come for these."""
        self._is_open[self._rows(ids)] = False

    def open_events(self) -> Piece:
        rows = np.flatnonzero(self._is_open[: self._count])
        return Piece(self._ids(rows), self._room[rows])

    def totals(self) -> Totals:
        """Of the whole run."""
        piece = Totals.of_piece(self.catalog, self._segment())
        return Totals.merge([self._sealed_totals, piece], WHILE_RECORDING)

    def flush(self) -> None:
        writes, self._writes = self._writes, []
        monotonic_ns, unix_ns = read_clocks()
        clock = Clock(monotonic_ns - self.origin_ns, unix_ns)
        if abs(self.catalog.unix_ns_at(clock.time_ns) - unix_ns) > _CLOCK_JUMP_NS:
            self.catalog.clocks.add(clock)
        if writes:
            self._moved_ns = self._noted_ns = clock.time_ns
        elif self.catalog.communicators:
            self._note_stillness(clock)
        self.writer.write_catalog(self.catalog)
        for write in writes:
            write()

    def _note_stillness(self, clock: Clock) -> None:
        """A hung collective has no events, so only a later clock tells it from a recording that stopped."""
        if clock.time_ns - self._noted_ns < max(_NOTED_EVERY_NS, (self._noted_ns - self._moved_ns) // 10):
            return
        self._noted_ns = clock.time_ns
        if self._stillness_row == NONE:
            self._stillness_row = self.catalog.clocks.add(clock)
        else:
            self.catalog.clocks.amend(self._stillness_row, time_ns=clock.time_ns, unix_ns=clock.unix_ns)

    def seal(self, between: Callable[[], None] | None = None) -> None:
        """Ends the segment and begins the next. The file can be copied or replaced in between."""
        self._end_segment()
        if between:
            between()
        if self.writer.is_checkpoint_due:
            self.write_checkpoint(self.writer)
        if len(self.catalog.ops) > _MAX_REMEMBERED_OPS:
            self._forget_ops()
        self._begin()

    def replace_writer(self, writer: TraceWriter) -> None:
        """Between two segments, with that of a file which lacks the older ones."""
        self.writer, first_segment = writer, writer.segments[0].number
        threads, streams = (pool.free_unused(first_segment) for pool in (self.threads, self.streams))
        if threads or streams:
            self._sealed_totals = self._sealed_totals.without(threads, streams)
            self._forget_ops()

    def write_checkpoint(self, writer: TraceWriter) -> None:
        """Only between two segments."""
        writer.write_checkpoint(self.catalog, self._sealed_totals.packed())

    def finish(self) -> None:
        self._is_open[:] = False
        self._end_segment()
        self._begin_in_memory()
        self.write_checkpoint(self.writer)
        self.writer.finish()

    def _rows(self, ids: NDArray[Any]) -> NDArray[Any]:
        rows: NDArray[Any] = ids - (self._first_id - len(self._handed_on))
        older = np.flatnonzero(ids < self._first_id)
        rows[older] = np.searchsorted(self._handed_on.ids, ids[older])
        return rows

    def _ids(self, rows: NDArray[Any]) -> NDArray[Any]:
        ids: NDArray[Any] = rows + (self._first_id - len(self._handed_on))
        older = np.flatnonzero(rows < len(self._handed_on))
        older_ids = self._handed_on.ids.take(rows[older])
        ids[older] = older_ids
        return ids

    def _amend(self, ids: NDArray[Any], events: Events, columns: tuple[str, ...], *, is_final: bool) -> None:
        rows = self._rows(ids)
        for name in columns:
            getattr(self._room, name)[rows] = getattr(events, name)
        if is_final:
            self._is_open[rows] = False
            if self.on_ended:
                self.on_ended(Piece(ids, self._room[rows]))

    def _write_ops(self, op: NDArray[Any]) -> None:
        self.writer.write_ops(op, self.catalog.ops, self.texts.__getitem__)

    def _segment(self) -> Piece:
        return Piece(
            self._ids(np.arange(self._count)), self._room[: self._count], self._handed_on.allocations
        )

    def _end_segment(self) -> None:
        self.flush()
        segment, ops, is_open = self._segment(), self.catalog.ops, self._is_open[: self._count]
        children = np.flatnonzero(segment.events.parent != NONE)
        kind, goes_on = ops["kind"][segment.events.op[children]], is_open.copy()
        # Work stays with its replay, and then a collective with its work.
        for tied in (children[is_gpu_work(kind)], children[kind == Kind.COLLECTIVE]):
            goes_on[tied] |= np.isin(segment.events.parent[tied], segment.ids[goes_on])
        own = segment[np.flatnonzero(~goes_on)] if goes_on.any() else segment
        live = own.live_allocations(ops)
        live = live[~np.isin(ops["process"], list(self.ended_processes))[live.events.op]]
        self._handed_on = dataclasses.replace(segment[goes_on], allocations=live)
        self._was_open = is_open[goes_on]
        self._sealed_totals = Totals.merge(
            [self._sealed_totals, Totals.of_piece(self.catalog, own)], WHILE_RECORDING
        )
        self._note_rows_used(segment)
        self._count = 0
        self.writer.seal(own, ops, self.event_count, self._handed_on.ids)

    def _note_rows_used(self, segment: Piece) -> None:
        is_used = np.zeros(len(self.catalog.ops), bool)
        for piece in filter(None, (segment, segment.allocations)):
            is_used[piece.events.op] = True
        ops = np.concatenate([self.catalog.ops[is_used], self._sealed_totals.unfinished.ops])
        for pool, column in ((self.threads, "thread"), (self.streams, "stream")):
            pool.touch(np.unique(ops[column]).tolist())
            pool.segment += 1

    def _begin(self) -> None:
        self._begin_in_memory()
        self.writer.write_piece(self._handed_on, self.catalog.ops, self.texts.__getitem__)
        self.writer.begin(self._first_id, self.begun_ns)

    def _begin_in_memory(self) -> None:
        self._first_id, self._count = self.event_count, len(self._handed_on)
        self.begun_ns = self.now_ns() if self.event_count else 0
        self._room = self._handed_on.events.with_room(self._count + SEGMENT_EVENTS, used=self._count)
        self._is_open = np.append(self._was_open, np.zeros(len(self._room), bool))

    def _forget_ops(self) -> None:
        """All but those of the events that are handed on."""
        pieces = [piece for piece in (self._handed_on, self._handed_on.allocations) if piece is not None]
        kept = np.unique(np.concatenate([piece.events.op for piece in pieces]))
        for piece in pieces:
            piece.events.op[:] = np.searchsorted(kept, piece.events.op)
        ops = self._op_room = self.catalog.ops = self.catalog.ops[kept]
        named = has_text(ops["kind"])
        self.texts[:] = [self.texts[name] for name in ops["name"][named].tolist()]
        ops["name"][named] = np.arange(len(self.texts))
        self.op_generation += 1
