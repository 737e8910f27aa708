"""What a trace holds, in the figures that every view starts from."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core import naming, stacks
from hiptrace.analysis.core.columns import Mask, distinct, source_lines, sum_by
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats.calls import CopyStats, call_table, copy_table
from hiptrace.analysis.stats.figures import KernelStats, Stats, kernel_table
from hiptrace.analysis.stats.gathering import totals_of
from hiptrace.analysis.stats.memory import MemoryUse
from hiptrace.analysis.stats.tally import Tally
from hiptrace.analysis.stats.totals import OpenEvents, Totals
from hiptrace.analysis.stats.usage import DeviceTime, device_times
from hiptrace.trace.catalog import NONE, Hole, Trigger
from hiptrace.trace.model import Kind, Progress, Status, Trace, is_gpu_work, no_progress
from hiptrace.trace.source import Source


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
    callers: str


@dataclass(frozen=True)
class Failure:
    error: str
    call: str
    kernel: str
    site: str
    calls: int
    callers: str
    """Of the site, in one of those calls."""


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
class Step:
    name: str
    start_ns: int
    end_ns: int
    launches: int
    wall_ns: int
    """The sum of the rest."""
    compute_ns: int
    exposed_communication_ns: int
    copy_ns: int
    idle_ns: int


@dataclass(frozen=True)
class StepSummary:
    count: int
    is_partial: bool
    """The trace is long, and these are only its last steps."""
    by_repetition: bool
    """False where ranges mark the steps."""
    process: str
    """Whose they are, where several have steps."""
    warm_up: int
    warm_up_ns: int
    usual: Step
    slowest: Step
    """Both are of the steps after the warm-up."""
    differences: list[str]
    """What made the slowest slower."""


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
    percentile_error: float
    """The most that a median or percentile is off, as a share of itself. It is 0 but in long traces."""
    complete: bool
    """All work was recorded and timed."""
    origin_unix_ns: int
    triggers: list[Trigger]
    """What set off this snapshot."""
    notes: list[str]
    steps: StepSummary | None = None


def summarise(
    trace: Trace | Source, selection: Selection = EVERYTHING, progress: Progress = no_progress
) -> Summary:
    return summary_of(*totals_of(trace, selection, progress), selection)


def summary_of(catalog: Trace, totals: Totals, selection: Selection = EVERYTHING) -> Summary:
    from_ns, to_ns = selection.window
    holes = [hole for hole in catalog.holes if hole.start_ns < to_ns and hole.end_ns >= from_ns]
    kernels, copies = kernel_table(catalog, totals.kernels), copy_table(catalog, totals.copies)
    unfinished, kind = totals.unfinished, totals.unfinished.ops["kind"]
    notes = [note.text for note in catalog.notes]
    if not all(use.is_exact for use in totals.memory.values()):
        notes.append("A peak of memory that several long traces share is an estimate.")
    return Summary(
        modelled=catalog.modelled,
        kernels=kernels,
        accounts=Accounts.of(
            totals.kernels.counts.sum(axis=0).tolist(), sum(hole.dropped_launches for hole in holes)
        ),
        devices=device_times(catalog, totals.gpus, selection),
        in_flight=in_flight(catalog, unfinished),
        open_calls=_oldest(catalog, unfinished, ~is_gpu_work(kind), "thread"),
        failures=_failures(catalog, totals.failures),
        graphs=_graphs(totals, sum(row.total_ns for row in (*kernels, *copies))),
        copies=copies,
        waits=call_table(catalog, totals.waits),
        loads=call_table(catalog, totals.loads),
        memory=[] if selection.is_filtered else _memory(catalog, totals.memory),
        paused_ns=_paused_ns(holes, from_ns, to_ns),
        dropped_others=sum(hole.dropped_others for hole in holes),
        attached_late=[
            naming.process_label(catalog, index)
            for index, process in enumerate(catalog.processes)
            if process.attached_late
        ],
        adjusted_times=sum(process.adjusted_times for process in catalog.processes),
        upper_bounds=totals.upper_bounds,
        percentile_error=totals.percentile_error,
        complete=totals.is_complete(catalog),
        origin_unix_ns=catalog.origin_unix_ns,
        triggers=list(catalog.triggers),
        notes=notes,
    )


def in_flight(catalog: Trace, events: OpenEvents) -> list[Unfinished]:
    """A finished copy's record can be stuck behind a kernel that hangs, so that kernel is listed too."""
    oldest = {each.row: each for each in _oldest(catalog, events, is_gpu_work(events.ops["kind"]), "stream")}
    kernels = _oldest(catalog, events, events.ops["kind"] == Kind.KERNEL, "stream")
    return sorted(({each.row: each for each in kernels} | oldest).values(), key=lambda each: each.start_ns)


