"""How far a kernel's mean duration may be from its true mean by chance."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from hiptrace.analysis.core.columns import (
    SHAPE_COLUMNS,
    Floats,
    chunks,
    distinct,
    events_of,
    ops_of,
    pick,
    sum_by,
)
from hiptrace.analysis.core.distribution import lengths
from hiptrace.analysis.core.sampling import student_95
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats import gathering
from hiptrace.analysis.stats.summary import Summary
from hiptrace.trace.model import Kind, Status, Trace
from hiptrace.trace.source import Source

_STRETCHES = 16


def mean_errors_ns(source: Source, selection: Selection, summary: Summary) -> Floats:
    """By the summary's name indexes, the 95% error of the mean duration.

    Launches close in time are slow together, so the error is judged between stretches of the run as well
    as between launches. Durations count from the mean of their launch shape, whose mix is not noise.
    """
    parts: Iterable[Trace]
    if gathering.is_long(source):
        selection = gathering.with_ranges(source, selection)
        catalog, parts = (
            source.catalog,
            (piece.as_trace(source.catalog) for piece in source.pieces(source.places())),
        )
        edges_ns = [each.start_ns + ns for each in summary.devices for ns in (0, each.span_ns)]
        bounds_ns = max(min(edges_ns, default=0), source.kept_from_ns), max(edges_ns, default=0)
    else:
        parts = [catalog := source.load()]
        start_ns = pick(
            catalog.events.gpu_start_ns, events_of(catalog, ops_of(catalog, Kind.KERNEL), Status.TIMED)
        )
        bounds_ns = (int(start_ns.min()), int(start_ns.max())) if len(start_ns) else (0, 0)
    by_op = _power_sums(parts, selection, *bounds_ns)
    used = np.flatnonzero(by_op[:, :, 0].any(axis=1))
    ops, name_count = catalog.ops[used], len(catalog.names) + 1
    firsts, shape = distinct(*(ops[column] for column in ("name", *SHAPE_COLUMNS)))
    name = ops["name"][firsts] % name_count
    launches, total_ns, squares_ns2 = sum_by(shape, by_op[used], len(firsts)).transpose(2, 0, 1)
    mean_ns = total_ns.sum(axis=1) / launches.sum(axis=1)
    counts = sum_by(name, launches, name_count)
    residuals_ns = sum_by(name, total_ns - launches * mean_ns[:, np.newaxis], name_count)
    spread_ns2 = sum_by(
        name, np.maximum(squares_ns2.sum(axis=1) - mean_ns * total_ns.sum(axis=1), 0), name_count
    )

    count, stretches = np.maximum(counts.sum(axis=1), 1), np.count_nonzero(counts, axis=1)
    degrees = count - np.bincount(name, minlength=name_count)
    between_launches = np.sqrt(spread_ns2 / np.maximum(degrees, 1) / count)
    between_stretches = (
        np.sqrt((residuals_ns**2).sum(axis=1) * stretches / np.maximum(stretches - 1, 1)) / count
    )
    reaches = student_95(degrees) * between_launches, student_95(stretches - 1) * between_stretches
    return np.array(np.maximum(*reaches))


def _power_sums(parts: Iterable[Trace], selection: Selection, first_ns: int, last_ns: int) -> Floats:
    """By op and stretch: the number of timed launches, and the sums of their durations and of the squares."""
    sums, stretch_ns = np.zeros((0, 3)), -(-(last_ns - first_ns + 1) // _STRETCHES)
    for trace in parts:
        events, timed = trace.events, events_of(trace, ops_of(trace, Kind.KERNEL), Status.TIMED)
        timed &= selection.mask(trace)
        op, start_ns = pick(events.op, timed), pick(events.gpu_start_ns, timed)
        duration_ns = lengths(events.gpu_start_ns, events.gpu_end_ns, timed)
        if (missing := (int(op.max(initial=-1)) + 1) * _STRETCHES - len(sums)) > 0:
            sums = np.concatenate([sums, np.zeros((missing, 3))])
        for part in chunks(len(op), len(sums)):
            cell = op[part] * _STRETCHES + np.clip(
                (start_ns[part] - first_ns) // stretch_ns, 0, _STRETCHES - 1
            )
            for power in range(3):
                sums[:, power] += np.bincount(cell, duration_ns[part].astype(float) ** power, len(sums))
    return sums.reshape(-1, _STRETCHES, 3)
