"""Dumps the processes of a recording for its closing words."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable

import numpy as np

from hiptrace.capture.recorder import Recorder
from hiptrace.trace.model import Kind

_FIRST_PATIENCE_S, _MOST_PATIENCE_S = 2.0, 60.0
_LOOK_EVERY_S = 0.25


class Dumper:
    """`hiptrace dump` in a process of its own, since a recorder has threads and must not stop to wait."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this does.
        command = [sys.executable, "-P", "-m", "hiptrace", "dump", *map(str, pids)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=self._output, stderr=subprocess.STDOUT
        )

    @property
    def is_done(self) -> bool:
        return self._process.poll() is not None

    def text(self) -> str:
        self._process.wait()
        self._output.seek(0)
        return self._output.read().decode(errors="replace").rstrip()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._output.close()


class HangWatch:
    """Takes the stacks while a program hangs, because the signal that ends it leaves none to read."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._patience_s = _FIRST_PATIENCE_S
        self._dumper: Dumper | None = None
        self._has_dumped = False
        self._call_count = self._open_count = self._process_count = 0
        self._looked_s = self._progressed_s = time.monotonic()

    def look(self) -> bool:
        """Whether the program has made progress since the last look."""
        now_s, builder = time.monotonic(), self._recorder.builder
        call_count = builder.event_count - builder.sample_count
        if now_s - self._looked_s < _LOOK_EVERY_S and call_count == self._call_count:
            return False
        self._looked_s, pids = now_s, list(self._recorder.traced_processes)
        has_progressed = call_count != self._call_count
        if not has_progressed:
            kinds = builder.catalog.ops["kind"][builder.open_events().events.op]
            open_count = int(np.count_nonzero(kinds != Kind.RANGE))
            # What a process leaves open by ending is no progress.
            has_progressed = open_count != self._open_count and len(pids) >= self._process_count
            self._open_count, self._process_count = open_count, len(pids)
        self._call_count = call_count
        if has_progressed:
            self._start_afresh(now_s)
        elif self._open_count and not self._has_dumped and now_s - self._progressed_s > self._patience_s:
            self._has_dumped = True
            try:
                self._dumper = Dumper(pids)
            except OSError:
                return False  # The recording matters more.
        return has_progressed

    def take_report(self) -> str:
        """Empty unless the program has made no progress since a dump that is ready. Each is given once."""
        if not self._dumper or not self._dumper.is_done:
            return ""
        text = self._dumper.text()
        self.close()
        return (
            f"the program has made no progress. Its stacks after {self._patience_s:.0f} s of that:\n{text}\n"
        )

    def close(self) -> None:
        if self._dumper:
            self._dumper.close()
        self._dumper = None

    def _start_afresh(self, now_s: float) -> None:
        if self._has_dumped:
            # It was only a long wait, and such a program has more of them.
            self._patience_s = min(2 * self._patience_s, _MOST_PATIENCE_S)
        self._progressed_s, self._has_dumped = now_s, False
        self.close()
