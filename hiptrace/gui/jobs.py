"""Work off the GUI thread."""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Progress

_LONG_S = 0.3


def _release_memory() -> None:
    """The allocator keeps what each worker thread freed, which after a large analysis is over 100 MiB."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _CancelledError(Exception):
    pass


class Job:
    def __init__(self, label: str) -> None:
        self.label = label
        self.share = 0.0
        self.is_cancelled = self.is_done = False
        self.worked_s = 0.0
        self._queued_at = time.monotonic()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._queued_at

    def cancel(self) -> None:
        """Its result is dropped, and it ends the next time that it reports progress."""
        self.is_cancelled = not self.is_done

    def report(self, share: float) -> None:
        if self.is_cancelled:
            raise _CancelledError
        self.share = share


class Jobs(QObject):
    """Runs one job at a time, in order, so that the memory of two analyses never adds up."""

    changed = Signal()
    failed = Signal(str, str)
    _ended = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._pool = ThreadPoolExecutor(1)
        self._jobs: list[Job] = []
        self._ended.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def running(self) -> list[Job]:
        return [job for job in self._jobs if not job.is_cancelled and not job.is_done]

    def start[Result](
        self, label: str, work: Callable[[Progress], Result], then: Callable[[Result], Any]
    ) -> Job:
        """`then` gets the result on the GUI thread. The label says what is being done, as in "Opening x"."""
        job = Job(label)

        def run() -> None:
            began = time.monotonic()
            try:
                job.report(0)
                ending: tuple[Any, Any] = then, work(job.report)
            except Exception as error:
                ending = None, error
            job.worked_s = time.monotonic() - began
            self._ended.emit((job, *ending))
            if job.worked_s > _LONG_S:
                _release_memory()

        self._jobs.append(job)
        self._pool.submit(run)
        self.changed.emit()
        return job

    def cancel_all(self) -> None:
        for job in self._jobs:
            job.cancel()
        self.changed.emit()

    def wait(self) -> None:
        self._pool.shutdown()

    def _deliver(self, ending: tuple[Job, Callable[[Any], Any] | None, Any]) -> None:
        job, then, result = ending
        try:
            if job.is_cancelled:
                return
            job.is_done = True
            if then is not None:
                then(result)
            elif isinstance(result, HiptraceError):
                self.failed.emit(job.label, str(result))
            else:
                sys.excepthook(type(result), result, result.__traceback__)
                self.failed.emit(job.label, f"This is a fault in hiptrace: {result!r}")
        finally:
            self._jobs.remove(job)
            self.changed.emit()
