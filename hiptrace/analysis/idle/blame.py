"""Finds what a thread was doing while the GPU waited for its next launch."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    chunks,
    distinct,
    gather,
    host_call_ops,
    ops_of,
    places_in_runs,
    rows_by,
    rows_of,
)
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS
from hiptrace.analysis.idle.causes import Cause
from hiptrace.trace.model import HostMemory, Kind, Trace

LAUNCH_LATENCY_NS = 20_000
"""Work that starts later than this after its call returned was held up on the GPU's side."""
LAUNCH_PACE_NS = 100_000
"""Host code between two launches that is shorter than this is the cost of launching, as in a framework."""
_LOADING_LAUNCH_NS = 200_000
CLOCK_SLACK_NS = 2_000
LONGEST_DISPATCH_NS = 1_000_000
"""Queued work that takes longer than this to start was held by something that the trace does not show."""
_WORKERS = 2
_CALL_CAUSES = {
    Cause.WAIT: (Kind.WAIT,),
    Cause.BLOCKING_COPY: (),
    Cause.ALLOCATION: (Kind.ALLOC, Kind.FREE),
    Cause.CODE_LOADING: (Kind.LOAD,),
    Cause.RUNTIME_CALL: (Kind.CALL, Kind.STREAM_WAIT),
}


def holding_ops(trace: Trace) -> Mask:
    """Which ops are copies or fills that hold their thread."""
    holds_host: Mask = trace.ops["blocking"] | (trace.ops["host_memory"] == HostMemory.PAGEABLE)
    return ops_of(trace, Kind.COPY, Kind.FILL) & holds_host


def call_causes(trace: Trace) -> NDArray[np.uint8]:
    """By op: what time in its call is put down to."""
    causes = np.where(holding_ops(trace), Cause.BLOCKING_COPY, Cause.LAUNCHING).astype(np.uint8)
    for cause, kinds in _CALL_CAUSES.items():
        causes[ops_of(trace, *kinds)] = cause
    return causes


@dataclass(frozen=True)
class _Calls:
    """One thread's calls of one cause, by start."""

    row: Ints
    start_ns: Ints
    end_ns: Ints
    time: Union


class Blame:
    def __init__(self, trace: Trace, earlier_ops: Mask | None = None) -> None:
        self._trace = trace
        causes, is_call = call_causes(trace), host_call_ops(trace)
        rows = {cause: rows_of(trace, is_call & (causes == cause)) for cause in _CALL_CAUSES}
        rows[Cause.CODE_LOADING] = np.append(rows[Cause.CODE_LOADING], loading_launches(trace, earlier_ops))
        self._calls = {
            cause: {thread: self._ordered(part) for thread, part in self._by_thread(each).items()}
            for cause, each in rows.items()
        }

    def _by_thread(self, rows: Ints) -> dict[int, Ints]:
        return rows_by(self._trace, self._trace.ops["thread"], rows)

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
        long = np.flatnonzero(launched_ns - start_ns > LAUNCH_PACE_NS)
        if len(long):
            first_ns, last_ns = start_ns[long], launched_ns[long]
            outside_ns = last_ns - first_ns - self._in_runtime[thread].within(first_ns, last_ns)
            shares[Cause.HOST_WORK][long] = outside_ns * (outside_ns > LAUNCH_PACE_NS)
        present = {cause: calls[thread] for cause, calls in self._calls.items() if thread in calls}
        for cause, calls in present.items():
            shares[cause] = calls.time.within(start_ns, host_end_ns)
        launching_ns = end_ns - start_ns - sum(shares.values())

        # If the GPU ran dry while the host was held in a call, starting it again is that call's cost too.
        for cause, calls in present.items():
            last = np.searchsorted(calls.start_ns, start_ns) - 1
            ran_dry = (last >= 0) & (calls.end_ns[last] >= start_ns - CLOCK_SLACK_NS)
            # A launch-bound loop is full of short calls, and the GPU runs dry in whichever comes next.
            least_ns = LAUNCH_PACE_NS if cause == Cause.RUNTIME_CALL else CLOCK_SLACK_NS
            ran_dry &= calls.end_ns[last] - calls.start_ns[last] > least_ns
            shares[cause] += launching_ns * ran_dry
            launching_ns *= ~ran_dry

        causes, most_ns = np.full(len(blamed), Cause.LAUNCHING, np.uint8), launching_ns
        for cause, share_ns in shares.items():
            causes[share_ns > most_ns] = cause
            most_ns = np.maximum(most_ns, share_ns)
        for cause, calls in present.items():
            own = np.flatnonzero(causes == cause.value)
            # The next wait can begin before the launched work does, and is not what held that back.
            called_ns = np.minimum(self._trace.events.call_start_ns[blamed[own]], host_end_ns[own])
            last = np.maximum(np.searchsorted(calls.start_ns, called_ns, "right") - 1, 0)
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
    places = places_in_runs(last - counts + 1, counts)
    length_ns = calls.end_ns[places] - calls.start_ns[places]
    is_longest = length_ns == np.repeat(np.maximum.reduceat(length_ns, bounds), counts)
    return np.maximum.reduceat(np.where(is_longest, places, places.min()), bounds)


def loading_launches(trace: Trace, earlier_ops: Mask | None = None) -> Ints:
    """A kernel's code is loaded by its first launch on a device, which then takes long.

    Where the trace is a later part of one, earlier_ops are those that had been used before it.
    """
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
    if earlier_ops is not None:
        first_ns[kernel[earlier_ops]] = EARLIEST_NS
    own_kernel = gather(kernel, events.op[rows])
    is_first = events.call_start_ns[rows] == first_ns[own_kernel]
    return np.compress(is_first, rows)
