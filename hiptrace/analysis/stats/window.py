"""Kernel statistics of one time window after another, as a viewer asks for them."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import chunks, gather, ops_of, rows_of, sum_by, tally
from hiptrace.analysis.core.distribution import Distributions, lengths, sort_keys
from hiptrace.analysis.core.selection import Selection, overlaps, untimed_extents
from hiptrace.analysis.stats.figures import KernelStats, figures, kernel_groups, kernel_rows, kernel_stats
from hiptrace.trace.model import Kind, Status, Trace

_LONGEST_NARROW_NS = 2**32 - 1


class KernelIndex:
    """Holds timed launches sorted by kernel and duration, so that a window takes one pass and no sort.

    It keeps 12 bytes a launch, and does not follow later changes to the trace. A sampled trace has few
    timed launches to sort, and needs no index.
    """

    def __init__(self, trace: Trace) -> None:
        events, kernels = trace.events, ops_of(trace, Kind.KERNEL)
        self._trace, self._op_count = trace, len(trace.ops)
        self._is_sampled = bool((events.status == Status.SAMPLED_OUT.value).any())
        if self._is_sampled:
            return
        self._names, self._group_of_op = kernel_groups(trace)
        others = rows_of(trace, kernels, *(status for status in Status if status != Status.TIMED))
        self._other_op, self._other_status = events.op[others], events.status[others]
        self._other_start_ns, self._other_end_ns = untimed_extents(trace, others)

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

    def stats(self, from_ns: int, to_ns: int) -> list[KernelStats]:
        """The same as kernel_stats(trace, Selection(from_ns, to_ns).mask(trace))."""
        if self._is_sampled:
            return kernel_stats(self._trace, Selection(from_ns, to_ns).mask(self._trace))
        duration_ns = np.empty_like(self._duration_ns)
        bounds, count = np.zeros_like(self._bounds), 0
        for part in chunks(len(duration_ns)):
            start_ns, part_ns = self._start_ns[part], self._duration_ns[part]
            inside = np.flatnonzero(overlaps(start_ns, start_ns + part_ns, from_ns, to_ns))
            first, end = np.searchsorted(self._bounds, (part.start, part.stop), "right")
            bounds[first:end] = count + np.searchsorted(inside, self._bounds[first:end] - part.start)
            kept = slice(count, count := count + len(inside))
            part_ns.take(inside, out=duration_ns[kept], mode="wrap")
        timed = Distributions(duration_ns[:count], bounds)

        others = overlaps(self._other_start_ns, self._other_end_ns, from_ns, to_ns)
        counts = tally(self._other_op[others], self._other_status[others], self._op_count)
        used = np.flatnonzero(counts.any(axis=1))
        calls = timed.count + sum_by(self._group_of_op[used], counts[used].sum(axis=1), len(self._names))
        groups, columns = figures(calls, timed, None)
        return kernel_rows(self._trace, self._names[groups], columns)
