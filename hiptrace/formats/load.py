"""Opens files and folders as one trace."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import MAGIC
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.reader import read_trace


def is_native(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def trace_files(paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        found = sorted(filter(is_native, path.rglob("*"))) if path.is_dir() else [path]
        if not found:
            raise HiptraceError(f"{path} holds no trace. Name a trace file, or a folder that has some.")
        files += found
    return files


def load(paths: Sequence[Path], progress: Progress = no_progress) -> Trace:
    return merge([read_trace(path, progress) for path in trace_files(paths)])
