"""Ties the monotonic clock, by which events are stamped, to the wall clock, by which traces are joined."""

from __future__ import annotations

import time

_READINGS = 5


def read_clocks() -> tuple[int, int]:
    """The monotonic time and the Unix time of one moment, in ns.

    A first reading takes tens of microseconds, and any may lose its CPU, so the quickest of several counts.
    """
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(_READINGS)]
    before_ns, unix_ns, after_ns = min(readings, key=lambda each: each[2] - each[0])
    return (before_ns + after_ns) // 2, unix_ns
