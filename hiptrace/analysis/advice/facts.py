"""What the rules share: the work in order, the gap before each piece, and the form of a finding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.advice.readers import Readers, Remedy
from hiptrace.analysis.core import naming, stacks
from hiptrace.analysis.core.columns import (
    Floats,
    Ints,
    Mask,
    communication_ops,
    count_by_status,
    distinct,
    gather,
    ops_of,
    source_lines,
    sum_by,
)
from hiptrace.analysis.core.sampling import unseen_inside
from hiptrace.analysis.core.schedule import schedule_of
from hiptrace.analysis.idle.blame import holding_ops
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.idle.gaps import gaps_in
from hiptrace.analysis.stats.usage import is_complete
from hiptrace.analysis.steps.gathering import Run
from hiptrace.analysis.steps.path import time_on_paths
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Direction, Kind, Status, Trace
from hiptrace.trace.piece import Piece

NO_GAP = 255
REPEATED = 10
"""What happens less often than this is set-up, not the steady loop."""
_FEWEST_REPEATS = 2
_READ_BACK_BYTES = 4096
_FOLLOWED_EVENTS = 500_000
MOST_PER_RULE = 5
SLOWED_BY_TRACING = "Tracing slows each call, so an untraced run saves less."


@dataclass(frozen=True)
class Place:
    site: str
    callers: str
    stake_ns: int
    evidence: str


@dataclass(frozen=True)
class Finding:
    rule: str
    title: str
    stake_ns: int
    """What mending may save on each device that it concerns. Findings can claim the same time."""
    share: float
    """Of those devices' time from first to last work."""
    upper_bound: bool
    """The stake is a limit, not an estimate: the trace cannot show how much of it is to be had."""
    evidence: str
    site: str
    """The user's own line, or empty."""
    callers: str
    remedy: str
    start_ns: int
    end_ns: int
    """With start_ns, the time around one instance."""
    row: int
    """The event to select there."""
    gpus: tuple[int, ...] = ()
    """The devices that it concerns."""
    is_fatal: bool = False
    """The program hangs, so this comes first whatever its stake."""
    places: tuple[Place, ...] = ()
    """Each that has the fault, by its stake. The finding's own site and evidence are those of the first."""


