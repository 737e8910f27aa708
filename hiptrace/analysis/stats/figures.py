"""The rows of every table, and the table of kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hiptrace.analysis.core.columns import Ints, Mask, events_of, ops_of
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.stats.tally import Columns, Tally
from hiptrace.trace.catalog import NONE, Catalog
from hiptrace.trace.model import Kind, Trace


@dataclass(slots=True, kw_only=True)
class Stats:
    """One group's figures. Those that need a timed event are None without one."""

    name: str
    calls: int
    """All of them, timed or not. With an estimate of those inside replays that were sampled out."""
    timed: int
    total_ns: int
    share: float = 0.0
    """Of the sum of the table's totals."""
    mean_ns: float | None = None
    median_ns: int | None = None
    min_ns: int | None = None
    max_ns: int | None = None
    p90_ns: int | None = None
    p99_ns: int | None = None
    error_ns: int | None = None
    """Set where the total and the mean are estimated from a sample: the total's 95% error."""


@dataclass(slots=True, kw_only=True)
class KernelStats(Stats):
    full_name: str
    mangled: str
    name_index: int = NONE


def labels(rows: Sequence[KernelStats]) -> list[str]:
    """For each kernel, the shortest of its names that no other in the table has."""
    shorts, fulls = Counter(row.name for row in rows), Counter(row.full_name for row in rows)
    return [
        row.name if shorts[row.name] == 1 else row.full_name if fulls[row.full_name] == 1 else row.mangled
        for row in rows
    ]


def records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def kernel_rows(catalog: Catalog, name_indexes: Ints, columns: Columns) -> list[KernelStats]:
    # Spelled out because building 20,000 rows through dictionaries takes a viewer's whole frame budget.
    return [
        KernelStats(
            name=(name := name_of(catalog, index)).short,
            full_name=name.full,
            mangled=name.mangled,
            name_index=index,
            calls=calls,
            timed=timed,
            total_ns=total,
            share=share,
            mean_ns=mean,
            median_ns=median,
            min_ns=low,
            max_ns=high,
            p90_ns=p90,
            p99_ns=p99,
            error_ns=error,
        )
        for index, calls, timed, total, share, mean, median, low, high, p90, p99, error in zip(
            name_indexes.tolist(), *columns.values(), strict=True
        )
    ]


def tally_kernels(trace: Trace, mask: Mask | None = None) -> Tally:
    kernels = events_of(trace, ops_of(trace, Kind.KERNEL))
    return Tally.of_work(trace, kernels if mask is None else kernels & mask, ("name",), selected=mask)


def kernel_table(catalog: Catalog, tally: Tally) -> list[KernelStats]:
    """One row a kernel, largest total first."""
    table = tally.by(tally.keys["name"])
    return kernel_rows(catalog, table.examples["name"], table.columns)


def kernel_stats(trace: Trace, mask: Mask | None = None) -> list[KernelStats]:
    """Of the events in mask only, if one is given."""
    return kernel_table(trace, tally_kernels(trace, mask))
