"""What a summary says of the steps."""

from __future__ import annotations

from collections.abc import Iterator

from hiptrace.analysis.core.units import count, duration
from hiptrace.analysis.stats.summary import Step, StepSummary
from hiptrace.report.clock import TimeSpeller


def summary_lines(steps: StepSummary, when: TimeSpeller = duration) -> Iterator[str]:
    how = "found by their repetition" if steps.by_repetition else "marked by ranges"
    whose = f" in {steps.process}" if steps.process else ""
    warm_up = (
        f", of which {count(steps.warm_up)} warm-up ({duration(steps.warm_up_ns)})" if steps.warm_up else ""
    )
    title = "Last steps (stats --by step has all)" if steps.is_partial else "Steps"
    yield f"{title}: {count(steps.count)}{whose}, {how}{warm_up}"
    yield f"  Usual: {duration(steps.usual.wall_ns)}, {_split(steps.usual)}"
    if (slowest := steps.slowest) != steps.usual:
        yield f"  Slowest: {duration(slowest.wall_ns)}, {slowest.name} at {when(slowest.start_ns)}"
        yield from (f"    {text}" for text in steps.differences)


def _split(step: Step) -> str:
    parts = {
        "compute": step.compute_ns,
        "exposed communication": step.exposed_communication_ns,
        "copies": step.copy_ns,
        "idle": step.idle_ns,
    }
    times = ", ".join(f"{name} {duration(ns)}" for name, ns in parts.items() if ns)
    return f"{count(step.launches, 'launch', 'launches')}: {times}"
