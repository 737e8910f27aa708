"""Picking, counting and ordering events through their ops, with as few passes over the events as can be."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.symbols.classes import COMMUNICATION, class_of
from hiptrace.trace.catalog import NONE, Name
from hiptrace.trace.model import HOST_FUNCTION_NAME, Kind, Status, Trace

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

GPU_KINDS = (Kind.KERNEL, Kind.COPY, Kind.FILL, Kind.REPLAY)
SHAPE_COLUMNS = ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "shared_bytes")
_CACHED_ROWS = 1 << 16


def chunks(count: int, at_least: int = 0) -> Iterator[slice]:
    """Slices whose temporaries stay in the cache, which is several times faster than fresh memory."""
    step = max(_CACHED_ROWS, at_least)
    return (slice(first, first + step) for first in range(0, count, step))


def gather(table: NDArray[Any], indexes: NDArray[Any]) -> NDArray[Any]:
    """The same as table[indexes], where an index is valid or NONE."""
    table = np.ascontiguousarray(table)
    values = np.empty(len(indexes), table.dtype)
    for part in chunks(len(indexes)):
        table.take(indexes[part], out=values[part], mode="wrap")
    return values


def ops_of(trace: Trace, *kinds: Kind) -> Mask:
    """Which ops are of one of these kinds."""
    return gather(np.isin(np.arange(256), kinds), trace.ops["kind"])


def host_call_ops(trace: Trace) -> Mask:
    has_thread: Mask = trace.ops["thread"] != NONE
    return has_thread & ~ops_of(trace, Kind.RANGE, Kind.MARK, Kind.SAMPLE, Kind.COLLECTIVE)


def host_function_ops(trace: Trace) -> Mask:
    ops: Mask = ops_of(trace, Kind.CALL) & (trace.ops["stream"] != NONE)
    names = set(trace.ops["api"][ops].tolist()) - {NONE}
    ops &= np.isin(trace.ops["api"], [each for each in names if trace.names[each].full == HOST_FUNCTION_NAME])
    return ops


def ops_named(trace: Trace, is_chosen: Callable[[Name], object]) -> Mask:
    """Which ops are kernels whose name is chosen."""
    kernels, chosen = ops_of(trace, Kind.KERNEL), np.zeros(len(trace.names) + 1, bool)
    for index in set(trace.ops["name"][kernels].tolist()) - {NONE}:
        chosen[index] = bool(is_chosen(trace.names[index]))
    kernels &= chosen[trace.ops["name"]]
    return kernels


def communication_ops(trace: Trace) -> Mask:
    """Which ops are kernels that exchange data with other ranks, and so also wait for them."""
    return ops_named(trace, lambda name: class_of(name.full) == COMMUNICATION)


def events_of(trace: Trace, ops: Mask, *statuses: Status) -> Mask:
    """Which events have one of the chosen ops and, if any are given, one of these statuses."""
    events = trace.events
    if not ops.any():
        return np.zeros(len(events), bool)
    mask = np.ones(len(events), bool) if ops.all() else gather(ops, events.op)
    if statuses:
        mask &= np.logical_or.reduce([events.status == status.value for status in statuses])
    return mask


def rows_of(trace: Trace, ops: Mask, *statuses: Status) -> Ints:
    return np.flatnonzero(events_of(trace, ops, *statuses))


def pick(column: NDArray[Any], mask: Mask) -> NDArray[Any]:
    """The same as column[mask], but it may be the column itself."""
    count = np.count_nonzero(mask)
    if count == len(mask):
        return column
    # Indexing by a mask copies run by run, which is several times slower where kinds of event alternate.
    picked, first = np.empty(count, column.dtype), 0
    for part in chunks(len(mask) if count else 0):
        rows = np.flatnonzero(mask[part])
        column[part].take(rows, out=picked[first : (first := first + len(rows))], mode="wrap")
    return picked


def count_by_status(label: NDArray[Any], status: NDArray[Any], label_count: int) -> Ints:
    """How many events have each label and status, as counts[label, status]."""
    counts = np.zeros(label_count * len(Status), np.int64)
    for part in chunks(len(label), len(counts)):
        known = np.minimum(status[part], max(Status).value)
        counts += np.bincount(label[part].astype(np.intp) * len(Status) + known, minlength=len(counts))
    return counts.reshape(-1, len(Status))


def sum_by(label: NDArray[Any], values: NDArray[Any], label_count: int) -> NDArray[Any]:
    """Sums that are exact for integers, unlike bincount's."""
    sums = np.zeros((label_count, *values.shape[1:]), np.result_type(values, np.int64))
    np.add.at(sums, label, values.astype(sums.dtype, copy=False))
    return sums


