"""Tables of runtime calls, and of the copies and fills that they make."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import Mask, events_of, gather, ops_of, sum_by
from hiptrace.analysis.core.distribution import lengths
from hiptrace.analysis.stats.figures import Stats, records
from hiptrace.analysis.stats.tally import Tally
from hiptrace.trace.catalog import Catalog
from hiptrace.trace.model import HostMemory, Kind, Status, Trace


@dataclass(slots=True, kw_only=True)
class CopyStats(Stats):
    bytes: int
    bytes_per_s: float | None
    """Of the timed ones whose size is known."""
    pageable_share: float | None
    """Of the bytes whose host memory is known."""


def call_table(catalog: Catalog, tally: Tally) -> list[Stats]:
    """Time on the host, by the function called."""
    table = tally.by(tally.keys["api"])
    return [
        Stats(name=naming.name_of(catalog, api).short, **fields)
        for api, fields in zip(table.examples["api"].tolist(), records(table.columns), strict=True)
    ]


def tally_copies(trace: Trace, selected: Mask) -> Tally:
    events, ops = trace.events, trace.ops
    mask = selected & events_of(trace, ops_of(trace, Kind.COPY, Kind.FILL))
    rows = np.flatnonzero(mask & (events.status != Status.FAILED.value))
    op = events.op[rows]
    size, memory = gather(ops["bytes"], op), gather(ops["host_memory"], op)
    is_rated = (events.status[rows] == Status.TIMED.value) & (size > 0)
    rated_ns = lengths(events.gpu_start_ns[rows], events.gpu_end_ns[rows]) * is_rated
    sums = {
        "bytes": size,
        "rated_bytes": size * is_rated,
        "rated_ns": rated_ns,
        "pageable_bytes": size * (memory == HostMemory.PAGEABLE),
        "placed_bytes": size * (memory != HostMemory.UNKNOWN),
    }
    sums_by_op = {name: sum_by(op, values, len(ops)) for name, values in sums.items()}
    return Tally.of_work(trace, mask, ("name",), selected=selected, sums_by_op=sums_by_op)


def copy_table(catalog: Catalog, tally: Tally) -> list[CopyStats]:
    """Copies' and fills' time on the GPU, by direction."""
    table = tally.by(tally.keys["name"])
    rows = zip(table.examples["name"].tolist(), records(table.columns), records(table.sums), strict=True)
    return [
        CopyStats(
            name=naming.name_of(catalog, name).short,
            bytes=sums["bytes"],
            bytes_per_s=sums["rated_bytes"] * 1e9 / sums["rated_ns"] if sums["rated_ns"] else None,
            pageable_share=sums["pageable_bytes"] / sums["placed_bytes"] if sums["placed_bytes"] else None,
            **fields,
        )
        for name, fields, sums in rows
    ]
