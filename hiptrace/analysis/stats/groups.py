"""The tables of `stats --by`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import (
    SHAPE_COLUMNS,
    events_of,
    gpu_work,
    host_call_ops,
    ops_of,
)
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.stats import code
from hiptrace.analysis.stats.calls import CopyStats, call_table, copy_table, tally_copies
from hiptrace.analysis.stats.figures import KernelStats, Stats, kernel_table, labels, records, tally_kernels
from hiptrace.analysis.stats.gathering import is_long, tally_of, totals_of
from hiptrace.analysis.stats.occupancy import occupancy_of_op
from hiptrace.analysis.stats.ranges import RangeStats, range_stats
from hiptrace.analysis.stats.tally import Tally
from hiptrace.symbols.classes import CLASSES, class_of
from hiptrace.trace.catalog import Catalog, Resources
from hiptrace.trace.model import Kind, Progress, Trace, no_progress
from hiptrace.trace.source import Source


@dataclass(slots=True, kw_only=True)
class ShapeStats(Stats):
    shape: str
    occupancy: float | None
    limiter: str | None


def _tally_work(column: str, trace: Trace, selection: Selection) -> Tally:
    return Tally.of_work(trace, selection.mask(trace) & gpu_work(trace), (column,))


def _owner_table(
    column: str, label: Callable[[Catalog, int], str], catalog: Trace, tally: Tally
) -> list[Stats]:
    table = tally.by(tally.keys[column])
    return [
        Stats(name=label(catalog, index), **fields)
        for index, fields in zip(table.examples[column].tolist(), records(table.columns), strict=True)
    ]


def _class_table(catalog: Trace, tally: Tally) -> list[Stats]:
    def class_at(name: int) -> str:
        return class_of(naming.name_of(catalog, name).full)

    numbers = [CLASSES.index(class_at(name)) for name in tally.keys["name"].tolist()]
    examples, columns, _ = tally.by(np.array(numbers, np.int64))
    pairs = zip(examples["name"].tolist(), records(columns), strict=True)
    return [Stats(name=class_at(name), **fields) for name, fields in pairs]


def _tally_shapes(trace: Trace, selection: Selection) -> Tally:
    selected = selection.mask(trace)
    mask = selected & events_of(trace, ops_of(trace, Kind.KERNEL))
    return Tally.of_work(trace, mask, ("device", "name", *SHAPE_COLUMNS), selected=selected)


def _shape_table(catalog: Trace, tally: Tally) -> list[ShapeStats]:
    kernels, keys = kernel_table(catalog, tally), tally.keys
    label_of = dict(zip((row.name_index for row in kernels), labels(kernels), strict=True))
    archs = [*(device.arch for device in catalog.devices), ""]
    arch = np.unique(archs, return_inverse=True)[1][keys["device"]]
    examples, columns, _ = tally.by(arch, *(keys[column] for column in ("name", *SHAPE_COLUMNS)))

    def described(op: Any, needs: Resources | None) -> dict[str, Any]:
        found = needs and occupancy_of_op(needs, catalog.devices[op["device"]], op)
        return {
            "name": label_of[op["name"]],
            "shape": naming.shape_label(op),
            "occupancy": found and found.share,
            "limiter": found and found.limiter,
        }

    return [
        ShapeStats(**described(op, needs), **fields)
        for op, needs, fields in zip(examples, catalog.resources_of(examples), records(columns), strict=True)
    ]


def _tally_calls(trace: Trace, selection: Selection) -> Tally:
    return Tally.of_calls(trace, selection.mask(trace, by_call=True) & events_of(trace, host_call_ops(trace)))


class _Grouping(NamedTuple):
    tally: Callable[[Trace, Selection], Tally]
    table: Callable[[Trace, Tally], Sequence[Stats]]


def _by_owner(column: str, label: Callable[[Catalog, int], str]) -> _Grouping:
    return _Grouping(partial(_tally_work, column), partial(_owner_table, column, label))


def _tally_kernels(trace: Trace, selection: Selection) -> Tally:
    return tally_kernels(trace, selection.mask(trace))


_GROUPINGS = {
    "kernel": _Grouping(_tally_kernels, kernel_table),
    "class": _Grouping(_tally_kernels, _class_table),
    "call": _Grouping(_tally_calls, call_table),
    "copy": _Grouping(lambda trace, selection: tally_copies(trace, selection.mask(trace)), copy_table),
    "site": _Grouping(code.tally_stacks, code.site_table),
    "line": _Grouping(code.tally_stacks, partial(code.code_table, code.line_label, "unknown line")),
    "function": _Grouping(
        code.tally_stacks, partial(code.code_table, code.function_label, "unknown function")
    ),
    "operator": _Grouping(code.tally_stacks, partial(code.code_table, code.operator_label, "no operator")),
    "stream": _by_owner("stream", naming.stream_label),
    "process": _by_owner("process", naming.process_label),
    "shape": _Grouping(_tally_shapes, _shape_table),
}

_ROW_TYPES: dict[str, type[Stats]] = {
    "kernel": KernelStats,
    "copy": CopyStats,
    "range": RangeStats,
    "shape": ShapeStats,
    "site": code.SiteStats,
    **dict.fromkeys(("line", "function", "operator"), code.CodeStats),
}


class Grouped(NamedTuple):
    rows: Sequence[Stats]
    percentile_error: float
    catalog: Trace
    """With the notes that apply to the rows."""


def row_type(by: str) -> type[Stats]:
    return _ROW_TYPES.get(by, Stats)


def group_stats(trace: Trace | Source, by: str, selection: Selection = EVERYTHING) -> Sequence[Stats]:
    return grouped(trace, by, selection).rows


def grouped(
    trace: Trace | Source, by: str, selection: Selection, progress: Progress = no_progress
) -> Grouped:
    """The largest first. Times are on the host for "call", and on the GPU for the rest."""
    source = Source.of(trace)
    if by == "range":
        return Grouped(range_stats(source, selection, progress), 0, source.catalog)
    if by in ("kernel", "class", "copy") and selection == EVERYTHING and is_long(source):
        catalog, totals = totals_of(source, selection, progress)
        tally = totals.copies if by == "copy" else totals.kernels
    else:
        catalog, tally = tally_of(source, selection, _GROUPINGS[by].tally, progress)
    return Grouped(_GROUPINGS[by].table(catalog, tally), tally.durations.error, catalog)
