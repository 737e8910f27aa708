"""Finds the files that hold the same run, such as rocprofv3's CSV, JSON and database, or a copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hiptrace.formats.core.detect import Input
from hiptrace.trace.catalog import NONE, Note, Process
from hiptrace.trace.model import Kind, Status, Trace

_PROBES = 32


@dataclass(eq=False)
class Part:
    """One file, or the CSV files of one run."""

    source: Input
    trace: Trace
    uptime_ns: int | None = None

    @cached_property
    def intervals(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The starts, in order, and the durations of its kernels or, if it timed none, of its calls."""
        events = self.trace.events
        rows = (events.status == Status.TIMED) & (self.trace.column("kind") == Kind.KERNEL)
        start_ns, end_ns = events.gpu_start_ns, events.gpu_end_ns
        if not rows.any():
            rows, start_ns, end_ns = (
                self.trace.column("thread") != NONE,
                events.call_start_ns,
                events.call_end_ns,
            )
        order = np.argsort(start_ns[rows], kind="stable")
        return start_ns[rows][order], (end_ns - start_ns)[rows][order]


def may_be_the_same(one: Process, other: Process) -> bool:
    facts = ((one.pid, other.pid, 0), (one.host, other.host, ""), (one.rank, other.rank, NONE))
    return all(mine == theirs or unknown in (mine, theirs) for mine, theirs, unknown in facts)


def without_repeats(parts: Sequence[Part], notes: list[Note]) -> list[Part]:
    """Keeps the order. Where two parts overlap and neither is in the other, both stay and a note says so."""
    kept: list[Part] = []
    by_pid: defaultdict[int, list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.source.format, -len(part.trace.events))):
        pids, name = {process.pid for process in part.trace.processes}, part.source.path.name
        near = kept if 0 in pids else dict.fromkeys(each for pid in (*pids, 0) for each in by_pid[pid])
        suspects = [other for other in near if _share_a_process(part.trace, other.trace)]
        if whole := next((other for other in suspects if _is_in(part, other)), None):
            notes.append(Note(f"{name} is left out: {whole.source.path.name} holds the same events."))
            continue
        rivals = (other for other in suspects if any(other in by_pid[pid] for pid in pids - {0}))
        if other := next((each for each in rivals if _overlap(part, each)), None):
            both = f"{other.source.path.name} and {name}"
            notes.append(Note(f"{both} cover one process at the same time, so some work may count twice."))
        kept.append(part)
        for pid in pids:
            by_pid[pid].append(part)
    return sorted(kept, key=parts.index)


def _share_a_process(one: Trace, other: Trace) -> bool:
    return any(may_be_the_same(mine, theirs) for mine in one.processes for theirs in other.processes)


def _is_in(part: Part, whole: Part) -> bool:
    """Whether some shift of the clock lays a sample of its intervals exactly on intervals of the whole."""
    (start_ns, duration_ns), (all_start_ns, all_duration_ns) = part.intervals, whole.intervals
    if not 0 < len(start_ns) <= len(all_start_ns):
        return False
    shifts_ns = all_start_ns[all_duration_ns == duration_ns[0]] - start_ns[0]
    if part.trace.origin_unix_ns and whole.trace.origin_unix_ns:
        shifts_ns = shifts_ns[shifts_ns == part.trace.origin_unix_ns - whole.trace.origin_unix_ns]
    for probe in np.linspace(0, len(start_ns) - 1, _PROBES).astype(int):
        first, end = (
            np.searchsorted(all_start_ns, start_ns[probe] + shifts_ns, side) for side in ("left", "right")
        )
        # Where several start at once, the start alone must do.
        is_as_long = all_duration_ns.take(first, mode="clip") == duration_ns[probe]
        shifts_ns = shifts_ns[(end > first + 1) | ((end > first) & is_as_long)]
    return bool(len(shifts_ns))


def _overlap(one: Part, other: Part) -> bool:
    if (one.uptime_ns is None) != (other.uptime_ns is None):
        return True  # Their clocks cannot be compared.
    spans = []
    for part in (one, other):
        (start_ns, duration_ns), zero_ns = part.intervals, part.uptime_ns or part.trace.origin_unix_ns
        if not len(start_ns):
            return False
        spans.append((zero_ns + int(start_ns[0]), zero_ns + int((start_ns + duration_ns).max())))
    return max(start for start, _ in spans) < min(end for _, end in spans)
