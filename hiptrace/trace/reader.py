"""Reads trace files into memory as one trace, at once or again and again while they grow."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace import frames
from hiptrace.trace.merge import Placement, Whole, common_origin_ns
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.segment_reader import Room, SegmentReader
from hiptrace.trace.trace_file import TraceFile

_FOLLOWED_ROOM_EVENTS = 1 << 25
_DONE = 2**62


@dataclass(frozen=True)
class Change:
    """What one read brought."""

    new_rows: range
    amended_rows: NDArray[np.int64]
    """Earlier events that returned or got their result. A row can stand twice."""


@dataclass
class _Part:
    placement: Placement
    reader: SegmentReader
    fd: int | None
    """Kept while the file may grow."""
    segment_number: int
    """The first that may have more to read."""


class TraceReader:
    """Every row stays where it is while the files grow."""

    def __init__(
        self, *files: Path | TraceFile, follow: bool = False, most_events: int | None = None
    ) -> None:
        """With follow, recorders are asked to write often. With most_events, older segments are left out."""
        opened = [each if isinstance(each, TraceFile) else TraceFile(each) for each in files]
        self._whole = Whole(common_origin_ns(file.catalog for file in opened))
        self.trace = self._whole.trace
        self._room, self._follows = Room(np.int32), follow
        self._parts: list[_Part] = []
        self.kept_from_ns: int | None = None
        """Set where a file's first segments are gone or left out."""
        self.is_growing = True
        """False once a read has found that nothing more will come."""
        for file in opened:
            self.add(file, most_events and most_events // len(opened))
        self._room.reserve(self._unread_events())
        if follow:
            # Moving the events to a larger room would stall a live view, and room that is not used is free.
            with contextlib.suppress(MemoryError):
                self._room.reserve(_FOLLOWED_ROOM_EVENTS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def paths(self) -> list[Path]:
        return [part.reader.file.path for part in self._parts]

    def close(self) -> None:
        for part in self._parts:
            if part.fd is not None:
                os.close(part.fd)
            part.fd = None

    def add(self, file: TraceFile, most_events: int | None = None) -> None:
        placement = Placement(self._whole, file.catalog, is_growing=file.is_growing)
        behind = np.cumsum([each.events for each in reversed(file.segments)])
        count = max(int(np.searchsorted(behind, most_events, "right")), 1) if most_events else len(behind)
        first = file.segments[-count].number if file.segments else 0
        if first:
            begun_ns = file.segments[-count].begun_ns + placement.shift_ns
            self.kept_from_ns = min(begun_ns, self.kept_from_ns or begun_ns)
        fd = self._open(file) if file.is_growing else None
        self._parts.append(_Part(placement, SegmentReader(file, placement, self._room), fd, first))

    def read(self, progress: Progress = no_progress) -> Change:
        """Adds what was written since the last read to self.trace, whose events and ops become new views."""
        room, first_new = self._room, self._room.count
        wanted, amended = max(self._unread_events(), 1), [np.empty(0, np.int64)]

        def take_segment() -> None:
            amended.extend(rows[rows < first_new] for rows in (room.amended if first_new else ()))
            room.amended.clear()
            progress(min((room.count - first_new) / wanted, 1))

        try:
            for part in self._parts:
                self._read_part(part, take_segment)
        finally:
            self.trace.events = room.events[: room.count]
        self.is_growing = any(part.fd is not None for part in self._parts)
        return Change(range(first_new, room.count), np.concatenate(amended))

    def _open(self, file: TraceFile) -> int:
        fd = file.open()
        if self._follows:
            frames.Presence.FOLLOWER.announce(fd)
        return fd

    def _unread_events(self) -> int:
        return sum(
            segment.events
            for part in self._parts
            for segment in part.reader.file.segments
            if segment.number >= part.segment_number
        )

    def _read_part(self, part: _Part, take_segment: Callable[[], None]) -> None:
        file = part.reader.file
        if part.fd is None and part.segment_number == _DONE:
            return
        was_followed, part.fd = part.fd is not None, file.open() if part.fd is None else part.fd
        file.scan(part.fd)
        part.placement.catch_up()
        for segment in file.segments:
            if segment.number >= part.segment_number:
                part.segment_number = segment.number
                part.reader.read(part.fd, segment)
                take_segment()
        part.reader.link_parents()
        for note in file.remarks:
            self.trace.notes.intern(note)
        if file.is_growing:
            return
        os.close(part.fd)
        part.fd = None
        if was_followed and not file.is_whole and file.was_replaced():
            # A flight recorder has dropped its oldest segments, right after it sealed the one just read.
            part.reader.file = TraceFile(file.path, file.catalog)
            part.fd, part.segment_number = self._open(part.reader.file), part.segment_number + 1
        else:
            part.segment_number = _DONE


def read_trace(path: Path, progress: Progress = no_progress) -> Trace:
    return read_files([TraceFile(path)], progress)


def read_files(files: Sequence[TraceFile], progress: Progress = no_progress) -> Trace:
    with TraceReader(*files) as reader:
        reader.read(progress)
        reader.trace.notes.extend(note for file in files for note in file.caveats())
        return reader.trace