def order_by(label: NDArray[Any]) -> Ints:
    """A stable order. Labels are indexes or NONE; narrow ones get numpy's radix sort."""
    narrow = label.astype(np.int16, copy=False) if label.max(initial=0) < 2**15 else label
    return np.argsort(narrow, kind="stable")


def run_bounds(label: NDArray[Any]) -> Ints:
    """Where each run of equal labels starts, and where the last ends."""
    changes = np.flatnonzero(label[1:] != label[:-1]) + 1
    return np.concatenate([[0], changes, [len(label)]]) if len(label) else np.zeros(1, np.int64)


def split(label: NDArray[Any]) -> dict[int, Ints | slice]:
    """The positions of each label that occurs, in order."""
    if (label[1:] >= label[:-1]).all():
        bounds = run_bounds(label).tolist()
        return {int(label[first]): slice(first, end) for first, end in itertools.pairwise(bounds)}
    order = order_by(label)
    return {value: order[part] for value, part in split(label[order]).items()}


def rows_by(trace: Trace, of_op: NDArray[Any], rows: Ints) -> dict[int, Ints]:
    """These rows, in order, for each of the values that their ops have."""
    label = gather(of_op, gather(trace.events.op, rows))
    return {value: rows[part] for value, part in split(label).items()}


def places_in_runs(firsts: Ints, counts: Ints) -> Ints:
    """So many consecutive places from each of the firsts, one run after another."""
    ends: Ints = np.cumsum(counts)
    places: Ints = np.repeat(firsts + counts - ends, counts)
    places += np.arange(len(places))
    return places


def distinct(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """The first position of each distinct combination, and the number of every position's combination."""
    order = np.lexsort(columns[::-1])
    is_new = np.arange(len(order)) == 0
    for column in columns:
        values = column[order]
        is_new[1:] |= values[1:] != values[:-1]
    number = np.empty(len(order), np.int64)
    number[order] = np.cumsum(is_new) - 1
    return order[is_new], number


def source_lines(catalog: Trace, ops: NDArray[np.void]) -> Ints:
    """For each op, the first site that reads the same as its user's line: inlining copies a call."""
    firsts: dict[str, int] = {}
    sites = [firsts.setdefault(str(site), index) for index, site in enumerate(catalog.sites)]
    return gather(np.array([*sites, NONE]), catalog.user_sites(ops))


def launcher_of(trace: Trace, rows: Ints) -> Ints:
    """The row whose call started each row's work: the replay for work in a graph, or else itself."""
    parent = trace.events.parent[rows]
    inside = np.flatnonzero(parent != NONE)
    inside = inside[gather(ops_of(trace, *GPU_KINDS), trace.events.op[rows[inside]])]
    inside = inside[gather(ops_of(trace, Kind.REPLAY), trace.events.op[parent[inside]])]
    if len(inside):
        rows = rows.copy()
        rows[inside] = parent[inside]
    return rows


def launch_order(trace: Trace) -> Ints:
    """A recording's rows are in this order. Work in a graph follows its replay."""
    events, launcher = trace.events, launcher_of(trace, np.arange(len(trace.events)))
    has_call = trace.column("thread")[launcher] != NONE
    return np.argsort(np.where(has_call, events.call_start_ns[launcher], events.gpu_start_ns), kind="stable")


def gpu_work(trace: Trace) -> Mask:
    """Which events occupy a GPU, timed or not. A replay whose inside was seen is counted by that alone."""
    events = trace.events
    mask = events_of(trace, ops_of(trace, *GPU_KINDS))
    if ops_of(trace, Kind.REPLAY).any():
        mask[events.parent[mask & (events.parent != NONE)]] = False
    return mask
