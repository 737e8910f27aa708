"""What a reader must know before believing a trace's figures."""

from __future__ import annotations

from collections.abc import Iterator

from hiptrace.analysis.core.units import count, duration, percent
from hiptrace.analysis.stats.summary import Graphs, Summary
from hiptrace.trace.model import Trace

MODELLED = "Times are modelled by a virtual GPU, not measured on hardware."
INCOMPLETE = "Some work was not timed or not recorded"
_MOST_NAMED = 8


def of_summary(summary: Summary) -> Iterator[str]:
    if summary.paused_ns:
        yield f"Recording was paused for {duration(summary.paused_ns)}."
    if summary.dropped_others:
        yield f"Also dropped: {count(summary.dropped_others, 'call')} other than launches."
    if late := summary.attached_late:
        rest = f", and {len(late) - _MOST_NAMED:,} more" if len(late) > _MOST_NAMED else ""
        names = ", ".join(late[:_MOST_NAMED]) + rest
        yield f"Attached late, so earlier GPU work is not in the trace: {names}."
    if summary.adjusted_times:
        adjusted = count(summary.adjusted_times, "GPU time")
        yield f"Adjusted to follow their launch and their stream's order: {adjusted}."
    if summary.upper_bounds:
        yield f"Upper bounds, which may include time on the host: {count(summary.upper_bounds, 'duration')}."
    yield from of_percentiles(summary.percentile_error)
    if summary.modelled:
        yield MODELLED
    yield from summary.notes


def of_trace(trace: Trace, *, is_complete: bool) -> Iterator[str]:
    """For any view that is not the summary."""
    if not is_complete:
        yield f"{INCOMPLETE}: see `hiptrace stats`."
    if trace.modelled:
        yield MODELLED
    yield from (note.text for note in trace.notes)


def of_percentiles(error: float) -> Iterator[str]:
    if error:
        yield f"The trace is long, so medians and percentiles are rounded, by at most {error:.2%}."


def graph_time(graphs: Graphs) -> str:
    about = "" if graphs.error_ns is None else "~"
    return (
        f"{count(graphs.replays, 'replay')} took {about}{duration(graphs.total_ns)} "
        f"({percent(graphs.share)} of GPU work), with {count(graphs.kernels, 'kernel')} seen inside"
    )


def unseen_graph_time(graphs: Graphs) -> str:
    return (
        f"{duration(graphs.unseen_ns)} is in {count(graphs.unseen_replays, 'replay')} whose inside was "
        "not seen, and is not in the kernel table"
    )
