"""GPU time, idle time or memory by stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core import naming, stacks
from hiptrace.analysis.core.columns import Ints, distinct, sum_by
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.idle.gaps import Cause, find_gaps, host_work_in
from hiptrace.analysis.stats import gathering
from hiptrace.analysis.stats.code import tally_stacks
from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.trace.catalog import Site, SiteKind
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Source


@dataclass(frozen=True)
class Flame:
    title: str
    unit: str
    """"nanoseconds" or "bytes"."""
    frames: list[Site]
    weights: dict[tuple[int, ...], int]
    """By stack, whose outermost frame is first. Its last may be a remark that names the work or the cause."""
    is_estimate: bool


class _Part(NamedTuple):
    catalog: Trace
    op: Any
    leaf: str
    weight: int
    is_estimate: bool = False


def flame(
    source: Source, metric: str, selection: Selection, *, all_frames: bool, progress: Progress = no_progress
) -> Flame:
    if metric not in _METRICS:
        raise HiptraceError(f"There is no metric {metric!r}. Choose from {', '.join(_METRICS)}.")
    title, unit, find_parts = _METRICS[metric]
    frames: dict[str, tuple[int, Site]] = {}

    def number(site: Site) -> int:
        return frames.setdefault(str(site), (len(frames), site))[0]

    weights, is_estimate, numbers, numbered = Counter[tuple[int, ...]](), False, dict[int, int](), None
    for part in find_parts(source, selection, progress):
        sites = part.catalog.sites
        if sites is not numbered:
            numbered = sites
            numbers = {
                at: number(each)
                for at, each in enumerate(sites)
                if all_frames or not stacks.is_plumbing(each)
            }
        path = [numbers[each] for each in stacks.stack_of(part.catalog, part.op).frames if each in numbers]
        leaf = [number(Site.named(part.leaf, SiteKind.REMARK))] if part.leaf else []
        weights[(*path, *leaf)] += part.weight
        is_estimate |= part.is_estimate
    return Flame(title, unit, [site for _, site in frames.values()], +weights, is_estimate)


def _gpu_time(source: Source, selection: Selection, progress: Progress) -> Iterator[_Part]:
    catalog, tally = gathering.tally_of(
        source, selection, lambda trace, chosen: tally_stacks(trace, chosen, "name"), progress
    )
    examples, columns, _ = tally.by(*(tally.keys[column] for column in ("site", "stack", "name")))
    for op, total_ns, error_ns in zip(examples, columns["total_ns"], columns["error_ns"], strict=True):
        yield _Part(catalog, op, naming.name_of(catalog, op["name"]).short, total_ns, error_ns is not None)


def _summed(op: NDArray[Any], leaf: NDArray[Any], weights: Ints) -> Iterator[tuple[int, int, int]]:
    firsts, group = distinct(op, leaf)
    sums = sum_by(group, weights, len(firsts))
    return zip(op[firsts].tolist(), leaf[firsts].tolist(), sums.tolist(), strict=True)


def _idle_time(source: Source, selection: Selection, progress: Progress) -> Iterator[_Part]:
    """A gap goes to the samples taken in it, or else to the call that is blamed for it."""
    under = gathering.with_ranges(source, Selection(under=selection.under))
    for trace, _ in gathering.stretches(source, selection, progress):
        is_chosen = under.mask(trace)
        for gaps in find_gaps(trace).values():
            length_ns = gaps.end_ns.clip(*selection.window) - gaps.start_ns.clip(*selection.window)
            sampled = host_work_in(trace, gaps, selection.window)
            is_hosts = gaps.cause == Cause.HOST_WORK.value
            length_ns[is_hosts] -= sum_by(sampled.gap, sampled.length_ns, int(is_hosts.sum()))
            length_ns *= is_chosen[gaps.blamed_row]
            for op, cause, total_ns in _summed(trace.events.op[gaps.blamed_row], gaps.cause, length_ns):
                yield _Part(trace, trace.ops[op], f"({Cause(cause).label})", total_ns)
            sample_op, sample_ns = trace.events.op[sampled.row], sampled.length_ns * is_chosen[sampled.row]
            for op, _, total_ns in _summed(sample_op, sample_op, sample_ns):
                yield _Part(trace, trace.ops[op], "", total_ns, is_estimate=True)


def _peak_memory(source: Source, selection: Selection, progress: Progress) -> Iterator[_Part]:
    """What was allocated when each GPU had the most in use, within the window."""
    selection = gathering.with_ranges(source, selection)
    trace = _memory_calls(source, progress) if gathering.is_long(source) else source.load(progress=progress)
    is_chosen = Selection(under=selection.under, range_times=selection.range_times).mask(trace)
    for gpu, track in memory_tracks(trace).items():
        # The last change before the window gives its first level.
        first, end = np.searchsorted(track.time_ns, selection.window, "right").tolist()
        if not len(levels := track.bytes_in_use[(first := max(first - 1, 0)) : end]):
            continue
        calls = track.calls[: first + int(levels.argmax()) + 1]
        live = calls[np.isin(calls, track.allocations) & ~np.isin(calls, trace.events.parent[calls])]
        ops = trace.events.op[live[is_chosen[live]]]
        for op, _, size in _summed(ops, ops, trace.ops["bytes"][ops]):
            yield _Part(trace, trace.ops[op], f"({naming.memory_label(trace, gpu)})", size)


def _memory_calls(source: Source, progress: Progress) -> Trace:
    pieces = source.pieces(source.places(), progress)
    calls = Piece.join([piece.memory_calls(source.catalog.ops) for piece in pieces])
    return calls[np.unique(calls.ids, return_index=True)[1]].as_trace(source.catalog)


_METRICS = {
    "gpu": ("GPU time", "nanoseconds", _gpu_time),
    "idle": ("Idle time of the GPU", "nanoseconds", _idle_time),
    "memory": ("Memory in use at the peak", "bytes", _peak_memory),
}
