"""Counts and durations of groups of events, and of kernels above all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    distinct,
    events_of,
    gather,
    ops_of,
    pick,
    sum_by,
    tally,
)
from hiptrace.analysis.core.distribution import Distributions, distributions, lengths
from hiptrace.analysis.core.moments import Moments
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.sampling import Sample, unseen_inside
from hiptrace.trace.catalog import NONE, Catalog
from hiptrace.trace.model import Kind, Status, Trace

_PERCENTILES = {"median_ns": 50, "min_ns": 0, "max_ns": 100, "p90_ns": 90, "p99_ns": 99}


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


@dataclass(frozen=True)
class Missing:
    """Sampled-out events, as how many of which op each group has."""

    sample: Sample
    group: Ints
    op: Ints
    count: NDArray[Any]
    """Fractions arise for work inside replays that were sampled out."""


def figures(
    calls: Ints, timed: Distributions | Moments, missing: Missing | None
) -> tuple[Ints, dict[str, list[Any]]]:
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

    def column(values: NDArray[Any] | None, is_known: NDArray[Any] | None = None) -> list[Any]:
        if values is None:
            return [None] * len(used)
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


@dataclass(frozen=True)
class Inside:
    """How often each op was seen inside the replays of each op, and the group that it then counts for."""

    replay_op: Ints
    op: Ints
    group: Ints
    seen: Ints


def missing_events(
    sample: Sample, group_of_op: NDArray[Any], counts: Ints, inside: Inside, replay_counts: Ints, calls: Ints
) -> Missing:
    """Both counts are by op and status. Adds to calls the work of replays that were sampled out."""
    op = np.flatnonzero(counts[:, Status.SAMPLED_OUT])
    unseen = unseen_inside(replay_counts, inside.replay_op, inside.seen)
    calls += np.rint(np.bincount(inside.group, unseen, len(calls))).astype(np.int64)
    return Missing(
        sample,
        np.concatenate([group_of_op[op], inside.group]),
        np.concatenate([op, inside.op]),
        np.concatenate([counts[op, Status.SAMPLED_OUT], unseen]),
    )


def gpu_figures(
    trace: Trace,
    group_of_op: NDArray[Any],
    group_count: int,
    mask: Mask,
    *,
    owner_op: NDArray[Any] | None = None,
    selected: Mask | None = None,
) -> tuple[Ints, dict[str, list[Any]]]:
    """The figures of the chosen events' GPU times, where an event's op decides its group.

    Work in a graph can be grouped by its replay's op, given as owner_op. Where mask is a part of a selection,
    that tells what share of the replays was timed.
    """
    events = trace.events
    owner_op = events.op if owner_op is None else owner_op
    counts = tally(pick(owner_op, mask), pick(events.status, mask), len(trace.ops))
    timed = mask & (events.status == Status.TIMED.value)
    group = gather(group_of_op, pick(owner_op, timed))
    calls = calls_by_group(counts, group_of_op, group_count)
    replay_counts = _replay_counts(trace, selected)
    if counts[:, Status.SAMPLED_OUT].any() or replay_counts[:, Status.SAMPLED_OUT].any():
        return estimated_figures(
            trace, np.flatnonzero(timed), group, group_of_op, counts, replay_counts, calls
        )
    duration_ns = lengths(events.gpu_start_ns, events.gpu_end_ns, timed)
    return figures(calls, distributions(group, duration_ns, group_count), None)


def calls_by_group(counts: Ints, group_of_op: NDArray[Any], group_count: int) -> Ints:
    """Counts are by op and status."""
    used = np.flatnonzero(counts.any(axis=1))
    return sum_by(group_of_op[used], counts[used].sum(axis=1), group_count)


def estimated_figures(
    trace: Trace,
    timed_rows: Ints,
    group: NDArray[Any],
    group_of_op: NDArray[Any],
    counts: Ints,
    replay_counts: Ints,
    calls: Ints,
) -> tuple[Ints, dict[str, list[Any]]]:
    """The figures of a sample, given each timed event's group. Both counts are by op and status."""
    events = trace.events
    op, parent = events.op[timed_rows], events.parent[timed_rows]
    # A sampled-out replay that is itself among the chosen events stands for its work already.
    is_inside = (parent != NONE) & (counts[events.op[parent], Status.SAMPLED_OUT] == 0)
    columns = events.op[parent[is_inside]], op[is_inside], group[is_inside]
    firsts, pair = distinct(*columns)
    inside = Inside(columns[0][firsts], columns[1][firsts], columns[2][firsts], np.bincount(pair))
    missing = missing_events(Sample.of(trace, timed_rows), group_of_op, counts, inside, replay_counts, calls)
    weights = missing.sample.weights(missing.op, missing.count)[op]
    duration_ns = lengths(events.gpu_start_ns[timed_rows], events.gpu_end_ns[timed_rows])
    return figures(calls, distributions(group, duration_ns, len(calls), weights), missing)


def _replay_counts(trace: Trace, selected: Mask | None) -> Ints:
    """By op and status: of the selected replays, or of all where a kernel pattern has left them out."""
    replays = events_of(trace, ops_of(trace, Kind.REPLAY))
    if selected is not None and (chosen := replays & selected).any():
        replays = chosen
    return tally(pick(trace.events.op, replays), pick(trace.events.status, replays), len(trace.ops))


def total_of(trace: Trace, mask: Mask) -> tuple[int, int | None]:
    """The GPU time of the chosen work, and its error where it is an estimate."""
    events = trace.events
    if not (mask & (events.status == Status.SAMPLED_OUT.value)).any():
        timed = mask & (events.status == Status.TIMED.value)
        return int(lengths(events.gpu_start_ns, events.gpu_end_ns, timed).sum()), None
    columns = gpu_figures(trace, np.zeros(len(trace.ops), np.int32), 1, mask)[1]
    return columns["total_ns"][0], columns["error_ns"][0]


def kernel_groups(trace: Trace) -> tuple[Ints, NDArray[np.int32]]:
    """The names that kernels have, and for each kernel op the place of its name among them."""
    names = np.flatnonzero(np.bincount(trace.ops["name"][ops_of(trace, Kind.KERNEL)] + 1)) - 1
    return names, np.searchsorted(names, trace.ops["name"]).astype(np.int32)


def kernel_rows(catalog: Catalog, name_indexes: Ints, columns: dict[str, list[Any]]) -> list[KernelStats]:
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


def kernel_stats(trace: Trace, mask: Mask | None = None) -> list[KernelStats]:
    """One row a kernel, largest total first; of the events in mask only, if one is given."""
    names, group_of_op = kernel_groups(trace)
    kernels = events_of(trace, ops_of(trace, Kind.KERNEL))
    chosen = kernels if mask is None else kernels & mask
    used, columns = gpu_figures(trace, group_of_op, len(names), chosen, selected=mask)
    return kernel_rows(trace, names[used], columns)
