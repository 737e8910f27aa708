"""Names and creates the file that a recording goes to."""

from __future__ import annotations

import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from hiptrace.capture.clocks import read_clocks
from hiptrace.capture.processes import rank_of
from hiptrace.trace import frames
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.files import create_draft


def expand(template: str | None, program: str, pid: int) -> Path:
    """Fills in {host}, {rank}, {pid} and {program}. With no rank, the pid keeps the files apart."""
    rank = rank_of(pid) if rank_of(os.getpid()) is None else rank_of(os.getpid())
    values = {
        "host": socket.gethostname(),
        "rank": pid if rank is None else rank,
        "pid": pid,
        "program": re.sub(r"[^\w.+-]", "_", program).lstrip("-"),
    }
    pattern = r"\{(" + "|".join(values) + r")\}"
    path = Path(re.sub(pattern, lambda match: str(values[match[1]]), template or "{program}-{pid}.hiptrace"))
    if template and re.search(pattern, template):
        # Under a launcher, no one may have made the folder on this node.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _unwritable(path, error) from error
    return path


def check_replaceable(path: Path, force: bool) -> None:
    if os.path.lexists(path) and not path.is_file():
        raise HiptraceError(f"{path} is not a regular file. Name a file with -o.")
    if os.path.lexists(path) and not force:
        raise HiptraceError(f"{path} exists. Name another file with -o, or replace it with --force.")


@dataclass
class OutputFile:
    """An older file gives way only once the recording has really begun."""

    path: Path
    fd: int
    origin_ns: int
    """The trace's time 0, on the monotonic clock."""
    origin_unix_ns: int
    _written_path: Path

    @classmethod
    def create(cls, path: Path, force: bool, stands_for: Path | None = None) -> OutputFile:
        """stands_for: the export that it will become, whose permissions it takes."""
        try:
            check_replaceable(path, force)
            written = path.resolve().with_name(f".hiptrace-{os.getpid()}") if path.exists() else path
            fd = create_draft(written, stands_for or path)
        except OSError as error:
            raise _unwritable(path, error) from error
        output = cls(path, fd, *read_clocks(), written)
        try:
            frames.begin(fd, output.origin_unix_ns)
        except OSError as error:
            output.discard()
            raise _unwritable(path, error) from error
        return output

    @property
    def is_kept(self) -> bool:
        return self._written_path == self.path

    def keep(self) -> None:
        if not self.is_kept:
            self._written_path.replace(self.path.resolve())
            self._written_path = self.path

    def discard(self) -> None:
        self._written_path.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> HiptraceError:
    return HiptraceError(f"Cannot write {path}: {error.strerror}. Name another file with -o.")
