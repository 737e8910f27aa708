"""The table of `stats --by step`."""

from __future__ import annotations

from dataclasses import dataclass

from hiptrace.analysis.core.naming import name_of, process_label
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.figures import Stats, records
from hiptrace.analysis.steps.gathering import Run, runs_of
from hiptrace.trace.catalog import NONE, Catalog
from hiptrace.trace.model import Progress
from hiptrace.trace.source import Source


@dataclass(slots=True, kw_only=True)
class StepStats(Stats):
    """Calls are the pieces of GPU work that the step launched, and the total is the sum of their durations.

    The share is of the wall time of all steps, and the last four times add up to wall_ns.
    """

    process: str
    """Where several have steps."""
    warm_up: bool
    launches: int
    """Kernels, those inside graphs included."""
    start_ns: int
    wall_ns: int
    host_ns: int
    """How long the host took: the length of the step's range."""
    compute_ns: int
    exposed_communication_ns: int
    copy_ns: int
    idle_ns: int


def step_name(catalog: Catalog, run: Run, index: int) -> str:
    name, number = int(run.steps.name[index]), run.first_number + index
    if name == NONE:
        return f"step {number}"
    text = name_of(catalog, name).short
    has_namesake = run.steps.name[index - 1 if index else -1] == name and len(run.steps) > 1
    return f"{text} ({number})" if has_namesake else text


def step_stats(source: Source, selection: Selection, progress: Progress) -> list[StepStats]:
    """Process by process, in order of time."""
    catalog, runs = runs_of(source, selection, progress)
    all_ns, rows = max(sum(int(run.steps.wall_ns.sum()) for run in runs), 1), list[StepStats]()
    for run in runs:
        steps, process = run.steps, process_label(catalog, run.steps.process) if len(runs) > 1 else ""
        fields = ("timed", "launches", "start_ns", "wall_ns", "compute_ns", "exposed_communication_ns")
        columns = {name: getattr(steps, name) for name in (*fields, "copy_ns", "idle_ns")}
        columns |= {"calls": steps.work_count, "total_ns": steps.work_ns, "share": steps.wall_ns / all_ns}
        columns |= {"host_ns": steps.returned_ns - steps.called_ns}
        lists = {name: values.tolist() for name, values in columns.items()}
        lists["mean_ns"] = [float(total_ns) for total_ns in lists["total_ns"]]
        lists["error_ns"] = [error_ns or None for error_ns in steps.error_ns.tolist()]
        rows += [
            StepStats(
                name=step_name(catalog, run, index), process=process, warm_up=index < run.warm_up, **each
            )
            for index, each in enumerate(records(lists))
        ]
    return rows
