"""Kernel statistics of one time window after another, as a viewer asks for them."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, chunks, count_by_status, gather, ops_of, pick, rows_of
from hiptrace.analysis.core.distribution import Distributions, lengths, sort_order
from hiptrace.analysis.core.selection import overlaps, untimed_extents
from hiptrace.analysis.stats.figures import KernelStats, kernel_table
from hiptrace.analysis.stats.tally import Tally, keys_of
from hiptrace.trace.model import Kind, Status, Trace

_LONGEST_NARROW_NS = 2**32 - 1


class _Placed:
    """Some events, each where a Selection places it."""

    def __init__(self, trace: Trace, rows: Ints) -> None:
        events = trace.events
        self._op, self._status, self._op_count = events.op[rows], events.status[rows], len(trace.ops)
        self._start_ns, self._end_ns = untimed_extents(trace, rows)
        timed = np.flatnonzero(self._status == Status.TIMED.value)
        self._start_ns[timed] = events.gpu_start_ns[rows[timed]]
        self._end_ns[timed] = events.gpu_end_ns[rows[timed]]

    def inside(self, from_ns: int, to_ns: int) -> Mask:
        return overlaps(self._start_ns, self._end_ns, from_ns, to_ns)

    def counts(self, chosen: Mask) -> Ints:
        """By op and status."""
        return count_by_status(pick(self._op, chosen), pick(self._status, chosen), self._op_count)


class KernelIndex:
    """Holds timed launches sorted by kernel and duration, so that a window takes one pass and no sort.

    It keeps 12 bytes a launch, and does not follow later changes to the trace. The few timed launches of a
    sampled trace are weighed and sorted anew for each window.
    """

    def __init__(self, trace: Trace) -> None:
        events, kernels = trace.events, ops_of(trace, Kind.KERNEL)
        self._trace = trace
        self._keys, self._key_of_op = keys_of(trace.ops, kernels, ("name",))
        untimed = rows_of(trace, kernels, *(status for status in Status if status != Status.TIMED))
        self._untimed = _Placed(trace, untimed)
        rows = rows_of(trace, kernels, Status.TIMED)
        self._is_sampled = bool((events.status == Status.SAMPLED_OUT.value).any())
        if self._is_sampled:
            self._timed_rows, self._timed = rows, _Placed(trace, rows)
            self._replays = _Placed(trace, rows_of(trace, ops_of(trace, Kind.REPLAY)))
            return

        start_ns, op = gather(events.gpu_start_ns, rows), gather(events.op, rows)
        duration_ns = lengths(start_ns, gather(events.gpu_end_ns, rows))
        del rows
        group = gather(self._key_of_op, op)
        order = sort_order(group, duration_ns, len(self._keys))
        if duration_ns.max(initial=0) <= _LONGEST_NARROW_NS:
            duration_ns = duration_ns.astype(np.uint32)
        self._start_ns, self._duration_ns = gather(start_ns, order), gather(duration_ns, order)
        self._bounds = np.append(0, np.cumsum(np.bincount(group, minlength=len(self._keys))))

    def stats(self, from_ns: int, to_ns: int) -> list[KernelStats]:
        """The same as kernel_stats(trace, Selection(from_ns, to_ns).mask(trace))."""
        counts = self._untimed.counts(self._untimed.inside(from_ns, to_ns))
        if self._is_sampled:
            is_inside = self._timed.inside(from_ns, to_ns)
            counts += self._timed.counts(is_inside)
            replays = self._replays.inside(from_ns, to_ns)
            replay_counts = self._replays.counts(replays if replays.any() else ~replays)
            tally = Tally.of_sample(self._trace, self._timed_rows[is_inside], counts, replay_counts)
        else:
            timed = self._durations(from_ns, to_ns)
            tally = Tally.of_durations(self._keys, self._key_of_op, counts, timed)
            tally.counts[:, Status.TIMED] = timed.count
        return kernel_table(self._trace, tally)

    def _durations(self, from_ns: int, to_ns: int) -> Distributions:
        duration_ns = np.empty_like(self._duration_ns)
        bounds, count = np.zeros_like(self._bounds), 0
        for part in chunks(len(duration_ns)):
            start_ns, part_ns = self._start_ns[part], self._duration_ns[part]
            inside = np.flatnonzero(overlaps(start_ns, start_ns + part_ns, from_ns, to_ns))
            first, end = np.searchsorted(self._bounds, (part.start, part.stop), "right")
            bounds[first:end] = count + np.searchsorted(inside, self._bounds[first:end] - part.start)
            kept = slice(count, count := count + len(inside))
            part_ns.take(inside, out=duration_ns[kept], mode="wrap")
        return Distributions(duration_ns[:count], bounds)
