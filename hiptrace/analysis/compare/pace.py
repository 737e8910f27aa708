"""Whether the program as a whole got slower, which no kernel's time need show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.summary import Summary
from hiptrace.analysis.steps.gathering import Run, runs_of
from hiptrace.trace.model import no_progress
from hiptrace.trace.source import Source

_ALIKE_SHARE = 0.1


@dataclass(frozen=True)
class Pace:
    is_of_steps: bool
    """The times are those of the usual step. Otherwise they are from the first work to the last."""
    before_ns: int
    after_ns: int
    change: float
    noise: float
    """The change that chance stays within, 95 times in 100. It is 0 where a trace cannot tell."""


def pace_change(sources: Sequence[Source], summaries: Sequence[Summary], step: str | None) -> Pace | None:
    before, after = (
        max(
            runs_of(source, Selection(step=step), no_progress)[1],
            key=lambda run: _usual_ns(run)[0],
            default=None,
        )
        for source in sources
    )
    is_of_steps = bool(before and after and _are_alike(before, after))
    if before and after and is_of_steps:
        (before_ns, before_error_ns), (after_ns, after_error_ns) = _usual_ns(before), _usual_ns(after)
        noise_ns = math.hypot(before_error_ns, after_error_ns)
    else:
        before_ns, after_ns = (max((gpu.span_ns for gpu in each.devices), default=0) for each in summaries)
        noise_ns = 0
    if not before_ns:
        return None
    return Pace(is_of_steps, before_ns, after_ns, after_ns / before_ns - 1, noise_ns / before_ns)


def _usual_ns(run: Run) -> tuple[int, float]:
    """The median, and its 95% error as a box plot's notch gives it."""
    low_ns, median_ns, high_ns = np.percentile(run.steady.wall_ns, [25, 50, 75])
    return round(median_ns), 1.57 * float(high_ns - low_ns) / math.sqrt(len(run.steady))


def _are_alike(before: Run, after: Run) -> bool:
    """A change such as a wait after each launch can make another loop look like the step."""
    if not before.steps.is_by_repetition and not after.steps.is_by_repetition:
        return True
    launches = [float(np.median(run.steady.work_count)) for run in (before, after)]
    counts = [len(run.steps) for run in (before, after)]
    return any(math.isclose(*pair, rel_tol=_ALIKE_SHARE) for pair in (launches, counts))
