"""What samples of the launching thread's stack say of the gaps in which the host ran its own code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, ops_of, places_in_runs, rows_of, split, sum_by
from hiptrace.analysis.core.stacks import activity_of
from hiptrace.trace.model import Kind, Trace


class SampledTime(NamedTuple):
    """One entry for each sample in each gap."""

    gap: Ints
    row: Ints
    length_ns: Ints


@dataclass(frozen=True)
class HostActivity:
    name: str
    total_ns: int
    op: int
    """Of one of its samples."""


def sampled_time(trace: Trace, start_ns: Ints, end_ns: Ints, launch: NDArray[np.integer]) -> SampledTime:
    """Each gap has the row of the call that ended it, whose thread's samples count.

    Samples that cover most of a gap are stretched over all of it, since its edges always go unseen.
    """
    events, thread_of_op = trace.events, trace.ops["thread"]
    samples, parts = rows_of(trace, ops_of(trace, Kind.SAMPLE)), [np.empty((3, 0), np.int64)]
    samples = samples[np.argsort(events.call_start_ns[samples], kind="stable")]
    gaps_of_thread = split(thread_of_op[events.op[launch]]) if len(samples) else {}
    for thread, own in split(thread_of_op[events.op[samples]]).items():
        rows, gaps = samples[own], np.arange(len(launch))[gaps_of_thread.get(thread, slice(0))]
        from_ns, to_ns = events.call_start_ns[rows], events.call_end_ns[rows]
        first = np.searchsorted(to_ns, start_ns[gaps], "right")
        counts = np.maximum(np.searchsorted(from_ns, end_ns[gaps]) - first, 0)
        gap = np.repeat(gaps, counts)
        place = places_in_runs(first, counts)
        overlap_ns = np.minimum(to_ns[place], end_ns[gap]) - np.maximum(from_ns[place], start_ns[gap])
        parts.append(np.array([gap, rows[place], overlap_ns], np.int64))
    gap, row, overlap_ns = np.concatenate(parts, axis=1)
    covered_ns, length_ns = sum_by(gap, overlap_ns, len(launch))[gap], (end_ns - start_ns)[gap]
    stretch = np.where(2 * covered_ns >= length_ns, length_ns / np.maximum(covered_ns, 1), 1)
    return SampledTime(gap, row, (overlap_ns * stretch).astype(np.int64))


def host_activities(trace: Trace, sampled: SampledTime) -> list[HostActivity]:
    totals_ns = sum_by(trace.events.op[sampled.row], sampled.length_ns, len(trace.ops))
    used = np.flatnonzero(totals_ns).tolist()
    return merged_activities(
        HostActivity(activity_of(trace, trace.ops[op]), int(totals_ns[op]), op) for op in used
    )


def merged_activities(parts: Iterable[HostActivity]) -> list[HostActivity]:
    """One a name, largest total first."""
    found: dict[str, HostActivity] = {}
    for part in parts:
        known = found.get(part.name)
        found[part.name] = replace(known, total_ns=known.total_ns + part.total_ns) if known else part
    return sorted(found.values(), key=lambda each: -each.total_ns)
