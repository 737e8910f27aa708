"""What `stats` prints, in each of its forms: "text", "json" or "csv"."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import cast

from rich.console import Console
from rich.text import Text

from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.core.units import duration
from hiptrace.analysis.idle.gaps import Idle, idle_by_gpu, merged_idle
from hiptrace.analysis.stats.figures import KernelStats, Stats, labels
from hiptrace.analysis.stats.gathering import is_all_timed
from hiptrace.analysis.stats.summary import summarise
from hiptrace.analysis.steps.overview import with_steps
from hiptrace.cli.documents import plain, write_csv, write_json
from hiptrace.cli.idle import activity_table, idle_record, idle_table
from hiptrace.cli.inputs import progress_bar
from hiptrace.cli.summary import (
    SPREAD,
    TOP_ROWS,
    Columns,
    column_table,
    device_lines,
    own_columns,
    stats_table,
    summary_lines,
    trace_caveats,
)
from hiptrace.cli.tables import line, rest_line, show, width_of
from hiptrace.report import caveats, tables
from hiptrace.report.clock import TimeSpeller
from hiptrace.report.groupings import GROUPINGS
from hiptrace.trace.source import Source

__all__ = ["TOP_ROWS", "grouped", "idle", "summary"]

_PERCENTILES: Columns = {
    "Median": SPREAD["Median"],
    "P90": lambda row: duration(row.p90_ns),
    "P99": lambda row: duration(row.p99_ns),
    "Max": SPREAD["Max"],
}


def summary(source: Source, selection: Selection, form: str, top: int | None, when: TimeSpeller) -> None:
    with progress_bar("Reading") as progress:
        found = with_steps(summarise(source, selection, progress), source, selection)
    if form == "json":
        write_json(dataclasses.replace(found, kernels=found.kernels[:top]))
        return
    console = Console()
    lines = [] if found.kernels or selection == EVERYTHING else [line(_nothing("kernel", selection)), line()]
    show(console, lines + summary_lines(found, width_of(console), top, when))


def grouped(
    source: Source, by: str, selection: Selection, form: str, top: int | None, when: TimeSpeller
) -> None:
    with progress_bar("Reading") as progress:
        rows, percentile_error, trace = tables.grouped(source, by, selection, progress)
    is_complete = is_all_timed(source)
    if form == "json":
        flags = {"modelled": trace.modelled, "complete": is_complete, "percentile_error": percentile_error}
        write_json({"by": by, **flags, "rows": rows[:top], "notes": [note.text for note in trace.notes]})
    elif form == "csv":
        columns = [each.name for each in dataclasses.fields(tables.row_type(by)) if each.name != "name_index"]
        write_csv([*columns, "modelled"], [row | {"modelled": trace.modelled} for row in plain(rows[:top])])
    else:
        console, grouping = Console(), GROUPINGS[by]
        lines = _table(by, rows, width_of(console), top, when)
        lines = lines if rows else [line(_nothing(grouping.subject, selection))]
        lines += [line(text, "yellow") for text in caveats.of_percentiles(percentile_error)]
        show(console, lines + trace_caveats(trace, is_complete=is_complete))


def _table(
    by: str, rows: Sequence[Stats], width: int | None, top: int | None, when: TimeSpeller
) -> list[Text]:
    grouping, columns = GROUPINGS[by], own_columns(by)
    names = labels(cast(list[KernelStats], rows)) if by == "kernel" else [*map(grouping.label, rows[:top])]
    if grouping.has_percentiles:
        # A table with columns of its own has room for fewer percentiles.
        shown = ("Median", "P99") if columns else _PERCENTILES
        columns = {name: _PERCENTILES[name] for name in shown} | columns
    if by == "step":
        columns["Start"] = lambda row: when(row.start_ns)
        lines = column_table(grouping.title, names, rows[:top], columns, width) + rest_line(len(rows), top)
    else:
        side = "" if by == "path" else f" ({'host' if grouping.is_host_time else 'GPU'} time)"
        lines = stats_table(grouping.title + side, names, rows, columns, width, top)
    remarks = tables.remarks(by, rows)
    return [*lines, *([line()] if remarks else []), *map(line, remarks)]


def idle(source: Source, selection: Selection, form: str, top: int | None, when: TimeSpeller) -> None:
    with progress_bar("Reading") as progress:
        idle_of, activities = idle_by_gpu(source, selection, progress)
    # A window keeps the totals to the events whose gaps are known.
    is_trimmed = source.kept_from_ns and selection == EVERYTHING
    found = summarise(source, Selection(from_ns=0) if is_trimmed else selection)
    trace, devices = source.catalog, found.devices
    if form == "text":
        console, causes = Console(), merged_idle(each for parts in idle_of.values() for each in parts)
        lines = [*device_lines(devices, top)] or [line(_nothing("timed GPU work", selection))]
        span_ns, width = sum(each.span_ns for each in devices), width_of(console)
        if causes:
            lines += [line(), *idle_table(causes, span_ns, width, when)]
        if activities:
            lines += [line(), *activity_table(activities[:top], span_ns, width)]
        show(console, lines + trace_caveats(trace, is_complete=found.complete))
        return
    records = [[idle_record(each) for each in idle_of.get(device.device, [])] for device in devices]
    pairs = list(zip(devices, records, strict=True))[:top]
    if form == "json":
        rows = [plain(device) | {"idle": causes} for device, causes in pairs]
        notes = [note.text for note in trace.notes]
        sampled = {"host_work": [{"name": each.name, "total_ns": each.total_ns} for each in activities]}
        write_json({"by": "idle", "modelled": trace.modelled, "devices": rows, **sampled, "notes": notes})
    else:
        extra = {"modelled": trace.modelled}
        rows = [each | extra | {"device": device.label} for device, causes in pairs for each in causes]
        write_csv(["device", *(each.name for each in dataclasses.fields(Idle)), *extra], rows)


def _nothing(what: str, selection: Selection) -> str:
    within = (
        ""
        if dataclasses.replace(selection, step=None) == EVERYTHING
        else " within --from, --to, --kernel and --in"
    )
    return f"The trace has no {what}{within}."
