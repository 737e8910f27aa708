"""Kernel statistics of one time window after another, as a viewer asks for them."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.columns import chunks, gather, launcher_of, ops_of, rows_of, sum_by, tally
from hiptrace.analysis.distribution import Distributions, lengths, sort_keys
from hiptrace.analysis.selection import overlaps
from hiptrace.analysis.stats import KernelStats, figures, kernel_groups, kernel_rows, missing_by_op
from hiptrace.trace.model import Kind, Status, Trace

_LONGEST_NARROW_NS = 2**32 - 1


class KernelIndex:
    """Holds timed launches sorted by kernel and duration, so that a window takes one pass and no sort.

    It keeps 12 bytes a launch, and does not follow later changes to the trace.
    """

    def __init__(self, trace: Trace) -> None:
        events, kernels = trace.events, ops_of(trace, Kind.KERNEL)
        self._trace, self._op_count = trace, len(trace.ops)
        self._names, self._group_of_op = kernel_groups(trace)
        others = rows_of(trace, kernels, *(status for status in Status if status != Status.TIMED))
        calls = launcher_of(trace, others)
        self._other_op, self._other_status = events.op[others], events.status[others]
        self._other_start_ns, self._other_end_ns = events.call_start_ns[calls], events.call_end_ns[calls]

        rows = rows_of(trace, kernels, Status.TIMED)
        start_ns, op = gather(events.gpu_start_ns, rows), gather(events.op, rows)
        duration_ns = lengths(start_ns, gather(events.gpu_end_ns, rows))
        del rows
        group = gather(self._group_of_op, op)
        packed = sort_keys(group, duration_ns, len(self._names))
        order = (
            np.argsort(packed[0].astype(np.int64, copy=False)) if packed else np.lexsort((duration_ns, group))
        )
        del packed
        if duration_ns.max(initial=0) <= _LONGEST_NARROW_NS:
            duration_ns = duration_ns.astype(np.uint32)
        self._start_ns, self._duration_ns = gather(start_ns, order), gather(duration_ns, order)
        self._bounds = np.append(0, np.cumsum(np.bincount(group, minlength=len(self._names))))
        self._op = (
            gather(op, order) if (self._other_status == Status.SAMPLED_OUT.value).any() else op[:0].copy()
        )

    def stats(self, from_ns: int, to_ns: int) -> list[KernelStats]:
        """The same as kernel_stats(trace, Selection(from_ns, to_ns).mask(trace))."""
        duration_ns, op = np.empty_like(self._duration_ns), np.empty_like(self._op)
        bounds, count = np.zeros_like(self._bounds), 0
        for part in chunks(len(duration_ns)):
            start_ns, part_ns = self._start_ns[part], self._duration_ns[part]
            inside = np.flatnonzero(overlaps(start_ns, start_ns + part_ns, from_ns, to_ns))
            first, end = np.searchsorted(self._bounds, (part.start, part.stop), "right")
            bounds[first:end] = count + np.searchsorted(inside, self._bounds[first:end] - part.start)
            kept = slice(count, count := count + len(inside))
            part_ns.take(inside, out=duration_ns[kept], mode="wrap")
            if len(op):
                self._op[part].take(inside, out=op[kept], mode="wrap")
        timed = Distributions(duration_ns[:count], bounds)

        others = overlaps(self._other_start_ns, self._other_end_ns, from_ns, to_ns)
        counts = tally(self._other_op[others], self._other_status[others], self._op_count)
        used = np.flatnonzero(counts.any(axis=1))
        calls = timed.count + sum_by(self._group_of_op[used], counts[used].sum(axis=1), len(self._names))
        missing = missing_by_op(self._trace, self._group_of_op, counts, op[:count], timed.values_ns)
        groups, columns = figures(calls, timed, missing)
        return kernel_rows(self._trace, self._names[groups], columns)
