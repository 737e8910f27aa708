"""The part of a trace that a question is about."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, events_of, launcher_of, ops_named
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import LATEST_NS, Status, Trace

__all__ = ["EARLIEST_NS", "EVERYTHING", "LATEST_NS", "Selection", "overlaps", "untimed_extents"]

EARLIEST_NS = -LATEST_NS


@dataclass(frozen=True)
class Selection:
    """An event is selected, whole, if it overlaps the window."""

    from_ns: int | None = None
    to_ns: int | None = None
    kernel: str | None = None
    """A regular expression, searched for in each of a kernel's names. It leaves out all but those kernels."""

    @property
    def window(self) -> tuple[int, int]:
        return (
            EARLIEST_NS if self.from_ns is None else self.from_ns,
            LATEST_NS if self.to_ns is None else self.to_ns,
        )

    def ops(self, trace: Trace) -> Mask:
        if self.kernel is None:
            return np.ones(len(trace.ops), bool)
        try:
            search = re.compile(self.kernel).search
        except re.error as error:
            raise HiptraceError(
                f"{self.kernel!r} is not a regular expression: {error}. Put \\ before a literal ( [ * or +."
            ) from error
        return ops_named(trace, lambda name: any(map(search, (name.short, name.full, name.mangled))))

    def mask(self, trace: Trace, *, by_call: bool = False) -> Mask:
        """Timed events are placed by their GPU interval unless by_call is set, and others by their call.

        Work that never ended, and a call that never returned, go on for ever.
        """
        events, mask = trace.events, events_of(trace, self.ops(trace))
        if self.from_ns is None and self.to_ns is None:
            return mask
        if by_call:
            end_ns = np.where(events.is_open(), LATEST_NS, events.call_end_ns)
            return mask & overlaps(events.call_start_ns, end_ns, *self.window)
        inside = overlaps(events.gpu_start_ns, events.gpu_end_ns, *self.window)
        others = np.flatnonzero(events.status != Status.TIMED.value)
        inside[others] = overlaps(*untimed_extents(trace, others), *self.window)
        return mask & inside


EVERYTHING = Selection()


def untimed_extents(trace: Trace, rows: Ints) -> tuple[Ints, Ints]:
    """Where events that have no GPU interval are placed."""
    events, calls = trace.events, launcher_of(trace, rows)
    is_unfinished = events.status[rows] == Status.UNFINISHED.value
    return events.call_start_ns[calls], np.where(is_unfinished, LATEST_NS, events.call_end_ns[calls])


def overlaps(start_ns: Ints, end_ns: Ints, from_ns: int, to_ns: int) -> Mask:
    """An instant at the start of the window is in it; an interval that ends there is not."""
    return (start_ns < to_ns) & ((end_ns > from_ns) | (start_ns >= from_ns))
