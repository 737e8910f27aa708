"""What a trace file holds besides its events: the catalog, where its segments lie, and its totals."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hiptrace.trace import frames, validation
from hiptrace.trace.catalog import ROW_TYPES, Note
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import Frame
from hiptrace.trace.model import LATEST_NS, Trace
from hiptrace.trace.planes import column, has_column

DAMAGE = (KeyError, TypeError, ValueError, IndexError, OverflowError, BufferError)
"""What a table raises that has the wrong columns or values."""


@dataclass(slots=True)
class Segment:
    """A run of frames that can be read with the catalog alone. The defaults are those of an unsealed one."""

    offset: int
    end_offset: int
    number: int = 0
    begun_ns: int = 0
    events: int = 0
    end_id: int = 0
    start_ns: int = -LATEST_NS
    end_ns: int = LATEST_NS


def _segment_fields(fd: int, frame: Frame) -> list[dict[str, int]]:
    """Columns that this release does not know are passed over."""
    batch = frame.read(fd)
    known = [each.name for each in dataclasses.fields(Segment) if has_column(batch, each.name)]
    columns = (column(batch, name).astype(np.int64, casting="safe").tolist() for name in known)
    return [dict(zip(known, row, strict=True)) for row in zip(*columns, strict=True)]


class TraceFile:
    """Opening reads the latest checkpoint, and only the frames' headers after it."""

    def __init__(self, path: Path, catalog: Trace | None = None) -> None:
        """A catalog is that of the file which this one has replaced, and is added to."""
        self.path = path
        self.segments: list[Segment] = []
        self.remarks: list[Note] = []
        """What reading has found. They are apart from the stored notes, which a growing file numbers."""
        self.totals: Frame | None = None
        self.summed_segments = 0
        """How many of the segments the totals cover, besides those that the file no longer has."""
        self.is_growing = True
        """False once a scan has found that nothing more will come."""
        self.is_whole = self._is_in_segment = False
        self._spare_fds: list[int] = []
        with self._opened() as fd:
            self._identity = os.fstat(fd).st_ino
            version, origin_unix_ns, checkpoint_offset = _read_header(path, fd)
            self.catalog = catalog or Trace(origin_unix_ns=origin_unix_ns)
            self._offset = self._segment_offset = frames.HEADER.size
            if version == 1:
                self._offset = frames.VERSION_1_HEADER_BYTES
                self._begin(Segment(self._offset, self._offset))
            elif self._offset <= checkpoint_offset < os.fstat(fd).st_size:
                with contextlib.suppress(*DAMAGE):
                    self._read_checkpoint(fd, frames.scan(fd, checkpoint_offset), with_catalog=True)
            self.scan(fd)
            # A flight recorder may replace its file at any time, so the first open gets this very one.
            self.is_growing |= not self.is_whole and self.was_replaced()
            if self.is_growing:
                self._spare_fds.append(os.dup(fd))
                weakref.finalize(self, _close_all, self._spare_fds)

    @property
    def lacks_its_start(self) -> bool:
        return bool(self.segments and self.segments[0].number)

    def caveats(self) -> Iterator[Note]:
        """For a reader that does not follow it."""
        name = self.path.name
        if self.is_growing:
            yield Note(f"{name} is still being recorded.")
        if self.lacks_its_start:
            yield Note(f"{name} keeps only the events from {self.segments[0].begun_ns / 1e9:,.3f} s on.")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            with self.path.open("rb", buffering=0) as file:
                yield file.fileno()
        except OSError as error:
            raise HiptraceError(f"Cannot read {self.path}: {error.strerror}. Check the path.") from error

    def is_at(self, fd: int) -> bool:
        return os.fstat(fd).st_ino == self._identity

    def open(self) -> int:
        """A descriptor, which stays good when a flight recorder replaces the file."""
        if self._spare_fds:
            return self._spare_fds.pop()
        with self._opened() as fd:
            if not self.is_at(fd):
                raise HiptraceError(f"{self.path} was replaced while it was being read. Try again.")
            return os.dup(fd)

    def was_replaced(self) -> bool:
        with contextlib.suppress(OSError):
            return self.path.stat().st_ino != self._identity
        return False

    def scan(self, fd: int) -> None:
        """Takes in what has been written since the last scan."""
        # Asked before the scan, or the writer's last frames could fall between the two.
        has_writer = frames.Presence.WRITER.is_present(fd)
        found = frames.scan(fd, self._offset)
        try:
            for frame in found if self.is_growing else ():
                if frame.table == "checkpoint":
                    self._read_checkpoint(fd, found, with_catalog=False, first=frame)
                else:
                    self._read(fd, frame)
        except DAMAGE:
            self.note_damage(self._offset)
            self.is_growing = False
        if self.is_whole:
            self.is_growing = False
        elif self.is_growing and not has_writer:
            self.is_growing = False
            if not self.was_replaced():
                self.note("is cut short: its recording or copying did not finish. It is shown up to the cut.")

    def note(self, text: str) -> None:
        self.remarks.append(Note(f"{self.path.name} {text}"))

    def note_damage(self, offset: int) -> None:
        self.note(f"is damaged after byte {offset:,}. What depends on that part is left out.")

    def _begin(self, segment: Segment) -> None:
        self.segments.append(segment)
        self._is_in_segment = True

    def _read(self, fd: int, frame: Frame) -> None:
        if frame.table in ROW_TYPES:
            self._add_to_catalog(fd, frame)
        elif frame.table == "begin":
            [fields] = _segment_fields(fd, frame)
            self._begin(Segment(self._segment_offset, frame.end, **fields))
        elif frame.table == "seal":
            [fields] = _segment_fields(fd, frame)
            self.segments[-1] = dataclasses.replace(self.segments[-1], end_offset=frame.end, **fields)
            self._is_in_segment, self._segment_offset = False, frame.end
        elif frame.table == "end":
            frame.read(fd)
            self.is_whole = True
        if self._is_in_segment:
            segment = self.segments[-1]
            segment.end_offset = frame.end
            if frame.table == "calls":
                segment.events += frame.rows
                segment.end_id += frame.rows
        self._offset = frame.end

    def _read_checkpoint(
        self, fd: int, found: Iterator[Frame], *, with_catalog: bool, first: Frame | None = None
    ) -> None:
        """One that is not yet whole changes nothing, and uses up the frames."""
        parts = [first] if first else []
        for frame in found:
            parts.append(frame)
            if frame.table == "checked":
                break
        if not parts or (parts[0].table, parts[-1].table) != ("checkpoint", "checked"):
            return
        if with_catalog:
            listed = [frame for frame in parts if frame.table == "segments"]
            segments = [Segment(**fields) for frame in listed for fields in _segment_fields(fd, frame)]
            for frame in parts:
                if frame.table in ROW_TYPES:
                    self._add_to_catalog(fd, frame)
                elif frame.table not in ("checkpoint", "segments", "totals", "checked"):
                    frame.read(fd)  # Only its checksum tells a later release's table from a damaged name.
            self.segments = segments
        self.totals = next((frame for frame in parts if frame.table == "totals"), None)
        self.summed_segments = len(self.segments) if self.totals else 0
        self._offset = self._segment_offset = parts[-1].end

    def _add_to_catalog(self, fd: int, frame: Frame) -> None:
        batch, row_type = frame.read(fd), ROW_TYPES[frame.table]
        known = [each.name for each in dataclasses.fields(row_type) if each.name in batch.schema.names]
        columns = batch.select(known).to_pydict()
        validation.check_types(frame.table, columns)
        new = [
            row_type(**dict(zip(known, each, strict=True))) for each in zip(*columns.values(), strict=True)
        ]
        validation.check_rows(self.catalog, frame.table, new)
        rows = getattr(self.catalog, frame.table)
        for index, row in zip(batch["index"].to_pylist(), new, strict=True):
            if index == len(rows):
                rows.append(row)
            elif row != rows[index]:
                rows[index] = row
                rows.amended.add(index)


def _close_all(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)


def _read_header(path: Path, fd: int) -> tuple[int, int, int]:
    header = os.pread(fd, frames.HEADER.size, 0)
    if not frames.MAGIC.startswith(header[: len(frames.MAGIC)]):
        raise HiptraceError(f"{path} is not a hiptrace file. Record one with `hiptrace run PROGRAM`.")
    _, version, origin_unix_ns, checkpoint_offset = frames.HEADER.unpack(
        header.ljust(frames.HEADER.size, b"\0")
    )
    if len(header) < (frames.VERSION_1_HEADER_BYTES if version == 1 else frames.HEADER.size):
        raise HiptraceError(f"{path} is cut short after {len(header)} bytes. Copy or record it again.")
    if version > frames.VERSION:
        raise HiptraceError(
            f"{path} has format version {version}, and this hiptrace reads up to {frames.VERSION}. "
            "Upgrade hiptrace to open it."
        )
    return version, origin_unix_ns, checkpoint_offset
