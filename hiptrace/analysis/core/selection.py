"""The part of a trace that a question is about."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    events_of,
    launcher_of,
    ops_named,
    ops_of,
    rows_of,
    split,
)
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.stacks import ops_under
from hiptrace.analysis.core.threads import calls_by_thread
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import LATEST_NS, Kind, Status, Trace

__all__ = ["EARLIEST_NS", "EVERYTHING", "LATEST_NS", "Selection", "overlaps", "untimed_extents"]

EARLIEST_NS = -LATEST_NS


@dataclass(frozen=True)
class Selection:
    """An event is selected, whole, if it overlaps the window."""

    from_ns: int | None = None
    to_ns: int | None = None
    kernel: str | None = None
    """A regular expression, searched for in each of a kernel's names. It leaves out all but those kernels."""
    under: str | None = None
    """A regular expression. It leaves only the calls made under a frame, operator or range that has it."""
    step: str | None = None
    """A regular expression for the ranges that are steps. It leaves nothing out."""
    range_times: dict[int, Union] | None = field(default=None, compare=False)
    """By thread: those ranges, for a trace that is read in pieces, which may each lack them."""

    @property
    def is_filtered(self) -> bool:
        return self.kernel is not None or self.under is not None

    @property
    def window(self) -> tuple[int, int]:
        return (
            EARLIEST_NS if self.from_ns is None else self.from_ns,
            LATEST_NS if self.to_ns is None else self.to_ns,
        )

    def ops(self, trace: Trace) -> Mask:
        if self.kernel is None:
            return np.ones(len(trace.ops), bool)
        search = _compiled(self.kernel).search
        return ops_named(trace, lambda name: any(map(search, (name.short, name.full, name.mangled))))

    def mask(self, trace: Trace, *, by_call: bool = False) -> Mask:
        """Timed events are placed by their GPU interval unless by_call is set, and others by their call.

        Work that never ended, and a call that never returned, go on for ever.
        """
        events, mask = trace.events, events_of(trace, self.ops(trace))
        if self.under is not None:
            mask &= self._is_under(trace, self.under)
        if self.from_ns is None and self.to_ns is None:
            return mask
        if by_call:
            end_ns = np.where(events.is_open(), LATEST_NS, events.call_end_ns)
            return mask & overlaps(events.call_start_ns, end_ns, *self.window)
        inside = overlaps(events.gpu_start_ns, events.gpu_end_ns, *self.window)
        others = np.flatnonzero(events.status != Status.TIMED.value)
        inside[others] = overlaps(*untimed_extents(trace, others), *self.window)
        return mask & inside

    def range_ops(self, trace: Trace) -> Mask:
        """Which ops are ranges that `under` matches."""
        search, is_range = _compiled(self.under or "").search, ops_of(trace, Kind.RANGE)
        names = np.unique(trace.ops["name"][is_range]).tolist()
        matching = [name for name in names if search(name_of(trace, name).full)]
        return is_range & np.isin(trace.ops["name"], matching)

    def times_in_ranges(self, trace: Trace) -> dict[int, Union]:
        events, rows = trace.events, rows_of(trace, self.range_ops(trace))
        end_ns = np.where(events.is_open(rows), LATEST_NS, events.call_end_ns[rows])
        by_thread = split(trace.ops["thread"][events.op[rows]])
        return {
            each: union(events.call_start_ns[rows[part]], end_ns[part]) for each, part in by_thread.items()
        }

    def _is_under(self, trace: Trace, pattern: str) -> Mask:
        events, search = trace.events, _compiled(pattern).search
        calls = launcher_of(trace, np.arange(len(events)))
        has_frame = events_of(trace, ops_under(trace, trace.ops, lambda site: search(str(site))))
        is_under: Mask = has_frame | has_frame[calls]
        range_times = self.times_in_ranges(trace) if self.range_times is None else self.range_times
        for thread, part in calls_by_thread(trace, calls).items() if range_times else ():
            if thread in range_times:
                called_ns = events.call_start_ns[calls[part]]
                is_under[part] |= range_times[thread].within(called_ns, called_ns + 1) > 0
        # A replay counts as the work inside it, which may be all that matches.
        is_under[calls[is_under]] = True
        return is_under


EVERYTHING = Selection()


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise HiptraceError(
            f"{pattern!r} is not a regular expression: {error}. Put \\ before a literal ( [ * or +."
        ) from error


def untimed_extents(trace: Trace, rows: Ints) -> tuple[Ints, Ints]:
    """Where events that have no GPU interval are placed."""
    events, calls = trace.events, launcher_of(trace, rows)
    is_unfinished = events.status[rows] == Status.UNFINISHED.value
    return events.call_start_ns[calls], np.where(is_unfinished, LATEST_NS, events.call_end_ns[calls])


def overlaps(start_ns: Ints, end_ns: Ints, from_ns: int, to_ns: int) -> Mask:
    """An instant at the start of the window is in it; an interval that ends there is not."""
    return (start_ns < to_ns) & ((end_ns > from_ns) | (start_ns >= from_ns))
