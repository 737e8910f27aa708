"""A trace of any length, whose events are read when they are asked for."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hiptrace.trace.catalog import NONE, Note
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.merge import Placement, Whole, common_origin_ns
from hiptrace.trace.model import LATEST_NS, Progress, Trace, no_progress
from hiptrace.trace.piece import Piece
from hiptrace.trace.reader import read_files
from hiptrace.trace.segment_reader import Room, SegmentReader
from hiptrace.trace.trace_file import Segment, TraceFile

_LOADED_EVENT_BYTES = 46
Window = tuple[int, int]
ALL_TIME: Window = (-LATEST_NS, LATEST_NS)


def _most_loaded_events() -> int:
    """Rows have 32 bits."""
    return min(2**31 - 1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _LOADED_EVENT_BYTES)


class Member:
    """One file of a Source."""

    def __init__(self, file: TraceFile, whole: Whole, first_id: int) -> None:
        self.file, self.first_id = file, first_id
        first_process = len(whole.trace.processes)
        self.placement = Placement(whole, file.catalog, is_growing=False)
        self.processes = range(first_process, len(whole.trace.processes))
        # A flight recorder may replace its file at any time. Others can be too many to hold open.
        self._fd = file.open() if file.is_growing else None
        if self._fd is not None:
            weakref.finalize(self, os.close, self._fd)

    @property
    def kept_from_ns(self) -> int:
        """Before this, a flight recording has only what was still open or allocated. It is 0 for others."""
        return self.file.segments[0].begun_ns + self.placement.shift_ns if self.file.lacks_its_start else 0

    def open(self) -> int:
        return self.file.open() if self._fd is None else os.dup(self._fd)

    def segments_in(self, window: Window) -> list[Segment]:
        """The last is always among them, since what it had handed on has no other home."""
        from_ns, to_ns = (each - self.placement.shift_ns for each in window)
        segments = self.file.segments
        return [
            each for each in segments[:-1] if each.start_ns < to_ns and each.end_ns >= from_ns
        ] + segments[-1:]

    def read(self, segment: Segment, *, ops_only: bool = False) -> Piece:
        """The events that end in a segment. Each event of the file is in one such piece."""
        self.placement.catch_up()
        room = Room(np.int64)
        reader, fd = SegmentReader(self.file, self.placement, room), self.open()
        try:
            reader.read(fd, segment, ops_only=ops_only)
        finally:
            os.close(fd)
        for note in self.file.remarks:
            self.placement.whole.trace.notes.intern(note)
        piece = Piece(reader.rows_of_ids.ids(room.count) + self.first_id, room.events[: room.count])
        if self.first_id:
            piece.events.parent[piece.events.parent != NONE] += self.first_id
        is_own = np.ones(len(piece), bool)
        is_own[reader.allocation_rows] = False
        for ids in reader.handed_on if segment is not self.file.segments[-1] else ():
            rows = reader.rows_of_ids.find(ids)
            is_own[rows[rows != NONE]] = False
        own = piece if is_own.all() else piece[np.flatnonzero(is_own)]
        return dataclasses.replace(own, allocations=piece[reader.allocation_rows])


@dataclass(frozen=True)
class Place:
    member: Member
    segment: Segment

    @property
    def start_ns(self) -> int:
        return self.segment.start_ns + self.member.placement.shift_ns

    @property
    def end_ns(self) -> int:
        return self.segment.end_ns + self.member.placement.shift_ns


class Source:
    """Either our own files, or a trace that is in memory and then has no members."""

    def __init__(self, catalog: Trace, members: Sequence[Member] = (), notes: Sequence[Note] = ()) -> None:
        self.catalog = catalog
        """With members, it has no events, and gains ops as segments are read."""
        self.members, self._notes = members, notes
        self._loaded: Trace | None = None

    @classmethod
    def of(cls, trace: Trace | Source) -> Source:
        return cls(trace) if isinstance(trace, Trace) else trace

    @classmethod
    def of_files(cls, files: Sequence[TraceFile], notes: Sequence[Note] = ()) -> Source:
        whole, members, first_id = Whole(common_origin_ns(file.catalog for file in files)), [], 0
        for file in files:
            members.append(Member(file, whole, first_id))
            first_id += max((segment.end_id for segment in file.segments), default=0)
        for note in (*(each for file in files for each in (*file.remarks, *file.caveats())), *notes):
            whole.trace.notes.intern(note)
        return cls(whole.trace, members, notes)

    @property
    def kept_from_ns(self) -> int:
        return min((each.kept_from_ns for each in self.members), default=0)

    def event_count(self, window: Window = ALL_TIME) -> int:
        """Of the segments that must be read for it."""
        return len(self.catalog.events) + sum(place.segment.events for place in self.places(window))

    def places(self, window: Window = ALL_TIME) -> list[Place]:
        return [Place(member, segment) for member in self.members for segment in member.segments_in(window)]

    def widened(self, window: Window) -> Window:
        """So that it reaches into the segment on either side."""
        (from_ns, to_ns), places = window, self.places()
        return (
            max((each.end_ns for each in places if each.end_ns < from_ns), default=from_ns),
            min((each.start_ns + 1 for each in places if each.start_ns >= to_ns), default=to_ns),
        )

    @staticmethod
    def pieces(places: Sequence[Place], progress: Progress = no_progress) -> Iterator[Piece]:
        done, total = 0, max(sum(place.segment.events for place in places), 1)
        for place in places:
            yield place.member.read(place.segment)
            done += place.segment.events
            progress(done / total)

    def load(self, window: Window = ALL_TIME, progress: Progress = no_progress) -> Trace:
        """At least the events that overlap the window, and the allocations that were live then."""
        places, count = self.places(window), self.event_count(window)
        if count > _most_loaded_events():
            raise HiptraceError(
                f"{count:,} events do not fit in this machine's memory. Cut a part out with "
                "`hiptrace export FILE -o part.hiptrace --from TIME --to TIME`, and open that."
            )
        if len(places) == sum(len(member.file.segments) for member in self.members):
            return self._whole(progress)
        pieces = list(self.pieces(places, progress))
        earlier = Piece.join([piece.allocations for piece in pieces])
        joined = Piece.join(pieces)
        firsts = np.unique(earlier.ids, return_index=True)[1]
        earlier = earlier[firsts[~np.isin(earlier.ids[firsts], joined.memory_calls(self.catalog.ops).ids)]]
        return (
            Piece.join([earlier, joined]).as_trace(self.catalog) if earlier else joined.as_trace(self.catalog)
        )

    def _whole(self, progress: Progress) -> Trace:
        if not self.members:
            return self.catalog
        if self._loaded is None:
            self._loaded = read_files([member.file for member in self.members], progress)
            self._loaded.notes.extend(self._notes)
            for note in self._loaded.notes:
                self.catalog.notes.intern(note)
        return self._loaded
