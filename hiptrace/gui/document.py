"""An open trace: its files, its lanes, and what arrives while it is being recorded."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from hiptrace.analysis.core import units
from hiptrace.analysis.stats.gathering import LOADED_EVENTS
from hiptrace.formats.discover.load import is_native, open_source, trace_files
from hiptrace.gui.colours import OpColours
from hiptrace.gui.index.derived import Derived
from hiptrace.gui.index.events import OPEN_END_NS, TraceIndex
from hiptrace.gui.index.lanes import Lane, LaneKey, Pick
from hiptrace.gui.pages import PAGE_EVENTS, Page, Times, load_page
from hiptrace.gui.viewport import Span
from hiptrace.trace.catalog import Note
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import Presence
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.reader import TraceReader
from hiptrace.trace.trace_file import TraceFile

_READING_SHARE = 0.55
_FOLDER_SCAN_S = 1.0
_EMPTY_NS = 10**6
_BEFORE_TRIGGER_NS = 10**8


class Document:
    def __init__(
        self, paths: Sequence[Path], progress: Progress = no_progress, times_ns: Times = (None, None)
    ) -> None:
        """Slow for a large trace. Afterwards it belongs to the GUI thread, and others get snapshots."""
        self.paths = list(paths)
        self._reader: TraceReader | None = None
        self.page: Page | None = None
        """Set where only a part of the trace is loaded."""
        self._kept_from_ns = -OPEN_END_NS
        self._scanned_at = time.monotonic()
        self._clock_offset_ns = -OPEN_END_NS
        self.derived = Derived()
        files = trace_files(paths)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if any(map(_is_being_written, files)) and all(map(is_native, files)):
                self.trace = self._follow(files, lambda share: progress(share * _READING_SHARE))
            else:
                self.trace = self._load(times_ns, lambda share: progress(share * _READING_SHARE))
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
        return bool(self._reader and self._reader.is_growing)

    @property
    def is_outgrown(self) -> bool:
        """It has followed a recording for so long that it should be opened again, at the newest part."""
        return self.is_growing and len(self.trace.events) > LOADED_EVENTS

    def _find_extent(self) -> Span:
        if self.page:
            return self.page.span
        extent = self.index.extent or Span(0, _EMPTY_NS)
        losses = [hole for hole in self.trace.holes if not hole.paused]
        return Span.between(
            max(min([extent.start_ns, *(hole.start_ns for hole in losses)]), self._kept_from_ns),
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
        assert self._reader
        if time.monotonic() - self._scanned_at > _FOLDER_SCAN_S:
            self._scanned_at = time.monotonic()
            self._find_new_files(self._reader)
        change = self._reader.read()
        self.index.update(change, is_growing=self.is_growing)
        self.extent = self._find_extent()
        return bool(len(change.new_rows) or len(change.amended_rows))

    def snapshot(self) -> Trace:
        """A trace that stays the same while a worker reads it."""
        if not self.is_growing:
            return self.trace
        # A result's times are stored before its status, so a frozen status is enough to hide them.
        events = dataclasses.replace(self.trace.events, status=self.trace.events.status.copy())
        return dataclasses.replace(self.trace.with_own_tables(), events=events)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _load(self, times_ns: Times, progress: Progress) -> Trace:
        source = open_source(self.paths, progress)
        self._kept_from_ns = source.kept_from_ns or self._kept_from_ns
        if source.event_count() <= LOADED_EVENTS or len(source.places()) < 2:
            return source.load(progress=progress)
        if times_ns == (None, None) and source.catalog.triggers:
            times_ns = source.catalog.triggers[0].start_ns - _BEFORE_TRIGGER_NS, None
        self.page = load_page(source, times_ns, progress)
        return self.page.trace

    def _follow(self, paths: list[Path], progress: Progress) -> Trace:
        files = [TraceFile(path) for path in paths]
        is_long = sum(segment.events for file in files for segment in file.segments) > LOADED_EVENTS
        self._reader = TraceReader(*files, follow=True, most_events=PAGE_EVENTS if is_long else None)
        self._reader.read(progress)
        trace = self._reader.trace
        if (kept_from_ns := self._reader.kept_from_ns) is not None:
            self._kept_from_ns = kept_from_ns
            trace.notes.append(Note(f"Only the events from {units.duration(kept_from_ns)} on are shown."))
        return trace

    def _find_new_files(self, reader: TraceReader) -> None:
        """Ranks start one after another. A file that has no header yet is found the next time."""
        known = set(reader.paths)
        with suppress(HiptraceError):
            for file in trace_files([path for path in self.paths if path.is_dir()]):
                if file not in known and is_native(file):
                    reader.add(TraceFile(file))


def _is_being_written(path: Path) -> bool:
    if not is_native(path):
        return False
    with path.open("rb") as file:
        return Presence.WRITER.is_present(file.fileno())
