"""Every idle gap between a device's first and last work, each with one cause."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    gather,
    host_function_ops,
    launcher_of,
    ops_of,
    rows_by,
    rows_of,
    split,
    sum_by,
)
from hiptrace.analysis.core.intervals import union
from hiptrace.analysis.core.schedule import Schedule, schedule_of
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS, Selection
from hiptrace.analysis.idle.blame import LONGEST_DISPATCH_NS, Blame
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.idle.samples import (
    HostActivity,
    SampledTime,
    host_activities,
    merged_activities,
    sampled_time,
)
from hiptrace.analysis.stats.gathering import stretches
from hiptrace.analysis.stats.usage import unseen_work
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Progress, Status, Trace
from hiptrace.trace.source import Source

__all__ = [
    "Cause",
    "Gaps",
    "Idle",
    "find_gaps",
    "gaps_in",
    "host_work_in",
    "idle_by_cause",
    "idle_by_gpu",
    "merged_idle",
]


@dataclass(frozen=True)
class Gaps:
    """One device's gaps, in order."""

    start_ns: Ints
    end_ns: Ints
    cause: NDArray[np.uint8]
    next_row: Ints
    """The work that ends the gap."""
    blamed_row: Ints
    """The call or host function that caused it, or else the call that launched next_row."""

    def __len__(self) -> int:
        return len(self.start_ns)


@dataclass(frozen=True)
class Idle:
    cause: Cause
    gaps: int
    total_ns: int
    longest_ns: int
    longest_at_ns: int


def find_gaps(trace: Trace) -> dict[int, Gaps]:
    """By GPU."""
    return gaps_in(trace, schedule_of(trace))


def gaps_in(trace: Trace, schedule: Schedule, earlier_ops: Mask | None = None) -> dict[int, Gaps]:
    blame, found = Blame(trace, earlier_ops), {}
    unseen = _by_device(trace, np.flatnonzero(unseen_work(trace)))
    stream_waits = _by_device(trace, rows_of(trace, ops_of(trace, Kind.STREAM_WAIT), Status.DONE))
    host_functions = _by_device(trace, rows_of(trace, host_function_ops(trace), Status.DONE))
    for device, part in schedule.devices.items():
        position = np.flatnonzero(schedule.start_ns[part] > schedule.free_ns[part]) + part.start
        start_ns, end_ns = gather(schedule.free_ns, position), gather(schedule.start_ns, position)
        next_row = gather(schedule.row, position)
        launch = launcher_of(trace, next_row)
        gaps = found[device] = Gaps(
            start_ns, end_ns, np.full(len(position), Cause.NO_CALL, np.uint8), next_row, launch.copy()
        )
        for thread, own in split(gather(trace.ops["thread"], gather(trace.events.op, launch))).items():
            if thread != NONE:
                gaps.cause[own], gaps.blamed_row[own] = blame.assign(
                    thread, start_ns[own], end_ns[own], launch[own]
                )

        held = np.flatnonzero(gaps.cause == Cause.DISPATCH.value)
        stream, earlier_stream = (trace.ops["stream"][schedule.op[position[held] - back]] for back in (0, 1))
        follows = stream != earlier_stream
        if len(held) and device in stream_waits:
            follows |= np.isin(
                next_row[held], _neighbours(trace, stream_waits[device], schedule.row[part])[1]
            )
        gaps.cause[held[follows]] = Cause.OTHER_STREAM
        if device in host_functions:
            _blame_host_functions(trace, gaps, host_functions[device])
        held = held[gaps.cause[held] == Cause.DISPATCH.value]
        gaps.cause[held[end_ns[held] - start_ns[held] > LONGEST_DISPATCH_NS]] = Cause.UNEXPLAINED
        gaps.cause[_may_be_busy(trace, device, gaps, unseen.get(device), schedule.row[part])] = Cause.UNSEEN
    return found


def _blame_host_functions(trace: Trace, gaps: Gaps, rows: Ints) -> None:
    """Where they fill most of a gap whose next work was already queued, or whose thread waited for them."""
    rows = rows[np.argsort(trace.events.call_start_ns[rows], kind="stable")]
    start_ns, end_ns = trace.events.call_start_ns[rows], trace.events.call_end_ns[rows]
    is_held = np.isin(gaps.cause, (Cause.DISPATCH, Cause.OTHER_STREAM, Cause.WAIT, Cause.BLOCKING_COPY))
    is_held &= 2 * union(start_ns, end_ns).within(gaps.start_ns, gaps.end_ns) > gaps.end_ns - gaps.start_ns
    gaps.cause[is_held] = Cause.HOST_FUNCTION
    gaps.blamed_row[is_held] = rows[np.searchsorted(start_ns, gaps.end_ns[is_held]) - 1]