class Facts:
    """Its arrays are by position in the schedule, unless their names say op."""

    def __init__(self, trace: Trace, runs: Sequence[Run] = (), earlier_ops: Mask | None = None) -> None:
        """earlier_ops are those used in a warm-up that the trace has been cut from."""
        self.trace, self.gpu_of_op = trace, trace.gpu_of_ops()
        self.runs, self.earlier_ops, self.readers = runs, earlier_ops, Readers(trace)
        steps = max((len(run.steady) for run in runs), default=0)
        self.repeated = min(REPEATED, steps - 1) if steps > _FEWEST_REPEATS else REPEATED
        """How often a fault must come. A profile may have only a few steps, with a gap between each two."""
        self.work = work = schedule_of(trace)
        self.gaps = gaps_in(trace, work, earlier_ops)
        self.duration_ns: Ints = work.end_ns - work.start_ns
        self.idle_ns: Ints = np.maximum(work.start_ns - work.free_ns, 0)
        self.cause = np.full(len(work.row), NO_GAP, np.uint8)
        self.blamed_row = np.zeros(len(work.row), np.int32)
        self.span_ns = np.zeros(len(trace.devices) + 1, np.int64)
        for device, part in work.devices.items():
            position = np.flatnonzero(self.idle_ns[part])
            self.cause[part][position] = self.gaps[device].cause
            self.blamed_row[part][position] = self.gaps[device].blamed_row
            self.span_ns[device] = work.end_ns[part].max() - work.start_ns[part.start]

    def where(self, ops: Mask) -> Mask:
        return gather(ops, self.work.op) if ops.any() else np.zeros(len(self.cause), bool)

    def caused_by(self, *causes: Cause) -> Mask:
        mask: Mask = np.logical_or.reduce([self.cause == cause.value for cause in causes])
        return mask

    @cached_property
    def is_kernel(self) -> Mask:
        return self.where(ops_of(self.trace, Kind.KERNEL))

    @cached_property
    def op_is_read_back(self) -> Mask:
        """A blocking copy of a few values costs what any wait does, and no overlap can hide it."""
        ops = self.trace.ops
        is_few = (ops["bytes"] > 0) & (ops["bytes"] <= _READ_BACK_BYTES)
        is_read_back: Mask = holding_ops(self.trace) & (ops["direction"] == Direction.DEVICE_TO_HOST) & is_few
        return is_read_back

    @cached_property
    def follows_a_read_back(self) -> Mask:
        follows = self.caused_by(Cause.BLOCKING_COPY)
        follows[follows] = self.op_is_read_back[self.trace.events.op[self.blamed_row[follows]]]
        return follows

    def alone_ns(self, position: Ints) -> Ints:
        """How long each piece of work had its device to itself, until other work began."""
        work, following = self.work, np.minimum(position + 1, len(self.cause) - 1)
        is_last = np.isin(position, [part.stop - 1 for part in work.devices.values()])
        end_ns = work.end_ns[position]
        end_ns = np.where(is_last, end_ns, np.minimum(end_ns, work.start_ns[following]))
        start_ns, free_ns = work.start_ns[position], work.free_ns[position]
        alone_ns: Ints = end_ns - np.maximum(start_ns, free_ns)
        return alone_ns.clip(min=0)

    @cached_property
    def op_counts(self) -> Ints:
        return count_by_status(self.trace.events.op, self.trace.events.status, len(self.trace.ops))

    @cached_property
    def op_timed_ns(self) -> Ints:
        return sum_by(self.work.op, self.duration_ns, len(self.trace.ops))

    @cached_property
    def op_weight(self) -> Floats:
        """How many launches each timed one stands for."""
        counts, events = self.op_counts, self.trace.events
        missing = counts[:, Status.SAMPLED_OUT].astype(float)
        if missing[ops_of(self.trace, Kind.REPLAY)].any():
            inside = self.work.row[events.parent[self.work.row] != NONE]
            unseen = unseen_inside(counts, events.op[events.parent[inside]], np.ones(len(inside)))
            missing += np.bincount(events.op[inside], unseen, len(missing))
        timed = counts[:, Status.TIMED].clip(min=1)
        weight: Floats = 1 + missing / timed
        return weight

    @cached_property
    def op_is_collective(self) -> Mask:
        """Such a kernel's time is mostly spent waiting for other ranks."""
        return communication_ops(self.trace)

    @cached_property
    def _on_path_ns(self) -> Ints:
        """NONE where the path was not followed: in a long trace, a part in the middle stands for the rest."""
        events, on_path_ns = self.trace.events, np.full(len(self.trace.events), NONE)
        if is_complete(self.trace):
            first = max(len(events) - _FOLLOWED_EVENTS, 0) // 2
            part = slice(first, first + _FOLLOWED_EVENTS)
            on_path_ns[part] = time_on_paths(
                Piece(np.arange(len(events))[part], events[part]).as_trace(self.trace)
            )
        return gather(on_path_ns, self.work.row)

    def path_share(self, position: Ints) -> float:
        """How much of this work's time is on the critical path. All of it, where that is not known."""
        position = position[gather(self._on_path_ns, position) != NONE]
        if not len(position):
            return 1.0
        ops = self.trace.ops[np.unique(gather(self.work.op, position))]
        # A path runs over one of a process's GPUs at a time, and stands for the others that do the same.
        gpus_each = len(set(ops["device"].tolist())) / len(set(ops["process"].tolist()))
        on_path_ns = int(self._on_path_ns[position].sum()) * gpus_each
        return min(on_path_ns / max(int(self.duration_ns[position].sum()), 1), 1.0)

    def is_pytorch(self, op: Any) -> bool:
        return self.readers.is_pytorch(op)

    @cached_property
    def _call_site_of_op(self) -> Ints:
        ops = self.trace.ops
        return distinct(source_lines(self.trace, ops), ops["api"], ops["direction"])[1]

    def by_call_site(self, op: NDArray[Any], stake_ns: NDArray[Any]) -> Iterator[Ints]:
        """Splits indexes into op by call site, and yields the few with the most at stake."""
        return largest(gather(self._call_site_of_op, op), stake_ns)

    def op_at(self, row: int) -> Any:
        return self.trace.ops[self.trace.events.op[row]]

    def text(self, name: int) -> str:
        return naming.name_of(self.trace, name).short

    def finding(
        self,
        rule: str,
        position: Ints,
        stake_ns: float,
        *,
        title: str,
        evidence: str,
        remedy: Remedy | str,
        example: int | None = None,
        row: int | None = None,
        origin: Any = None,
        around_ns: tuple[int, int] | None = None,
        upper_bound: bool = False,
    ) -> Finding:
        """The stake is summed over the work at position. The example is by default the middle one.

        The source line is that of the event at row, unless origin gives another op.
        """
        trace, work = self.trace, self.work
        is_touched = np.zeros(len(self.span_ns), bool)
        is_touched[gather(self.gpu_of_op, gather(work.op, position))] = True
        example = int(position[len(position) // 2]) if example is None else example
        row = int(work.row[example]) if row is None else row
        origin, parent = self.op_at(row) if origin is None else origin, trace.events.parent[row]
        if not stacks.line_of(trace, origin) and parent != NONE:
            origin = self.op_at(parent)
        part = work.devices[self.gpu_of_op[work.op[example]]]
        around = slice(max(example - 2, part.start), min(example + 3, part.stop))
        start_ns, end_ns = around_ns or (int(work.start_ns[around.start]), int(work.end_ns[around].max()))
        return Finding(
            rule=rule,
            title=title,
            stake_ns=round(stake_ns / is_touched.sum()),
            share=float(stake_ns / max(int(self.span_ns[is_touched].sum()), 1)),
            upper_bound=upper_bound,
            evidence=evidence,
            site=stacks.line_of(trace, origin),
            callers=stacks.callers_of(trace, origin),
            remedy=self.readers.worded(remedy, origin),
            start_ns=start_ns,
            end_ns=end_ns,
            row=row,
            gpus=tuple(np.flatnonzero(is_touched).tolist()),
        )


def largest(label: NDArray[Any], stake_ns: NDArray[Any]) -> Iterator[Ints]:
    """The indexes of each of the few labels that have the most at stake."""
    totals_ns = np.bincount(label, stake_ns)
    for each in np.argsort(-totals_ns)[:MOST_PER_RULE]:
        if totals_ns[each] > 0:
            yield np.flatnonzero(label == each)


def in_runs(continues: Mask, shortest: int) -> Mask:
    """Which positions continue a run that is at least so long."""
    edges = np.flatnonzero(np.diff(continues, prepend=False, append=False)).reshape(-1, 2)
    edges = edges[edges[:, 1] - edges[:, 0] >= shortest - 1]
    toggles = np.zeros(len(continues) + 1, bool)
    toggles[edges] = True
    return np.logical_xor.accumulate(toggles[:-1])
