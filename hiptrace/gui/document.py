"""An open trace: its files, its lanes, and what arrives while it is being recorded."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hiptrace.formats.discover.load import is_native, load, trace_files
from hiptrace.gui.colours import OpColours
from hiptrace.gui.index.derived import Derived
from hiptrace.gui.index.events import OPEN_END_NS, TraceIndex
from hiptrace.gui.index.lanes import Lane, LaneKey, Pick
from hiptrace.gui.viewport import Span
from hiptrace.trace.catalog import ROW_TYPES, Rows
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import Presence
from hiptrace.trace.joined import JoinedTrace
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.reader import Change, TraceReader

_READING_SHARE = 0.55
_FOLDER_SCAN_S = 1.0
_EMPTY_NS = 10**6


class Document:
    def __init__(self, paths: Sequence[Path], progress: Progress = no_progress) -> None:
        """Slow for a large trace. Afterwards it belongs to the GUI thread, and others get snapshots."""
        self.paths = list(paths)
        self._readers: list[TraceReader] = []
        self._joined: JoinedTrace | None = None
        self._scanned_at = time.monotonic()
        self._clock_offset_ns = -OPEN_END_NS
        self.derived = Derived()
        files = trace_files(paths)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if any(map(_is_being_written, files)) and all(map(is_native, files)):
                self.trace = self._follow(files, lambda share: progress(share * _READING_SHARE))
            else:
                self.trace = load(paths, lambda share: progress(share * _READING_SHARE))
            self.colours = OpColours(self.trace)
            self.index = TraceIndex(
                self.trace,
                is_growing=self.is_growing,
                progress=lambda share: progress(_READING_SHARE + share * (1 - _READING_SHARE)),
            )
            on_failure.pop_all()
        self.extent = self._find_extent()

    @property
    def title(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return self.paths[0].resolve().name + more

    @property
    def is_growing(self) -> bool:
        return any(reader.is_growing for reader in self._readers)

    def _find_extent(self) -> Span:
        extent = self.index.extent or Span(0, _EMPTY_NS)
        losses = [hole for hole in self.trace.holes if not hole.paused]
        return Span.between(
            min([extent.start_ns, *(hole.start_ns for hole in losses)]),
            max([extent.end_ns, *(hole.end_ns for hole in losses)]),
        )

    def now_ns(self) -> int:
        """The trace's clock, which runs on while a program is silent. It is set by the freshest event."""
        if self.index.extent is None:
            return 0
        self._clock_offset_ns = max(self._clock_offset_ns, self.extent.end_ns - time.monotonic_ns())
        return time.monotonic_ns() + self._clock_offset_ns

    def lane(self, key: LaneKey) -> Lane | None:
        return self.index.lanes.get(key) or self.derived.lanes.get(key)

    def span_of(self, pick: Pick) -> Span:
        """What is still open ends where the trace does."""
        span = (self.derived.lanes.get(pick.key) or self.index.lane(pick.key)).span_of(pick.id)
        return Span(span.start_ns, self.extent.end_ns) if span.end_ns == OPEN_END_NS else span

    def poll(self) -> bool:
        """Takes in what was written since the last call. Returns whether any event is new or changed."""
        if time.monotonic() - self._scanned_at > _FOLDER_SCAN_S:
            self._scanned_at = time.monotonic()
            self._find_new_files()
        change = self._read(no_progress)
        self.index.update(change, is_growing=self.is_growing)
        self.extent = self._find_extent()
        return bool(len(change.new_rows) or len(change.amended_rows))

    def snapshot(self) -> Trace:
        """A trace that stays the same while a worker reads it."""
        if not self.is_growing:
            return self.trace
        # A result's times are stored before its status, so a frozen status is enough to hide them.
        events = dataclasses.replace(self.trace.events, status=self.trace.events.status.copy())
        tables: dict[str, Any] = {table: Rows(getattr(self.trace, table)) for table in ROW_TYPES}
        return dataclasses.replace(self.trace, events=events, **tables)

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()

    def _follow(self, files: list[Path], progress: Progress) -> Trace:
        if files == self.paths and len(files) == 1:
            self._readers.append(TraceReader(files[0], follow=True))
        else:
            self._readers.extend(TraceReader(file, follow=True) for file in files)
            origins_ns = (reader.trace.origin_unix_ns for reader in self._readers)
            self._joined = JoinedTrace(min(filter(None, origins_ns), default=0))
        self._read(progress)
        return (self._joined or self._readers[0]).trace

    def _read(self, progress: Progress) -> Change:
        if self._joined is None:
            return self._readers[0].read(progress)
        growing = [reader for reader in self._readers if reader.is_growing]
        return self._joined.add([(reader.trace, reader.read(progress)) for reader in growing])

    def _find_new_files(self) -> None:
        """Ranks start one after another. A file that has no header yet is found the next time."""
        known = {reader.path for reader in self._readers}
        with suppress(HiptraceError):
            for file in trace_files([path for path in self.paths if path.is_dir()]):
                if file not in known and is_native(file):
                    self._readers.append(TraceReader(file, follow=True))


def _is_being_written(path: Path) -> bool:
    if not is_native(path):
        return False
    with path.open("rb") as file:
        return Presence.WRITER.is_present(file.fileno())
