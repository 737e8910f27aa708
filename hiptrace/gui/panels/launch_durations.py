"""What the plots of one kernel's durations show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hiptrace.analysis.core.columns import Floats, Ints, ops_of, rows_of
from hiptrace.analysis.core.distribution import lengths
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.selection import Selection, overlaps
from hiptrace.analysis.stats.figures import kernel_stats
from hiptrace.trace.model import Kind, Status, Trace

_MOST_BINS = 36
_POINTS, _EXTREMES = 1200, 200
_LOGARITHMIC_FROM_RATIO = 12


@dataclass(frozen=True)
class Durations:
    name: str
    launches: int
    median_ns: float
    is_logarithmic: bool
    bin_edges_ns: Floats
    bin_counts: Ints
    bin_rows: Ints
    """A launch of each bin."""
    rows: Ints
    """The launches that are plotted over time: all, or a random sample with every stretch's extremes."""
    start_ns: Ints
    duration_ns: Ints


def durations(trace: Trace, selection: Selection, kernel: int) -> Durations | None:
    events = trace.events
    rows = rows_of(trace, ops_of(trace, Kind.KERNEL) & (trace.ops["name"] == kernel), Status.TIMED)
    rows = rows[overlaps(events.gpu_start_ns[rows], events.gpu_end_ns[rows], *selection.window)]
    if not len(rows):
        return None
    duration_ns = np.maximum(lengths(events.gpu_start_ns[rows], events.gpu_end_ns[rows]), 1)
    shortest_ns, longest_ns = int(duration_ns.min()), int(duration_ns.max())
    is_logarithmic = longest_ns > shortest_ns * _LOGARITHMIC_FROM_RATIO
    bins = int(np.clip(2 * np.sqrt(len(rows)), 9, _MOST_BINS))
    margin_ns = max(shortest_ns // 50, 1) if longest_ns - shortest_ns < bins else 0
    spacing: Any = np.geomspace if is_logarithmic else np.linspace
    edges_ns = spacing(shortest_ns - margin_ns, longest_ns + 1 + margin_ns, bins + 1)
    bin_of = np.clip(np.searchsorted(edges_ns, duration_ns, "right") - 1, 0, bins - 1)
    bin_rows = np.zeros(bins, np.int64)
    bin_rows[bin_of] = rows
    # Every nth launch would miss whole kinds of launch in a program that repeats itself.
    shown = np.random.default_rng(0).choice(len(rows), min(len(rows), _POINTS), replace=False)
    if len(shown) < len(rows):
        firsts = np.linspace(0, len(rows), _EXTREMES, endpoint=False).astype(int)
        parts = zip(firsts, np.split(duration_ns, firsts[1:]), strict=True)
        shown = np.union1d(shown, [(first + part.argmin(), first + part.argmax()) for first, part in parts])
    median_ns = float(np.median(duration_ns))
    # A sample leans to the long launches, so its median comes from the table, which weighs it.
    if (events.status == Status.SAMPLED_OUT.value).any():
        [row] = (each for each in kernel_stats(trace, selection.mask(trace)) if each.name_index == kernel)
        median_ns = float(row.median_ns or 0)
    return Durations(
        name=name_of(trace, kernel).short,
        launches=len(rows),
        median_ns=median_ns,
        is_logarithmic=is_logarithmic,
        bin_edges_ns=edges_ns,
        bin_counts=np.bincount(bin_of, minlength=bins),
        bin_rows=bin_rows,
        rows=rows[shown],
        start_ns=events.gpu_start_ns[rows[shown]],
        duration_ns=duration_ns[shown],
    )
