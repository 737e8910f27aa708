"""Projects the program's ranges onto the GPU work that their thread launched inside them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import (
    Floats,
    Ints,
    Mask,
    distinct,
    gather,
    gpu_work,
    launcher_of,
    ops_of,
    rows_of,
    split,
    sum_by,
)
from hiptrace.analysis.core.distribution import distributions, lengths
from hiptrace.analysis.core.moments import Moments
from hiptrace.analysis.core.sampling import Sample
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS, Selection, overlaps
from hiptrace.analysis.core.threads import calls_by_thread
from hiptrace.analysis.stats import gathering
from hiptrace.analysis.stats.figures import Stats, records
from hiptrace.analysis.stats.tally import Tally, figures
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Progress, Status, Trace
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Source


@dataclass(slots=True, kw_only=True)
class RangeStats(Stats):
    """Calls are instances of the range, and a duration is the GPU time of all that one launched.

    An inner range's work counts for the outer one too, so shares are of all GPU work and can sum to more.
    """

    launches: int
    host_ns: int
    wall_median_ns: int | None
    wall_p90_ns: int | None
    wall_p99_ns: int | None
    wall_max_ns: int | None
    """Of the time from an instance's start to its end on the host. One that is still open has none."""


@dataclass(frozen=True)
class Projection:
    """Columns with one entry a range. The GPU interval is valid where timed is not 0."""

    row: Ints
    call_end_ns: Ints
    """LATEST_NS for a range that is still open."""
    launches: Ints
    timed: Ints
    work_ns: Ints
    gpu_start_ns: Ints
    gpu_end_ns: Ints
    sample_terms: Floats


def project_ranges(trace: Trace, mask: Mask | None = None) -> Projection:
    """Only the work in mask counts, if one is given."""
    events, thread = trace.events, trace.ops["thread"]
    row = rows_of(trace, ops_of(trace, Kind.RANGE) & (thread != NONE))
    is_open = events.status[row] == Status.UNFINISHED.value
    pushed_ns, popped_ns = events.call_start_ns[row], events.call_end_ns[row]
    end_ns = np.maximum(pushed_ns, popped_ns)
    end_ns[is_open] = LATEST_NS
    launches, timed, work_ns, gpu_start_ns, gpu_end_ns = np.zeros((5, len(row)), np.int64)
    found = Projection(
        row, end_ns, launches, timed, work_ns, gpu_start_ns, gpu_end_ns, np.zeros((len(row), 3))
    )
    if not len(row):
        return found
    chosen = gpu_work(trace) if mask is None else gpu_work(trace) & mask
    work = np.flatnonzero(chosen)
    calls, status = launcher_of(trace, work), events.status[work]
    duration_ns = lengths(events.gpu_start_ns, events.gpu_end_ns)[work]
    is_timed, is_sampled_out = status == Status.TIMED.value, status == Status.SAMPLED_OUT.value
    sample = None
    if is_sampled_out.any():
        sample = Sample.of(trace, np.flatnonzero(chosen & (trace.events.status == Status.TIMED.value)))
    launched_by = calls_by_thread(trace, calls)
    for index, own in split(thread[events.op[row]]).items():
        if index not in launched_by:
            continue
        order = np.arange(len(work))[launched_by[index]]
        order = order[np.argsort(events.call_start_ns[calls[order]], kind="stable")]
        called_ns, rows, known = events.call_start_ns[calls[order]], work[order], is_timed[order]
        first, end = (np.searchsorted(called_ns, ns) for ns in (events.call_start_ns[row[own]], end_ns[own]))
        launches[own] = end - first
        timed[own], work_ns[own] = _sums(known, first, end), _sums(duration_ns[order] * known, first, end)
        gpu_start_ns[own] = _least(np.where(known, events.gpu_start_ns[rows], LATEST_NS), first, end)
        gpu_end_ns[own] = -_least(-np.where(known, events.gpu_end_ns[rows], EARLIEST_NS), first, end)
        if sample:
            terms = sample.terms(events.op[rows]) * is_sampled_out[order, np.newaxis]
            found.sample_terms[own] = _sums(terms, first, end)
    return found


def _sums(values: NDArray[Any], first: Ints, end: Ints) -> NDArray[Any]:
    ahead = np.insert(np.cumsum(values, axis=0), 0, 0, axis=0)
    sums: NDArray[Any] = ahead[end] - ahead[first]
    return sums


def _least(values: Ints, first: Ints, end: Ints) -> Ints:
    # reduceat also reduces what lies between two slices, which is little only if they come in order.
    order, least = np.argsort(first, kind="stable"), np.empty_like(first)
    least[order] = np.minimum.reduceat(np.append(values, 0), np.column_stack([first, end])[order].ravel())[
        ::2
    ]
    return least


