"""Drops the oldest segments of the file, by copying the others to a new one that then takes its name."""

from __future__ import annotations

import threading
from pathlib import Path

from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.flight.file_copy import FileCopy
from hiptrace.capture.options import Keep
from hiptrace.trace.trace_file import Segment

_SEGMENTS_KEPT = 8
# A file of limited size is cut from the first share of its limit to the second.
_FULL_SHARE, _TRIMMED_SHARE = 0.75, 0.5
# From this share on, the recorder waits for a slow disk.
_WAITING_SHARE = 0.85


class Trimmer:
    def __init__(self, builder: TraceBuilder, keep: Keep) -> None:
        self._builder, self._keep = builder, keep
        self._copy: FileCopy | None = None
        self._copied_until = 0
        """The number of the first segment that the copy lacks."""

    @property
    def is_segment_full(self) -> bool:
        builder, keep = self._builder, self._keep
        if keep.size_bytes:
            return builder.new_events > 0 and builder.writer.segment_bytes >= keep.size_bytes / _SEGMENTS_KEPT
        return (
            builder.new_events > 0
            and builder.now_ns() - builder.begun_ns >= (keep.span_ns or 0) / _SEGMENTS_KEPT
        )

    def wanted(self) -> list[Segment]:
        """The newest sealed segments. Time counts back from the last, so that a hang drops nothing."""
        segments, keep = self._builder.writer.segments, self._keep
        first = max(len(segments) - 1, 0)
        if keep.size_bytes:
            while (
                first
                and segments[-1].end_offset - segments[first - 1].offset <= keep.size_bytes * _TRIMMED_SHARE
            ):
                first -= 1
        else:
            while first and segments[-1].begun_ns - segments[first].begun_ns < (keep.span_ns or 0):
                first -= 1
        return segments[first:]

    @property
    def is_due(self) -> bool:
        writer, wanted = self._builder.writer, self.wanted()
        if self._copy or len(wanted) == len(writer.segments):
            return False
        if self._keep.size_bytes:
            return writer.size_bytes >= self._keep.size_bytes * _FULL_SHARE
        return 2 * (len(writer.segments) - len(wanted)) >= len(wanted)

    def begin(self, path: Path) -> None:
        builder, wanted = self._builder, self.wanted()
        draft = path.with_name(f".{path.name}.next")
        self._copy = FileCopy(path, draft, builder.catalog, builder.writer.fd, wanted)
        self._copied_until = wanted[-1].number + 1

    def step(self, path: Path) -> None:
        limit_bytes = self._keep.size_bytes
        must_wait = limit_bytes and self._builder.writer.size_bytes >= limit_bytes * _WAITING_SHARE
        if self._copy and (self._copy.is_ready or must_wait):
            self._builder.seal(between=lambda: self._swap(path))

    def close(self) -> None:
        if self._copy:
            self._copy.discard()

    def _swap(self, path: Path) -> None:
        copy, self._copy, builder = self._copy, None, self._builder
        assert copy
        old = builder.writer
        try:
            copy.wait()
            copy.writer.copy_segments(
                old.fd, [each for each in old.segments if each.number >= self._copied_until]
            )
            builder.write_checkpoint(copy.writer)
            copy.publish(path)
        except OSError:
            copy.discard()
            raise
        builder.replace_writer(copy.writer)
        # Freeing a large file's blocks takes long.
        threading.Thread(target=old.close).start()