def _oldest(catalog: Trace, events: OpenEvents, mask: Mask, lane_column: str) -> list[Unfinished]:
    places, found = np.flatnonzero(mask), []
    places = places[np.argsort(events.start_ns[places], kind="stable")]
    firsts, lane = distinct(*(events.ops[column][places] for column in ("process", lane_column)))
    for first, queued in sorted(zip(firsts.tolist(), np.bincount(lane).tolist(), strict=True)):
        place = places[first]
        op = events.ops[place]
        where = naming.process_label(catalog, op["process"])
        if lane_column == "stream":
            where = naming.stream_label(catalog, op["stream"])
        elif op["thread"] != NONE:
            where = f"thread {catalog.threads[op['thread']].tid} of {where}"
        name, site = naming.name_of(catalog, op["name"]).short, stacks.line_of(catalog, op)
        start_ns, row = int(events.start_ns[place]), int(events.ids[place])
        found.append(Unfinished(name, where, site, start_ns, queued - 1, row, stacks.callers_of(catalog, op)))
    return found


def _failures(catalog: Trace, tally: Tally) -> list[Failure]:
    keys = tally.keys
    firsts, group = distinct(keys["error"], keys["api"], keys["name"], source_lines(catalog, keys))
    found = [
        Failure(
            error=naming.name_of(catalog, op["error"]).short,
            call=naming.name_of(catalog, op["api"]).short,
            kernel=naming.name_of(catalog, op["name"]).short if op["kind"] == Kind.KERNEL else "",
            site=stacks.line_of(catalog, op),
            calls=calls,
            callers=stacks.callers_of(catalog, op),
        )
        for op, calls in zip(
            keys[firsts], sum_by(group, tally.counts.sum(axis=1), len(firsts)).tolist(), strict=True
        )
    ]
    return sorted(found, key=lambda failure: -failure.calls)


def _graphs(totals: Totals, tabled_ns: int) -> Graphs | None:
    """tabled_ns is the time of all kernels, copies and fills."""
    if not totals.replays:
        return None
    tally, kind = totals.in_graphs, totals.in_graphs.keys["kind"]
    # A sampled-out replay is of the same sort as the timed ones of its op.
    counts = tally.counts * (kind == Kind.REPLAY)[:, np.newaxis]
    counts[tally.inside.replay, Status.SAMPLED_OUT] = counts[:, Status.FAILED] = 0
    unseen = dataclasses.replace(tally, counts=counts, replay_counts=np.zeros_like(counts)).by(kind)
    total_ns, error_ns = tally.total()
    unseen_ns = sum(unseen.columns["total_ns"])
    return Graphs(
        replays=totals.replays,
        kernels=int(tally.counts[kind == Kind.KERNEL].sum()),
        total_ns=total_ns,
        error_ns=error_ns,
        share=min(total_ns / max(tabled_ns + unseen_ns, 1), 1.0),
        unseen_replays=int(counts.sum()),
        unseen_ns=unseen_ns,
    )


def _memory(catalog: Trace, uses: dict[int, MemoryUse]) -> list[Memory]:
    found = []
    for gpu, use in sorted(uses.items(), key=lambda item: (item[0] == NONE, item[0])):
        in_use = np.cumsum(use.change_bytes)
        if not in_use.any():
            continue  # Some tools record no sizes.
        found.append(
            Memory(
                where=naming.memory_label(catalog, gpu),
                allocations=use.allocations,
                peak_bytes=int(in_use.max()),
                peak_at_ns=int(use.time_ns[in_use.argmax()]),
                never_freed=use.allocations - use.frees,
                never_freed_bytes=int(in_use[-1]),
            )
        )
    return found


def _paused_ns(holes: list[Hole], from_ns: int, to_ns: int) -> int:
    paused_ns: dict[int, int] = {}
    for hole in holes:
        length_ns = min(hole.end_ns, to_ns) - max(hole.start_ns, from_ns)
        paused_ns[hole.process] = paused_ns.get(hole.process, 0) + length_ns * hole.paused
    return max(paused_ns.values(), default=0)
