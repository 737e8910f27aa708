"""Cuts each process's work into steps, by its ranges or by its repetition, and splits each step's time."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    communication_ops,
    gather,
    gpu_work,
    ops_of,
    order_by,
    pick,
    rows_by,
    rows_of,
    split,
    sum_by,
)
from hiptrace.analysis.core.distribution import lengths
from hiptrace.analysis.core.intervals import union
from hiptrace.analysis.core.sampling import Sample
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS, Selection
from hiptrace.analysis.steps.launches import ProcessLaunches
from hiptrace.analysis.steps.loops import Anchor
from hiptrace.analysis.steps.repetition import find_iterations
from hiptrace.trace.catalog import NONE
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Kind, Status, Trace

STEP_RANGES = (
    r"^ProfilerStep#\d+$",
    r"(?i)^(train(ing)?[ _]?)?(step|iter|iteration)[ _#:=-]*\d*$",
    r"^execute_(model$|\d+_context)",
)
"""The first of these that a process has marks its steps. The last is vLLM's."""
_WARM_UP_FACTOR = 1.25
_SPREADS = 5


@dataclass(frozen=True)
class Steps:
    """One process's. Each column has an entry for each step, in order."""

    process: int
    name: Ints
    """Of its range, or NONE for a step that was found by repetition."""
    called_ns: Ints
    returned_ns: Ints
    """The host launched the step's work between these."""
    start_ns: Ints
    end_ns: Ints
    """From when the host and the GPU had both left what came before, to when both had finished the step."""
    launches: Ints
    work_count: Ints
    timed: Ints
    work_ns: Ints
    error_ns: Ints
    """Where work_ns is estimated from a sample, its 95% error."""
    compute_ns: Ints
    exposed_communication_ns: Ints
    copy_ns: Ints

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, chosen: Mask | slice) -> Steps:
        return Steps(self.process, *(column[chosen] for column in self._columns()))

    def __add__(self, later: Steps) -> Steps:
        pairs = zip(self._columns(), later._columns(), strict=True)
        return Steps(self.process, *map(np.concatenate, pairs))

    def _columns(self) -> list[Ints]:
        return [getattr(self, each.name) for each in dataclasses.fields(self)[1:]]

    @cached_property
    def wall_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @cached_property
    def idle_ns(self) -> Ints:
        return self.wall_ns - self.compute_ns - self.exposed_communication_ns - self.copy_ns

    @property
    def is_by_repetition(self) -> bool:
        return bool(self.name[0] == NONE)

    def usual(self) -> int:
        """The step whose time is the median."""
        middle = (len(self) - 1) // 2
        return int(np.argpartition(self.wall_ns, middle)[middle])

    def slow_from_ns(self, factor: float) -> float:
        """Longer than the usual step by this factor, and by far more than steps commonly differ."""
        usual_ns = float(np.median(self.wall_ns))
        spread_ns = float(np.median(np.abs(self.wall_ns - usual_ns)))
        return max(factor * usual_ns, usual_ns + _SPREADS * spread_ns)

    def warm_up_count(self) -> int:
        """The first steps, for as long as they are clearly slower than those of the later half."""
        limit_ns = self[len(self) // 2 :].slow_from_ns(_WARM_UP_FACTOR)
        return int(np.append(self.wall_ns[: len(self) // 2] <= limit_ns, True).argmax())


class _Cut(NamedTuple):
    name: Ints
    first: Ints
    end: Ints
    """Each step's places in the sequence of launches."""
    called_ns: Ints
    returned_ns: Ints


def _at_ranges(launches: ProcessLaunches, rows: Ints) -> _Cut:
    """A step has all that its process launched meanwhile, on any thread."""
    trace, events = launches.trace, launches.trace.events
    times_ns = events.call_start_ns[rows], events.call_end_ns[rows]
    first, end = (np.searchsorted(launches.start_ns, each) for each in times_ns)
    return _Cut(trace.ops["name"][events.op[rows]].astype(np.int64), first, end, *times_ns)


class StepFinder:
    """Given the stretches of a long trace in turn, it keeps to the same loop."""

    def __init__(self, pattern: str | None = None) -> None:
        self._pattern = pattern
        self._anchor: Anchor | None = None
        self._found_any = False

    def check_pattern(self) -> None:
        """Once all of a trace has been searched."""
        if self._pattern is not None and not self._found_any:
            raise HiptraceError(
                f"No range that launches GPU work has {self._pattern!r} in its name. `hiptrace stats FILE "
                "--by range` lists the ranges. Without --step, steps are found by their repetition."
            )

    def find(self, trace: Trace, *, saw_whole_run: bool = True) -> dict[int, Steps]:
        """By process."""
        marked, found, measure = self._marked(trace), {}, _Measure(trace)
        for launches in ProcessLaunches.each_of(trace):
            cut: _Cut | None
            if launches.process in marked:
                cut = _at_ranges(launches, marked[launches.process])
            elif self._pattern is None:
                cut = self._at_repeats(launches, saw_whole_run=saw_whole_run)
            else:
                cut = None
            if cut is None:
                continue
            steps = measure.steps(launches, cut)
            steps = steps[steps.work_count > 0]
            if len(steps):
                found[launches.process], self._found_any = steps, True
        return found

    def _at_repeats(self, launches: ProcessLaunches, *, saw_whole_run: bool) -> _Cut | None:
        is_late = launches.trace.was_attached_late(launches.process)
        loop = find_iterations(launches, self._anchor, saw_whole_run=saw_whole_run and not is_late)
        if loop is None:
            return None
        self._anchor, bounds = loop
        times_ns = launches.times_of(bounds)
        return _Cut(np.full(len(bounds) - 1, NONE), bounds[:-1], bounds[1:], times_ns[:-1], times_ns[1:])

    def _marked(self, trace: Trace) -> dict[int, Ints]:
        """By process: the ranges that are its steps, in order. One inside another is left out."""
        events, found = trace.events, dict[int, Ints]()
        for pattern in STEP_RANGES if self._pattern is None else [self._pattern]:
            rows = rows_of(trace, Selection(under=pattern).range_ops(trace), Status.DONE)
            rows = rows[np.lexsort((-events.call_end_ns[rows], events.call_start_ns[rows]))]
            for process, own in rows_by(trace, trace.ops["process"], rows).items():
                ended_ns = np.maximum.accumulate(events.call_end_ns[own])
                found.setdefault(process, own[np.append(True, events.call_end_ns[own[1:]] > ended_ns[:-1])])
        return found


class _Measure:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _is_work(self) -> Mask:
        return gpu_work(self._trace)

    @cached_property
    def _tier_of_op(self) -> NDArray[np.int8]:
        """0 for compute, 1 for communication and 2 for the rest. Time counts for the lowest that ran."""
        runs_code = ops_of(self._trace, Kind.KERNEL, Kind.REPLAY)
        return np.where(runs_code, communication_ops(self._trace), 2).astype(np.int8)

    @cached_property
    def _sample(self) -> Sample:
        is_timed = self._trace.events.status == Status.TIMED.value
        return Sample.of(self._trace, np.flatnonzero(self._is_work & is_timed))

    @cached_property
    def _slot_of_row(self) -> Ints:
        """2i + 1 for a launch of step i, and 2i for one just before it. Work with no known launch has 0."""
        return np.zeros(len(self._trace.events), np.int32)

    def steps(self, launches: ProcessLaunches, cut: _Cut) -> Steps:
        events, is_work = self._trace.events, gather(self._is_work, launches.work)
        edges = np.maximum.accumulate(np.column_stack([cut.first, cut.end]).ravel())
        sizes = np.diff(edges, prepend=0, append=len(launches.rows))
        self._slot_of_row[launches.rows] = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        rows, slot = pick(launches.work, is_work), gather(self._slot_of_row, pick(launches.launcher, is_work))
        if (slot[1:] < slot[:-1]).any():
            order = order_by(slot)
            rows, slot = rows[order], slot[order]
        status, op = gather(events.status, rows), gather(events.op, rows)
        is_timed, is_sampled_out = status == Status.TIMED.value, status == Status.SAMPLED_OUT.value
        timed = pick(rows, is_timed)
        start_ns, end_ns = gather(events.gpu_start_ns, timed), gather(events.gpu_end_ns, timed)

        slots, timed_slots = _Slots(slot, len(sizes)), _Slots(pick(slot, is_timed), len(sizes))
        first_ns = timed_slots.reduce(np.minimum, start_ns, LATEST_NS)
        last_ns = timed_slots.reduce(np.maximum, end_ns, EARLIEST_NS)
        finished_ns: Ints = np.maximum(cut.returned_ns, last_ns[1::2])
        to_ns: Ints = np.maximum.accumulate(finished_ns)
        drained_ns: Ints = np.maximum.accumulate(last_ns)
        free_ns: Ints = np.minimum(drained_ns[:-1:2], first_ns[1::2])
        from_ns: Ints = np.maximum(cut.called_ns, free_ns)
        np.maximum(from_ns[1:], to_ns[:-1], out=from_ns[1:])
        np.minimum(from_ns, to_ns, out=from_ns)

        rest_ns = error_ns = np.zeros(len(to_ns))
        if is_sampled_out.any():
            terms = sum_by(slot[is_sampled_out], self._sample.terms(op[is_sampled_out]), len(sizes))
            rest_ns, error_ns = Sample.from_terms(terms[1::2])
        work_ns = timed_slots.reduce(np.add, lengths(start_ns, end_ns), 0)[1::2]
        return Steps(
            launches.process,
            cut.name,
            cut.called_ns,
            cut.returned_ns,
            from_ns,
            to_ns,
            slots.reduce(np.add, gather(ops_of(self._trace, Kind.KERNEL), op), 0)[1::2],
            slots.counts[1::2],
            timed_slots.counts[1::2],
            work_ns + np.rint(rest_ns).astype(np.int64),
            np.ceil(error_ns).astype(np.int64),
            *self._split(pick(op, is_timed), start_ns, end_ns, from_ns, to_ns),
        )

    def _split(self, op: Ints, start_ns: Ints, end_ns: Ints, from_ns: Ints, to_ns: Ints) -> Ints:
        """The time with compute, with only communication, and with only copies, as a mean of the GPUs."""
        busy_ns = np.zeros((3, len(to_ns)), np.int64)
        by_device = split(gather(self._trace.ops["device"], op)).values()
        for part in by_device:
            tier = gather(self._tier_of_op, op[part])
            for level in range(3):
                if level == 0 or (tier == level).any():
                    own = [pick(times_ns[part], tier <= level) for times_ns in (start_ns, end_ns)]
                    own_ns = union(*own).within(from_ns, to_ns)
                busy_ns[level] += own_ns
        return np.diff(busy_ns // max(len(by_device), 1), axis=0, prepend=0)


class _Slots:
    """Values in the order of their slots."""

    def __init__(self, slot: Ints, slot_count: int) -> None:
        bounds = np.searchsorted(slot, np.arange(slot_count + 1, dtype=slot.dtype))
        self.counts, self._firsts = np.diff(bounds), bounds[:-1]

    def reduce(self, operation: np.ufunc, values: NDArray[Any], if_empty: int) -> Ints:
        found, is_filled = np.full(len(self.counts), if_empty), self.counts > 0
        found[is_filled] = operation.reduceat(values, self._firsts[is_filled], dtype=np.int64)
        return found
