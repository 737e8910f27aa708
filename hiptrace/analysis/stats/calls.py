"""Tables of runtime calls, and of the copies and fills that they make."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import Mask, distinct, events_of, gather, ops_of, pick, sum_by
from hiptrace.analysis.core.distribution import distributions, lengths
from hiptrace.analysis.stats.figures import Stats, figures, gpu_figures, records
from hiptrace.trace.model import HostMemory, Kind, Status, Trace


@dataclass(slots=True, kw_only=True)
class CopyStats(Stats):
    bytes: int
    bytes_per_s: float | None
    """Of the timed ones whose size is known."""
    pageable_share: float | None
    """Of the bytes whose host memory is known."""


def call_stats(trace: Trace, mask: Mask) -> list[Stats]:
    """The chosen calls' time on the host, by the function called."""
    events, api = trace.events, trace.ops["api"] + 1
    if not mask.any():
        return []
    group_count = len(trace.names) + 1
    group = gather(api, pick(events.op, mask))
    duration_ns = lengths(events.call_start_ns, events.call_end_ns, mask)
    returned = (duration_ns > 0) | (pick(events.status, mask) != Status.UNFINISHED.value)
    timed = distributions(pick(group, returned), pick(duration_ns, returned), group_count)
    used, columns = figures(timed.count + np.bincount(group[~returned], minlength=group_count), timed, None)
    return [
        Stats(name=naming.name_of(trace, index - 1).short, **fields)
        for index, fields in zip(used.tolist(), records(columns), strict=True)
    ]


def copy_stats(trace: Trace, mask: Mask) -> list[CopyStats]:
    """The chosen copies' and fills' time on the GPU, by direction."""
    events, ops = trace.events, trace.ops
    selected, mask = mask, mask & events_of(trace, ops_of(trace, Kind.COPY, Kind.FILL))
    if not mask.any():
        return []
    firsts, group_of_op = distinct(ops["name"])
    used, columns = gpu_figures(trace, group_of_op, len(firsts), mask, selected=selected)
    rows = np.flatnonzero(mask & (events.status != Status.FAILED.value))
    op = events.op[rows]
    size, memory = gather(ops["bytes"], op), gather(ops["host_memory"], op)
    is_rated = (events.status[rows] == Status.TIMED.value) & (size > 0)
    rated_ns = lengths(events.gpu_start_ns[rows], events.gpu_end_ns[rows]) * is_rated
    parts = size, size * is_rated, rated_ns, size * (memory == HostMemory.PAGEABLE), size * (memory != 0)
    sums = [sum_by(group_of_op[op], part, len(firsts))[used].tolist() for part in parts]
    return [
        CopyStats(
            name=naming.name_of(trace, ops["name"][first]).short,
            bytes=moved,
            bytes_per_s=rated * 1e9 / time_ns if time_ns else None,
            pageable_share=pageable / known if known else None,
            **fields,
        )
        for first, fields, moved, rated, time_ns, pageable, known in zip(
            firsts[used], records(columns), *sums, strict=True
        )
    ]
