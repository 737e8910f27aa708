"""What one process launched, in order: the sequence that steps are cut from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from hiptrace.analysis.core.columns import (
    GPU_KINDS,
    Ints,
    Mask,
    gather,
    launcher_of,
    ops_of,
    pick,
    rows_by,
    rows_of,
)
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.stacks import stack_of
from hiptrace.symbols.classes import ATTENTION, GEMM, OPTIMISER, SOFTMAX, class_of
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Direction, Kind, Status, Trace

_LAUNCHES_A_REPLAY = 300
_MODULE_CALL = re.compile(r"nn\.Module: |(Module\.)?_call_impl$")


def launch_weights(trace: Trace) -> Ints:
    """By op. A replay stands for many launches, so that a few outweigh the warm-up before their capture."""
    return np.where(ops_of(trace, Kind.REPLAY), _LAUNCHES_A_REPLAY, 1)


class Traits(NamedTuple):
    """What tells whether a run of launches is a step."""

    computes: bool
    trains: bool
    """It has an optimiser, or a backward pass, which has a thread of its own."""
    meets_the_host: bool
    """It has a wait, a copy to or from the host, or a whole graph. A layer seldom has."""
    attends: bool
    """As each layer of a transformer does."""
    is_in_a_module: bool
    """All of it is launched from one of PyTorch's."""


class ProcessLaunches:
    """A replay is one launch. Where the trace lacks the calls, work is placed by its time on the GPU."""

    def __init__(self, trace: Trace, process: int, rows: Ints, waits: Ints) -> None:
        """Rows are all of the process's GPU work."""
        self.trace, self.process, self.work, self._waits = trace, process, rows, waits
        events = trace.events
        self.launcher = launcher_of(trace, rows)
        rows = pick(rows, self.launcher == rows)
        has_call = gather(trace.ops["thread"] != NONE, gather(events.op, rows))
        self._has_calls = bool(2 * np.count_nonzero(has_call) >= len(rows))
        rows = pick(rows, has_call if self._has_calls else events.status[rows] == Status.TIMED.value)
        start_ns = gather(events.call_start_ns if self._has_calls else events.gpu_start_ns, rows)
        if (start_ns[1:] < start_ns[:-1]).any():
            order = np.argsort(start_ns, kind="stable")
            rows, start_ns = rows[order], start_ns[order]
        self.rows, self.start_ns, self._op = rows, start_ns, gather(events.op, rows)

    @classmethod
    def each_of(cls, trace: Trace) -> Iterator[ProcessLaunches]:
        process_of_op = trace.ops["process"]
        waits = rows_by(trace, process_of_op, rows_of(trace, ops_of(trace, Kind.WAIT)))
        work = rows_by(trace, process_of_op, rows_of(trace, ops_of(trace, *GPU_KINDS)))
        for process, rows in work.items():
            yield cls(trace, process, rows, waits.get(process, rows[:0]))

    @cached_property
    def _waits_after(self) -> tuple[Ints, Ints]:
        """The launching threads' waits, with the launch that each follows. Other threads only watch."""
        trace = self.trace
        threads = trace.ops["thread"][np.bincount(self._op, minlength=len(trace.ops)) > 0]
        waits = pick(
            self._waits, gather(np.isin(trace.ops["thread"], threads), gather(trace.events.op, self._waits))
        )
        after = np.searchsorted(self.start_ns, gather(trace.events.call_start_ns, waits), "right") - 1
        return pick(waits, after >= 0), pick(after, after >= 0)

    @cached_property
    def _is_awaited(self) -> Mask:
        is_awaited = np.zeros(len(self.rows), bool)
        is_awaited[self._waits_after[1]] = True
        return is_awaited

    @cached_property
    def names(self) -> Ints:
        return gather(self.trace.ops["name"].astype(np.int64), self._op)

    @cached_property
    def tokens(self) -> Ints:
        """Equal for launches of the same name that the host treats alike, by waiting or going on."""
        tokens: Ints = self.names * 2 + self._is_awaited
        return tokens

    @cached_property
    def weights(self) -> Ints:
        return gather(launch_weights(self.trace), self._op)

    @cached_property
    def _end_ns(self) -> Ints:
        events = self.trace.events
        return gather(events.call_end_ns if self._has_calls else events.gpu_end_ns, self.rows)

    def times_of(self, bounds: Ints) -> Ints:
        """When the host turned to each of these places, so that preparing a launch counts with it."""
        (waits, after), done_ns = self._waits_after, self._end_ns.copy()
        np.maximum.at(done_ns, after, self.trace.events.call_end_ns[waits])
        starts_ns: Ints = np.append(self.start_ns, int(done_ns[-1]) + 1)
        next_ns, last = starts_ns.take(bounds), np.subtract(bounds, 1)
        # A launch belongs to the last bound that is not later than it.
        times_ns: Ints = self.start_ns.take(last) + 1
        np.maximum(times_ns, done_ns.take(last), out=times_ns)
        np.minimum(times_ns, next_ns, out=times_ns)
        times_ns[0] = next_ns[0]
        return times_ns

    def pauses_ns(self, places: Ints) -> Ints:
        pauses_ns: Ints = self.start_ns[places] - self._end_ns[places - 1]
        return pauses_ns

    def traits_of(self, part: slice) -> Traits:
        trace = self.trace
        ops = trace.ops[np.unique(self._op[part])]
        kernels = ops[ops["kind"] == Kind.KERNEL]
        classes = {class_of(name_of(trace, name).full) for name in set(kernels["name"].tolist())}
        has_replay = bool((ops["kind"] == Kind.REPLAY).any())
        transfers = np.isin(ops["direction"], (Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST)).any()
        stacks = [stack_of(trace, op).frames for op in ops]
        shared = [
            frames[0]
            for frames in takewhile(lambda frames: len(set(frames)) == 1, zip(*stacks, strict=False))
        ]
        return Traits(
            computes=bool(classes) or has_replay,
            trains=len(set(kernels["thread"].tolist())) > 1 or {OPTIMISER, GEMM} <= classes,
            # A server may replay a graph for each layer, and launch its attention by itself.
            meets_the_host=bool(
                transfers or self._is_awaited[part].any() or (has_replay and ATTENTION not in classes)
            ),
            attends=bool(classes & {ATTENTION, SOFTMAX}),
            is_in_a_module=any(_MODULE_CALL.match(trace.sites[site].function) for site in shared),
        )
