"""Reads a trace file's events a run of rows at a time, with the results that later frames hold for them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hiptrace.formats.core.detect import explained
from hiptrace.trace.catalog import Note
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import DamagedFrameError, Frame
from hiptrace.trace.model import Events, Progress
from hiptrace.trace.reader import TraceReader

_RUN_ROWS = 1 << 17


class PieceReader(TraceReader):
    """The first pass keeps the catalog and notes which frames bear on which run. Later ones read just those.

    Frames are applied as ever, to room for the whole trace. That is replaced for each run, and memory that
    was never touched costs nothing.
    """

    def __init__(self, path: Path, progress: Progress) -> None:
        super().__init__(path)
        self._first_rows = [0]
        self._frames_of_run: defaultdict[int, list[Frame]] = defaultdict(list)
        with self:
            self.read(progress)
        if self.is_growing:
            self.trace.notes.append(Note(f"{path.name} is still being recorded."))
        self.count = self._count
        self._room = self.trace.events = Events.zeros(0)
        self._first_rows.append(self.count)

    def pieces(self) -> Iterator[tuple[range, Events]]:
        with explained(self.path):
            fd = os.open(self.path, os.O_RDONLY)
        try:
            for run, first in enumerate(self._first_rows[:-1]):
                self._room = Events.zeros(self._room_rows)
                end, next_row = self._first_rows[run + 1], first
                for frame in self._frames_of_run[run]:
                    self._count = next_row if frame.table == "calls" else self.count
                    super()._apply(frame.table, frame.read(fd))
                    next_row += frame.rows if frame.table == "calls" else 0
                yield range(first, end), self._room[first:end]
        except DamagedFrameError as error:
            raise HiptraceError(f"{self.path} changed while it was being read. Try again.") from error
        finally:
            self._room = Events.zeros(0)
            os.close(fd)

    def _make_room(self, count: int) -> None:
        self._room_rows = count
        self._room = Events.zeros(count)

    def _unpack(self, found: list[Frame]) -> Iterator[tuple[Frame, pa.RecordBatch]]:
        for self._frame, batch in super()._unpack(found):
            yield self._frame, batch

    def _apply(self, table: str, batch: pa.RecordBatch) -> NDArray[np.int64] | None:
        if table == "calls" and self._count - self._first_rows[-1] >= _RUN_ROWS:
            self._first_rows.append(self._count)
            self._room = Events.zeros(self._room_rows)
        rows = super()._apply(table, batch)
        if table == "calls":
            self._frames_of_run[len(self._first_rows) - 1].append(self._frame)
        elif rows is not None:
            for run in np.flatnonzero(np.bincount(np.searchsorted(self._first_rows, rows, "right") - 1)):
                self._frames_of_run[int(run)].append(self._frame)
        return rows