def _outermost(trace: Trace, ranges: Projection) -> Mask:
    """Which ranges lie in no other of the same name, so that recursion counts its work once."""
    ops, start_ns = (
        trace.ops[["thread", "name"]][trace.events.op[ranges.row]],
        trace.events.call_start_ns[ranges.row],
    )
    lane = distinct(ops["thread"], ops["name"])[1]
    order = np.lexsort((-ranges.call_end_ns, start_ns, lane))
    reach = (lane * len(lane) + np.unique(ranges.call_end_ns, return_inverse=True)[1])[order]
    is_outermost = np.ones(len(lane), bool)
    is_outermost[order[1:]] = reach[1:] > np.maximum.accumulate(reach)[:-1]
    return is_outermost


def range_stats(source: Source, selection: Selection, progress: Progress) -> list[RangeStats]:
    if source.event_count(selection.window) > gathering.LOADED_EVENTS and source.members:
        selection = gathering.with_ranges(source, selection)
        return _table(*_projected_by_piece(source, selection, progress), selection)
    trace = gathering.load_around(source, gathering.since_launches(source, selection), progress)
    mask = selection.mask(trace)
    return _table(
        trace, project_ranges(trace, mask), Tally.of_work(trace, mask & gpu_work(trace), ()), selection
    )


def _projected_by_piece(
    source: Source, selection: Selection, progress: Progress
) -> tuple[Trace, Projection, Tally]:
    """Holds all the ranges, and the work of one segment at a time. The ranges' GPU intervals are left out."""
    catalog = source.catalog
    places = source.places(source.widened(gathering.since_launches(source, selection).window))
    ranges = Piece.join(
        [
            piece[ops_of(catalog, Kind.RANGE)[piece.events.op]]
            for piece in source.pieces(places, lambda share: progress(share / 3))
        ]
    )
    found = project_ranges(trace := ranges.as_trace(catalog))
    start_ns, work = trace.events.call_start_ns[found.row], list[Tally]()
    for piece in source.pieces(places, lambda share: progress((1 + 2 * share) / 3)):
        launched = piece[~ops_of(catalog, Kind.RANGE)[piece.events.op]]
        first_ns, last_ns = launched.bounds_ns(catalog.ops)
        near = np.flatnonzero((start_ns <= last_ns) & (found.call_end_ns >= first_ns))
        both = Piece.join([ranges[found.row[near]], launched]).as_trace(catalog)
        part = project_ranges(both, mask := selection.mask(both))
        for name in ("launches", "timed", "work_ns", "sample_terms"):
            getattr(found, name)[near] += getattr(part, name)
        work = [Tally.merge([*work, Tally.of_work(both, mask & gpu_work(both), ())], most_durations=0)]
    return trace, found, work[0]


def _table(trace: Trace, ranges: Projection, all_work: Tally, selection: Selection) -> list[RangeStats]:
    events = trace.events
    start_ns = events.call_start_ns[ranges.row]
    is_shown = overlaps(start_ns, ranges.call_end_ns, *selection.window) & (not selection.is_filtered)
    kept = np.flatnonzero((is_shown | (ranges.launches > 0)) & _outermost(trace, ranges))
    op = gather(events.op, ranges.row[kept])
    name, name_count = gather(trace.ops["name"], op) + 1, len(trace.names) + 1
    work_ns = ranges.work_ns[kept] + np.rint(Sample.from_terms(ranges.sample_terms[kept])[0]).astype(np.int64)
    is_known = (work_ns > 0) | (ranges.launches[kept] == ranges.timed[kept])
    spread = distributions(name[is_known], work_ns[is_known], name_count)
    used, columns = figures(np.bincount(name, minlength=name_count), Moments.of(spread), spread)

    all_ns, _ = all_work.total()
    columns["share"] = [total_ns / max(all_ns, 1) for total_ns in columns["total_ns"]]
    rest_ns, error_ns = Sample.from_terms(sum_by(name, ranges.sample_terms[kept], name_count)[used])
    columns["error_ns"] = [
        math.ceil(error) if rest else None for rest, error in zip(rest_ns, error_ns, strict=True)
    ]
    columns["launches"] = sum_by(name, ranges.launches[kept], name_count)[used].tolist()
    host_ns = lengths(start_ns, events.call_end_ns[ranges.row])[kept]
    columns["host_ns"] = sum_by(name, host_ns, name_count)[used].tolist()
    has_ended = ranges.call_end_ns[kept] != LATEST_NS
    walls = distributions(name[has_ended], host_ns[has_ended], name_count)
    for label, percentile in (("median", 50), ("p90", 90), ("p99", 99), ("max", 100)):
        pairs = zip(walls.percentile(percentile)[used].tolist(), walls.count[used].tolist(), strict=True)
        columns[f"wall_{label}_ns"] = [wall_ns if ended else None for wall_ns, ended in pairs]
    return [
        RangeStats(name=naming.name_of(trace, index - 1).short, **fields)
        for index, fields in zip(used.tolist(), records(columns), strict=True)
    ]
