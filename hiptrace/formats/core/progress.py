"""Divides one Progress among the steps of some work."""

from __future__ import annotations

from hiptrace.trace.model import Progress


def part_of(progress: Progress, start: float, share: float) -> Progress:
    return lambda done: progress(start + done * share)
