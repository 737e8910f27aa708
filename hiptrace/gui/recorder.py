"""Recording is another process's work, so that nothing the viewer does can harm a program or its trace."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import HEADER, STOP_SIGNAL
from hiptrace.trace.model import Progress, no_progress

HIPTRACE = [sys.executable, "-P", "-m", "hiptrace"]
_SHOWN_OUTPUT_BYTES = 1 << 16
_REASON_CHARACTERS = 1000
_POLL_S = 0.02


class RecorderProcess:
    """A `hiptrace run` or `hiptrace attach` that writes path."""

    def __init__(self, path: Path, pid: int, log: Path | None = None) -> None:
        self.path, self.log = path, log
        self._process: psutil.Process | None = None
        with suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)

    @classmethod
    def start(cls, verb: str, arguments: Sequence[str], name: str, folder: Path) -> RecorderProcess:
        """It has its own session and writes to a file, never a pipe, so it outlives the viewer unharmed."""
        stem = re.sub(r"[^\w.-]", "_", name) + time.strftime("-%Y%m%d-%H%M%S")
        path, log = folder.resolve() / f"{stem}.hiptrace", folder.resolve() / f"{stem}.log"
        try:
            with log.open("xb") as output:
                child = subprocess.Popen(
                    [*HIPTRACE, verb, "-o", str(path), *arguments],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            raise HiptraceError(
                f"Cannot write in {folder}: {error.strerror}. Choose another folder."
            ) from error
        return cls(path, child.pid, log)

    @property
    def is_running(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return bool(self._process and self._process.status() != psutil.STATUS_ZOMBIE)
        return False

    @property
    def has_begun(self) -> bool:
        return self.path.exists() and self.path.stat().st_size >= HEADER.size

    def stop(self) -> None:
        """Ends the recording. The program runs on."""
        # Until it has begun, the signal would find no handler and kill it.
        if self._process and self.has_begun:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(STOP_SIGNAL)

    def wait_for_beginning(self, progress: Progress) -> None:
        while True:
            was_running = self.is_running
            if self.has_begun:
                return
            if not was_running:
                raise HiptraceError(
                    self.output()[-_REASON_CHARACTERS:].strip() or f"{self.path} was never written."
                )
            progress(0)
            time.sleep(_POLL_S)

    def stop_once_begun(self) -> None:
        def wait_and_stop() -> None:
            with suppress(HiptraceError):
                self.wait_for_beginning(no_progress)
                self.stop()

        threading.Thread(target=wait_and_stop).start()

    def output(self) -> str:
        """The end of what the program and its recorder have printed."""
        if self.log is None or not self.log.exists():
            return ""
        with self.log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _SHOWN_OUTPUT_BYTES, 0))
            return file.read().decode(errors="replace")
