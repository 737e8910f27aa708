"""What a trace holds, in the figures that every view starts from."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    distinct,
    events_of,
    gpu_work,
    ops_of,
    pick,
    source_lines,
    sum_by,
    tally,
)
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats.calls import CopyStats, call_stats, copy_stats
from hiptrace.analysis.stats.figures import KernelStats, Stats, kernel_stats, total_of
from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.analysis.stats.usage import DeviceTime, device_times
from hiptrace.trace.catalog import NONE, Hole
from hiptrace.trace.model import Kind, Method, Status, Trace


@dataclass(frozen=True)
class Accounts:
    """Kernel launches, those inside graphs included: launched is the sum of the rest."""

    launched: int
    timed: int
    failed: int
    untimed: int
    unfinished: int
    dropped: int

    @classmethod
    def of(cls, by_status: Sequence[int], dropped: int) -> Accounts:
        """From the number of recorded launches of each Status."""
        timed, failed, unfinished = (
            int(by_status[s]) for s in (Status.TIMED, Status.FAILED, Status.UNFINISHED)
        )
        recorded = int(sum(by_status))
        untimed = recorded - timed - failed - unfinished
        return cls(recorded + dropped, timed, failed, untimed, unfinished, dropped)


@dataclass(frozen=True)
class Unfinished:
    """The oldest work with no result on a stream, or a call that had not returned."""

    name: str
    where: str
    site: str
    start_ns: int
    behind: int
    """How much more was queued after it."""
    row: int


@dataclass(frozen=True)
class Failure:
    error: str
    call: str
    kernel: str
    site: str
    calls: int


@dataclass(frozen=True)
class Graphs:
    replays: int
    kernels: int
    total_ns: int
    """GPU time of the work in graphs, with that of the unseen replays."""
    error_ns: int | None
    """Set where the total is estimated from a sample of the replays: its 95% error."""
    share: float
    """Of the time of all GPU work."""
    unseen_replays: int
    unseen_ns: int


@dataclass(frozen=True)
class Memory:
    where: str
    allocations: int
    peak_bytes: int
    peak_at_ns: int
    never_freed: int
    never_freed_bytes: int


@dataclass(frozen=True)
class Summary:
    modelled: bool
    kernels: list[KernelStats]
    accounts: Accounts
    devices: list[DeviceTime]
    in_flight: list[Unfinished]
    open_calls: list[Unfinished]
    failures: list[Failure]
    graphs: Graphs | None
    copies: list[CopyStats]
    waits: list[Stats]
    loads: list[Stats]
    memory: list[Memory]
    """Always of the whole trace."""
    paused_ns: int
    """The longest that any one process was paused."""
    dropped_others: int
    attached_late: list[str]
    adjusted_times: int
    upper_bounds: int
    """Timed work whose duration may include time on the host."""
    notes: list[str]


def summarise(trace: Trace, selection: Selection = EVERYTHING) -> Summary:
    events, mask = trace.events, selection.mask(trace)
    from_ns, to_ns = selection.window
    holes = [hole for hole in trace.holes if hole.start_ns < to_ns and hole.end_ns >= from_ns]
    # Both halves are sorts, during which numpy lets the other thread run.
    with ThreadPoolExecutor(1) as pool:
        devices = pool.submit(device_times, trace, selection)
        counts = tally(pick(events.op, mask), pick(events.status, mask), len(trace.ops))
        work = gpu_work(trace)
        unfinished = mask & (events.status == Status.UNFINISHED.value)
        calls = ~ops_of(trace, Kind.KERNEL, Kind.COPY, Kind.FILL, Kind.REPLAY, Kind.RANGE, Kind.MARK)
        return Summary(
            modelled=trace.modelled,
            kernels=kernel_stats(trace, mask),
            accounts=Accounts.of(
                counts[ops_of(trace, Kind.KERNEL)].sum(axis=0), sum(hole.dropped_launches for hole in holes)
            ),
            in_flight=_in_flight(trace, unfinished & work),
            open_calls=_oldest(trace, unfinished & events_of(trace, calls), "thread"),
            failures=_failures(trace, counts[:, Status.FAILED]),
            graphs=_graphs(trace, mask, work),
            copies=copy_stats(trace, mask),
            waits=call_stats(trace, mask & events_of(trace, ops_of(trace, Kind.WAIT))),
            loads=call_stats(trace, mask & events_of(trace, ops_of(trace, Kind.LOAD))),
            memory=_memory(trace) if selection.kernel is None else [],
            paused_ns=_paused_ns(holes, from_ns, to_ns),
            dropped_others=sum(hole.dropped_others for hole in holes),
            attached_late=[
                naming.process_label(trace, index)
                for index, process in enumerate(trace.processes)
                if process.attached_late
            ],
            adjusted_times=sum(process.adjusted_times for process in trace.processes),
            upper_bounds=int(np.count_nonzero(mask & (events.method == Method.AT_MOST.value))),
            notes=[note.text for note in trace.notes],
            devices=devices.result(),
        )


def _in_flight(trace: Trace, mask: Mask) -> list[Unfinished]:
    """A finished copy's record can be stuck behind a kernel that hangs, so that kernel is listed too."""
    oldest = {each.row: each for each in _oldest(trace, mask, "stream")}
    kernels = _oldest(trace, mask & events_of(trace, ops_of(trace, Kind.KERNEL)), "stream")
    return sorted(({each.row: each for each in kernels} | oldest).values(), key=lambda each: each.start_ns)


