"""Finds what a thread was doing while the GPU waited for its next launch."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Ints,
    chunks,
    distinct,
    gather,
    host_call_ops,
    ops_of,
    rows_of,
    split,
)
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.selection import LATEST_NS
from hiptrace.analysis.idle.causes import Cause
from hiptrace.trace.model import HostMemory, Kind, Trace

LAUNCH_LATENCY_NS = 20_000
"""Work that starts later than this after its call returned was held up on the GPU's side."""
_LAUNCH_PACE_NS = 100_000
"""Host code between two launches that is shorter than this is the cost of launching, as in a framework."""
_LOADING_LAUNCH_NS = 200_000
_CLOCK_SLACK_NS = 2_000
_WORKERS = 2


@dataclass(frozen=True)
class _Calls:
    """One thread's calls of one cause, by start."""

    row: Ints
    start_ns: Ints
    end_ns: Ints
    time: Union


class Blame:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        ops, is_call = trace.ops, host_call_ops(trace)
        holds_host = ops["blocking"] | (ops["host_memory"] == HostMemory.PAGEABLE)
        rows = {
            Cause.WAIT: rows_of(trace, is_call & ops_of(trace, Kind.WAIT)),
            Cause.BLOCKING_COPY: rows_of(trace, is_call & ops_of(trace, Kind.COPY, Kind.FILL) & holds_host),
            Cause.ALLOCATION: rows_of(trace, is_call & ops_of(trace, Kind.ALLOC, Kind.FREE)),
            Cause.CODE_LOADING: np.concatenate(
                [rows_of(trace, is_call & ops_of(trace, Kind.LOAD)), _loading_launches(trace)]
            ),
            Cause.RUNTIME_CALL: rows_of(trace, is_call & ops_of(trace, Kind.CALL, Kind.STREAM_WAIT)),
        }
        self._calls = {
            cause: {thread: self._ordered(part) for thread, part in self._by_thread(each).items()}
            for cause, each in rows.items()
        }

    def _by_thread(self, rows: Ints) -> dict[int, Ints]:
        thread = gather(self._trace.ops["thread"], gather(self._trace.events.op, rows))
        return {index: rows[part] for index, part in split(thread).items()}

    def _ordered(self, rows: Ints) -> _Calls:
        events = self._trace.events
        rows = gather(rows, np.argsort(gather(events.call_start_ns, rows), kind="stable"))
        start_ns, end_ns = gather(events.call_start_ns, rows), gather(events.call_end_ns, rows)
        return _Calls(rows, start_ns, end_ns, union(start_ns, end_ns))

    @cached_property
    def _in_runtime(self) -> dict[int, Union]:
        events = self._trace.events
        return {
            thread: union(gather(events.call_start_ns, rows), gather(events.call_end_ns, rows))
            for thread, rows in self._by_thread(rows_of(self._trace, host_call_ops(self._trace))).items()
        }

    def assign(
        self, thread: int, start_ns: Ints, end_ns: Ints, launch: Ints
    ) -> tuple[NDArray[np.uint8], Ints]:
        """The cause that took most of each gap, and its call. Launch is the call whose work ends the gap."""
        blamed = launch.copy()
        with ThreadPoolExecutor(_WORKERS) as pool:
            causes = pool.map(
                lambda part: self._assign(thread, start_ns[part], end_ns[part], blamed[part]),
                chunks(len(launch)),
            )
            return np.concatenate(list(causes)), blamed

    def _assign(self, thread: int, start_ns: Ints, end_ns: Ints, blamed: Ints) -> NDArray[np.uint8]:
        returned_ns = gather(self._trace.events.call_end_ns, blamed)
        is_held = end_ns - returned_ns > LAUNCH_LATENCY_NS
        host_end_ns = np.where(is_held, np.maximum(returned_ns, start_ns), end_ns)
        shares = {Cause.DISPATCH: end_ns - host_end_ns, Cause.HOST_WORK: np.zeros_like(start_ns)}
        launched_ns = np.clip(gather(self._trace.events.call_start_ns, blamed), start_ns, host_end_ns)
        long = np.flatnonzero(launched_ns - start_ns > _LAUNCH_PACE_NS)
        if len(long):
            first_ns, last_ns = start_ns[long], launched_ns[long]
            outside_ns = last_ns - first_ns - self._in_runtime[thread].within(first_ns, last_ns)
            shares[Cause.HOST_WORK][long] = outside_ns * (outside_ns > _LAUNCH_PACE_NS)
        present = {cause: calls[thread] for cause, calls in self._calls.items() if thread in calls}
        for cause, calls in present.items():
            shares[cause] = calls.time.within(start_ns, host_end_ns)
        launching_ns = end_ns - start_ns - sum(shares.values())

        # If the GPU ran dry while the host was held in a call, starting it again is that call's cost too.
        for cause, calls in present.items():
            last = np.searchsorted(calls.start_ns, start_ns) - 1
            ran_dry = (last >= 0) & (calls.end_ns[last] >= start_ns - _CLOCK_SLACK_NS)
            # A launch-bound loop is full of short calls, and the GPU runs dry in whichever comes next.
            least_ns = _LAUNCH_PACE_NS if cause == Cause.RUNTIME_CALL else _CLOCK_SLACK_NS
            ran_dry &= calls.end_ns[last] - calls.start_ns[last] > least_ns
            shares[cause] += launching_ns * ran_dry
            launching_ns *= ~ran_dry

        causes, most_ns = np.full(len(blamed), Cause.LAUNCHING, np.uint8), launching_ns
        for cause, share_ns in shares.items():
            causes[share_ns > most_ns] = cause
            most_ns = np.maximum(most_ns, share_ns)
        for cause, calls in present.items():
            own = np.flatnonzero(causes == cause.value)
            last = np.searchsorted(calls.start_ns, host_end_ns[own]) - 1
            if cause == Cause.RUNTIME_CALL and len(own):
                last = _longest(
                    calls, np.maximum(np.searchsorted(calls.start_ns, start_ns[own]) - 1, 0), last
                )
            blamed[own] = calls.row[last]
        return causes


def _longest(calls: _Calls, first: Ints, last: Ints) -> Ints:
    """The place of the longest call in each run of calls."""
    counts = np.maximum(last - first, 0) + 1
    bounds = np.cumsum(counts) - counts
    places = np.repeat(last - counts + 1 - bounds, counts) + np.arange(counts.sum())
    length_ns = calls.end_ns[places] - calls.start_ns[places]
    is_longest = length_ns == np.repeat(np.maximum.reduceat(length_ns, bounds), counts)
    return np.maximum.reduceat(np.where(is_longest, places, places.min()), bounds)


def _loading_launches(trace: Trace) -> Ints:
    """A kernel's code is loaded by its first launch on a device, which then takes long."""
    events, ops = trace.events, trace.ops
    is_launch = ops_of(trace, Kind.KERNEL) & host_call_ops(trace)
    rows = np.flatnonzero(events.call_end_ns - events.call_start_ns > _LOADING_LAUNCH_NS)
    rows = rows[is_launch[events.op[rows]]]
    if not len(rows):
        return rows
    firsts, kernel = distinct(ops["name"], ops["device"])
    first_ns = np.full(len(firsts), LATEST_NS)
    for part in chunks(len(events)):
        np.minimum.at(first_ns, kernel[events.op[part]], events.call_start_ns[part])
    own_kernel = gather(kernel, events.op[rows])
    is_first = events.call_start_ns[rows] == first_ns[own_kernel]
    return np.compress(is_first, rows)
