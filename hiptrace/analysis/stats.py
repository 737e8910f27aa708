"""Counts and durations of groups of events, and of kernels above all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.columns import Ints, Mask, events_of, gather, ops_of, pick, sum_by, tally
from hiptrace.analysis.distribution import Distributions, distributions, lengths
from hiptrace.analysis.naming import name_of
from hiptrace.analysis.sampling import Sample
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace

_PERCENTILES = {"median_ns": 50, "min_ns": 0, "max_ns": 100, "p90_ns": 90, "p99_ns": 99}


@dataclass(slots=True, kw_only=True)
class Stats:
    """One group's figures. Those that need a timed event are None without one."""

    name: str
    calls: int
    """All of them, timed or not."""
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


@dataclass(frozen=True)
class Missing:
    """Sampled-out events, as how many of which op each group has."""

    sample: Sample
    group: Ints
    op: Ints
    count: Ints


def figures(calls: Ints, timed: Distributions, missing: Missing | None) -> tuple[Ints, dict[str, list[Any]]]:
    """The groups that have calls, largest total first, and the fields of their Stats as columns."""
    total_ns, covered = timed.total_ns, timed.count
    error_ns, is_estimate = np.zeros(len(calls)), np.zeros(len(calls), bool)
    if missing:
        rest_ns, error_ns = missing.sample.estimate(missing.group, missing.op, missing.count, len(calls))
        estimated = sum_by(missing.group, missing.count * missing.sample.is_known[missing.op], len(calls))
        total_ns, covered = total_ns + np.rint(rest_ns).astype(np.int64), covered + estimated
        is_estimate = estimated > 0
    used = np.flatnonzero(calls)
    used = used[np.lexsort((-calls[used], -total_ns[used]))]

    def column(values: NDArray[Any], is_known: NDArray[Any] | None = None) -> list[Any]:
        listed: list[Any] = values[used].tolist()
        for place in [] if is_known is None else np.flatnonzero(is_known[used] == 0).tolist():
            listed[place] = None
        return listed

    return used, {
        "calls": column(calls),
        "timed": column(timed.count),
        "total_ns": column(total_ns),
        "share": column(total_ns / max(total_ns.sum(), 1)),
        "mean_ns": column(total_ns / np.maximum(covered, 1), covered),
        **{name: column(timed.percentile(percent), timed.count) for name, percent in _PERCENTILES.items()},
        "error_ns": column(np.ceil(error_ns).astype(np.int64), is_estimate),
    }


def records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def missing_by_op(
    trace: Trace, group_of_op: NDArray[Any], counts: Ints, timed_op: NDArray[Any], duration_ns: NDArray[Any]
) -> Missing | None:
    """Counts are by op and status. The last two are the timed events that serve as the sample."""
    op = np.flatnonzero(counts[:, Status.SAMPLED_OUT])
    if not len(op):
        return None
    return Missing(Sample(trace, timed_op, duration_ns), group_of_op[op], op, counts[op, Status.SAMPLED_OUT])


def gpu_figures(
    trace: Trace,
    group_of_op: NDArray[Any],
    group_count: int,
    mask: Mask,
    owner_op: NDArray[Any] | None = None,
) -> tuple[Ints, dict[str, list[Any]]]:
    """The figures of the chosen events' GPU times, where an event's op decides its group.

    Work in a graph can be grouped by its replay's op, given as owner_op. Such work is never sampled out.
    """
    events = trace.events
    owner_op = events.op if owner_op is None else owner_op
    counts = tally(pick(owner_op, mask), pick(events.status, mask), len(trace.ops))
    timed = mask & (events.status == Status.TIMED.value)
    op = pick(events.op, timed)
    duration_ns = lengths(events.gpu_start_ns, events.gpu_end_ns, timed)
    used = np.flatnonzero(counts.any(axis=1))
    return figures(
        sum_by(group_of_op[used], counts[used].sum(axis=1), group_count),
        distributions(
            gather(group_of_op, op if owner_op is events.op else pick(owner_op, timed)),
            duration_ns,
            group_count,
        ),
        missing_by_op(trace, group_of_op, counts, op, duration_ns),
    )


def kernel_groups(trace: Trace) -> tuple[Ints, NDArray[np.int32]]:
    """The names that kernels have, and for each kernel op the place of its name among them."""
    names = np.flatnonzero(np.bincount(trace.ops["name"][ops_of(trace, Kind.KERNEL)] + 1)) - 1
    return names, np.searchsorted(names, trace.ops["name"]).astype(np.int32)


def kernel_rows(trace: Trace, name_indexes: Ints, columns: dict[str, list[Any]]) -> list[KernelStats]:
    # Spelled out because building 20,000 rows through dictionaries takes a viewer's whole frame budget.
    return [
        KernelStats(
            name=(name := name_of(trace, index)).short,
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


def kernel_stats(trace: Trace, mask: Mask | None = None) -> list[KernelStats]:
    """One row a kernel, largest total first; of the events in mask only, if one is given."""
    names, group_of_op = kernel_groups(trace)
    kernels = events_of(trace, ops_of(trace, Kind.KERNEL))
    used, columns = gpu_figures(trace, group_of_op, len(names), kernels if mask is None else kernels & mask)
    return kernel_rows(trace, names[used], columns)