def _oldest(trace: Trace, mask: Mask, lane_column: str) -> list[Unfinished]:
    events, found = trace.events, []
    rows = np.flatnonzero(mask)
    rows = rows[np.argsort(events.call_start_ns[rows], kind="stable")]
    firsts, lane = distinct(*(trace.ops[column][events.op[rows]] for column in ("process", lane_column)))
    for first, queued in sorted(zip(firsts.tolist(), np.bincount(lane).tolist(), strict=True)):
        row = int(rows[first])
        op = trace.ops[events.op[row]]
        where = naming.process_label(trace, op["process"])
        if lane_column == "stream":
            where = naming.stream_label(trace, op["stream"])
        elif op["thread"] != NONE:
            where = f"thread {trace.threads[op['thread']].tid} of {where}"
        name, site = naming.name_of(trace, op["name"]).short, naming.site_label(trace, op["site"])
        found.append(Unfinished(name, where, site, int(events.call_start_ns[row]), queued - 1, row))
    return found


def _failures(trace: Trace, failed: Ints) -> list[Failure]:
    used = np.flatnonzero(failed)
    ops, lines, failed = trace.ops[used], source_lines(trace)[used], failed[used]
    firsts, group = distinct(ops["error"], ops["api"], ops["name"], lines)
    found = [
        Failure(
            error=naming.name_of(trace, op["error"]).short,
            call=naming.name_of(trace, op["api"]).short,
            kernel=naming.name_of(trace, op["name"]).short if op["kind"] == Kind.KERNEL else "",
            site=naming.site_label(trace, op["site"]),
            calls=calls,
        )
        for op, calls in zip(ops[firsts], sum_by(group, failed, len(firsts)).tolist(), strict=True)
    ]
    return sorted(found, key=lambda failure: -failure.calls)


def _graphs(trace: Trace, mask: Mask, work: Mask) -> Graphs | None:
    events = trace.events
    replays = mask & events_of(trace, ops_of(trace, Kind.REPLAY))
    if not replays.any():
        return None
    replays &= events.status != Status.FAILED.value
    inside = mask & work & (events.parent != NONE)
    unseen = replays & work
    # A sampled-out replay is of the same sort as the timed ones of its op.
    is_opened_op = np.bincount(events.op[events.parent[inside]], minlength=len(trace.ops)) > 0
    unseen &= ~events_of(trace, is_opened_op, Status.SAMPLED_OUT)
    total_ns, error_ns = total_of(trace, inside | (replays & work))
    return Graphs(
        replays=int(np.count_nonzero(replays)),
        kernels=int(np.count_nonzero(inside & events_of(trace, ops_of(trace, Kind.KERNEL)))),
        total_ns=total_ns,
        error_ns=error_ns,
        share=total_ns / max(total_of(trace, mask & work)[0], 1),
        unseen_replays=int(np.count_nonzero(unseen)),
        unseen_ns=total_of(trace, unseen)[0],
    )


def _memory(trace: Trace) -> list[Memory]:
    return [
        Memory(
            where=naming.memory_label(trace, device),
            allocations=len(track.allocations),
            peak_bytes=int(track.bytes_in_use.max()),
            peak_at_ns=int(track.time_ns[track.bytes_in_use.argmax()]),
            never_freed=len(track.never_freed),
            never_freed_bytes=int(track.bytes_in_use[-1]),
        )
        for device, track in sorted(memory_tracks(trace).items(), key=lambda item: item[0] == NONE)
    ]


def _paused_ns(holes: list[Hole], from_ns: int, to_ns: int) -> int:
    paused_ns: dict[int, int] = {}
    for hole in holes:
        length_ns = min(hole.end_ns, to_ns) - max(hole.start_ns, from_ns)
        paused_ns[hole.process] = paused_ns.get(hole.process, 0) + length_ns * hole.paused
    return max(paused_ns.values(), default=0)