def _by_device(trace: Trace, rows: Ints) -> dict[int, Ints]:
    return rows_by(trace, trace.gpu_of_ops(), rows)


def _neighbours(trace: Trace, rows: Ints, work: Ints) -> tuple[Ints, Ints]:
    """For each row, the work queued on its stream just before and just after it, or NONE."""
    events, stream = trace.events, trace.ops["stream"]
    called_ns, work_called_ns = (
        gather(events.call_start_ns, launcher_of(trace, each)) for each in (rows, work)
    )
    before, after = np.full(len(rows), NONE), np.full(len(rows), NONE)
    queues = split(gather(stream, gather(events.op, work)))
    for index, part in split(gather(stream, gather(events.op, rows))).items():
        if index in queues:
            place = np.searchsorted(np.maximum.accumulate(work_called_ns[queues[index]]), called_ns[part])
            queue = np.append(work[queues[index]], NONE)
            before[part], after[part] = queue[place - 1], queue[place]
    return before, after


def _may_be_busy(trace: Trace, device: int, gaps: Gaps, unseen: Ints | None, work: Ints) -> Mask:
    """Untimed work ran after its call, between its timed neighbours. In a hole, anything may have run."""
    events, processes = trace.events, trace.processes_on(device)
    holes = [(hole.start_ns, hole.end_ns) for hole in trace.holes if hole.process in processes]
    start_ns, end_ns = np.array(holes, np.int64).reshape(-1, 2).T
    if unseen is not None:
        before, after = _neighbours(trace, unseen, work)
        called_ns = events.call_start_ns[launcher_of(trace, unseen)]
        free_ns = np.where(before == NONE, EARLIEST_NS, events.gpu_end_ns[before])
        earliest_ns = np.maximum(called_ns, free_ns)
        latest_ns = np.where(after == NONE, LATEST_NS, events.gpu_start_ns[after])
        start_ns, end_ns = np.append(start_ns, earliest_ns), np.append(end_ns, latest_ns)
    return union(start_ns, end_ns).within(gaps.start_ns, gaps.end_ns) > 0


def idle_by_cause(*devices: Gaps, from_ns: int = EARLIEST_NS, to_ns: int = LATEST_NS) -> list[Idle]:
    """The gaps of these devices, clipped to a window, largest total first."""
    found = []
    for gaps in devices:
        part = slice(np.searchsorted(gaps.end_ns, from_ns, "right"), np.searchsorted(gaps.start_ns, to_ns))
        start_ns = np.maximum(gaps.start_ns[part], from_ns)
        length_ns = np.minimum(gaps.end_ns[part], to_ns) - start_ns
        for index in np.flatnonzero(sum_by(gaps.cause[part], length_ns, len(Cause))).tolist():
            own = np.flatnonzero(gaps.cause[part] == index)
            own_ns = length_ns[own]
            longest = int(own_ns.max()), int(start_ns[own[own_ns.argmax()]])
            found.append(Idle(Cause(index), len(own), int(own_ns.sum()), *longest))
    return merged_idle(found)


def merged_idle(parts: Iterable[Idle]) -> list[Idle]:
    """One a cause, largest total first."""
    found: dict[Cause, Idle] = {}
    for part in parts:
        known = found.get(part.cause, Idle(part.cause, 0, 0, 0, 0))
        longest = max(known, part, key=lambda each: (each.longest_ns, -each.longest_at_ns))
        found[part.cause] = replace(
            longest, gaps=known.gaps + part.gaps, total_ns=known.total_ns + part.total_ns
        )
    return sorted(found.values(), key=lambda idle: -idle.total_ns)


def host_work_in(trace: Trace, gaps: Gaps, window: tuple[int, int]) -> SampledTime:
    is_hosts = gaps.cause == Cause.HOST_WORK.value
    start_ns, end_ns = (each[is_hosts].clip(*window) for each in (gaps.start_ns, gaps.end_ns))
    return sampled_time(trace, start_ns, end_ns, gaps.blamed_row[is_hosts])


def idle_by_gpu(
    source: Source, selection: Selection, progress: Progress
) -> tuple[dict[int, list[Idle]], list[HostActivity]]:
    """And, for all GPUs together, what samples say of the host's own work."""
    (from_ns, to_ns), found, activities = selection.window, dict[int, list[Idle]](), list[HostActivity]()
    for trace, _ in stretches(source, selection, progress):
        for gpu, gaps in find_gaps(trace).items():
            found[gpu] = merged_idle(
                [*found.get(gpu, []), *idle_by_cause(gaps, from_ns=from_ns, to_ns=to_ns)]
            )
            activities += host_activities(trace, host_work_in(trace, gaps, selection.window))
    return found, merged_activities(activities)
