"""The tables of `stats --by`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import (
    SHAPE_COLUMNS,
    distinct,
    events_of,
    gpu_work,
    host_call_ops,
    launcher_of,
    ops_of,
    source_lines,
)
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats.calls import CopyStats, call_stats, copy_stats
from hiptrace.analysis.stats.figures import KernelStats, Stats, gpu_figures, kernel_stats, labels, records
from hiptrace.analysis.stats.occupancy import occupancy_of_op
from hiptrace.analysis.stats.ranges import RangeStats, range_stats
from hiptrace.trace.catalog import Catalog, Resources
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Kind, Trace


@dataclass(slots=True, kw_only=True)
class ShapeStats(Stats):
    shape: str
    occupancy: float | None
    limiter: str | None


def _by_owner(
    column: str, label: Callable[[Catalog, int], str], trace: Trace, selection: Selection
) -> list[Stats]:
    events, mask = trace.events, selection.mask(trace) & gpu_work(trace)
    owner_op = events.op[launcher_of(trace, np.arange(len(events)))] if column == "site" else None
    firsts, group_of_op = distinct(source_lines(trace) if column == "site" else trace.ops[column])
    used, columns = gpu_figures(trace, group_of_op.astype(np.int32), len(firsts), mask, owner_op=owner_op)
    return [
        Stats(name=label(trace, index) or "unknown site", **fields)
        for index, fields in zip(trace.ops[column][firsts[used]].tolist(), records(columns), strict=True)
    ]


def _by_shape(trace: Trace, selection: Selection) -> list[ShapeStats]:
    ops, selected = trace.ops, selection.mask(trace)
    mask = selected & events_of(trace, ops_of(trace, Kind.KERNEL))
    kernels = kernel_stats(trace, mask)
    label_of = dict(zip((row.name_index for row in kernels), labels(kernels), strict=True))
    archs = [*(device.arch for device in trace.devices), ""]
    arch = np.unique(archs, return_inverse=True)[1][ops["device"]]
    firsts, group_of_op = distinct(arch, *(ops[column] for column in ("name", *SHAPE_COLUMNS)))
    used, columns = gpu_figures(trace, group_of_op.astype(np.int32), len(firsts), mask, selected=selected)
    examples = ops[firsts[used]]

    def described(op: Any, needs: Resources | None) -> dict[str, Any]:
        found = needs and occupancy_of_op(needs, trace.devices[op["device"]], op)
        return {
            "name": label_of[op["name"]],
            "shape": naming.shape_label(op),
            "occupancy": found and found.share,
            "limiter": found and found.limiter,
        }

    return [
        ShapeStats(**described(op, needs), **fields)
        for op, needs, fields in zip(examples, trace.resources_of(examples), records(columns), strict=True)
    ]


def _by_call(trace: Trace, selection: Selection) -> list[Stats]:
    return call_stats(trace, selection.mask(trace, by_call=True) & events_of(trace, host_call_ops(trace)))


_GROUPINGS: dict[str, Callable[[Trace, Selection], Sequence[Stats]]] = {
    "kernel": lambda trace, selection: kernel_stats(trace, selection.mask(trace)),
    "call": _by_call,
    "copy": lambda trace, selection: copy_stats(trace, selection.mask(trace)),
    "range": range_stats,
    "site": partial(_by_owner, "site", naming.site_label),
    "stream": partial(_by_owner, "stream", naming.stream_label),
    "process": partial(_by_owner, "process", naming.process_label),
    "shape": _by_shape,
}


def row_type(by: str) -> type[Stats]:
    return {"kernel": KernelStats, "copy": CopyStats, "range": RangeStats, "shape": ShapeStats}.get(by, Stats)


def group_stats(trace: Trace, by: str, selection: Selection = EVERYTHING) -> Sequence[Stats]:
    """Largest total first. Times are on the host for "call", and on the GPU for the rest."""
    if by not in _GROUPINGS:
        raise HiptraceError(f"Cannot group by {by!r}. Choose from {', '.join(_GROUPINGS)}.")
    return _GROUPINGS[by](trace, selection)
