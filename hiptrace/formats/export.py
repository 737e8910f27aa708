"""Writes a trace in the format that its suffix names."""

from __future__ import annotations

from pathlib import Path

from hiptrace.trace.model import Progress, Trace, no_progress

SUFFIXES = (".json", ".json.gz", ".csv", ".parquet")


def export(
    trace: Trace,
    path: Path,
    *,
    progress: Progress = no_progress,
    start_ns: int | None = None,
    end_ns: int | None = None,
    force: bool = False,
) -> list[Path]:
    """Returns the files written: path, or one for each rank where path holds "{rank}"."""
    raise NotImplementedError
