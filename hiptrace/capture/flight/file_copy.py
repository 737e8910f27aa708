"""Copies sealed segments to a new file while the recording goes on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hiptrace.trace.files import create_draft
from hiptrace.trace.model import Trace
from hiptrace.trace.trace_file import Segment
from hiptrace.trace.writer import TraceWriter


class FileCopy:
    """It has a hidden name until it is whole, and is as private as the trace."""

    def __init__(
        self, trace_path: Path, draft: Path, catalog: Trace, fd: int, segments: Sequence[Segment]
    ) -> None:
        self._draft = draft
        draft.unlink(missing_ok=True)
        self.writer = TraceWriter(create_draft(draft, trace_path), catalog.origin_unix_ns)
        self.writer.restate_catalog(catalog)
        thread = ThreadPoolExecutor(1)
        # A descriptor of its own, since the file may be replaced meanwhile.
        self._copying = thread.submit(self._copy, os.dup(fd), list(segments))
        thread.shutdown(wait=False)

    @property
    def is_ready(self) -> bool:
        return self._copying.done()

    def wait(self) -> None:
        """Raises what the copying did."""
        self._copying.result()

    def publish(self, path: Path) -> None:
        self._draft.replace(path)

    def discard(self) -> None:
        self._copying.exception()
        self._draft.unlink(missing_ok=True)
        self.writer.close()

    def _copy(self, fd: int, segments: list[Segment]) -> None:
        try:
            self.writer.copy_segments(fd, segments)
            # Or the rename would do it, and hold up the recorder.
            os.fdatasync(self.writer.fd)
        finally:
            os.close(fd)
