"""The summary as text, for run, attach and stats."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.text import Text

from hiptrace.analysis.core.units import count, duration, percent, size
from hiptrace.analysis.stats.calls import CopyStats
from hiptrace.analysis.stats.code import CodeStats
from hiptrace.analysis.stats.figures import Stats, labels
from hiptrace.analysis.stats.summary import Accounts, Summary, Unfinished
from hiptrace.analysis.stats.usage import DeviceTime
from hiptrace.cli.tables import line, table
from hiptrace.report import caveats, steps
from hiptrace.report.clock import TimeSpeller
from hiptrace.report.groupings import GROUPINGS, with_callers
from hiptrace.trace.model import Trace

TOP_ROWS = 20
_LISTED = 8

Columns = dict[str, Callable[[Any], str]]
SPREAD: Columns = {
    "Mean": lambda row: duration(row.mean_ns),
    "Median": lambda row: duration(row.median_ns),
    "Min": lambda row: duration(row.min_ns),
    "Max": lambda row: duration(row.max_ns),
}


def own_columns(by: str) -> Columns:
    return {column.title: column.text for column in GROUPINGS[by].columns}


def accounts_line(accounts: Accounts) -> str:
    parts = ("timed", "failed", "untimed", "unfinished", "dropped")
    return f"launched {accounts.launched} = " + " + ".join(
        f"{part} {getattr(accounts, part)}" for part in parts
    )


def column_table(
    title: str, names: Sequence[str], rows: Sequence[Stats], columns: Columns, width: int | None
) -> list[Text]:
    cells = [
        [name, *(cell(row) for cell in columns.values())] for name, row in zip(names, rows, strict=False)
    ]
    return table([title, *columns], cells, width)


def stats_table(
    title: str, names: Sequence[str], rows: Sequence[Stats], more: Columns, width: int | None, top: int | None
) -> list[Text]:
    if not rows:
        return []
    shown, rest = rows[:top], rows[top:] if top else []
    columns: Columns = {
        "Share": lambda row: percent(row.share if row.mean_ns is not None else None),
        "Total": _total,
    }
    is_estimated = any(row.error_ns is not None for row in shown)
    if is_estimated:
        columns["Error"] = lambda row: (
            "" if row.error_ns is None else percent(row.error_ns / max(row.total_ns, 1))
        )
    columns["Calls"] = lambda row: count(row.calls)
    if any(row.timed != row.calls for row in shown):
        columns["Timed"] = lambda row: count(row.timed)
    columns |= more
    lines = column_table(title, names, shown, columns, width)
    if rest:
        total, calls = duration(sum(row.total_ns for row in rest)), sum(row.calls for row in rest)
        # Rows that count the same work do not add up.
        sums = "" if isinstance(rest[0], CodeStats) else f": {total} in {count(calls, 'call')}"
        text = f"and {len(rest):,} more{sums} (stats --top 0 lists all)"
        lines.append(line(text, "dim"))
    if is_estimated:
        lines.append(line("~ is an estimate from the timed sample. Error is its 95% bound.", "dim"))
    return lines


def _total(row: Stats) -> str:
    return ("" if row.error_ns is None else "~") + duration(None if row.mean_ns is None else row.total_ns)


def summary_lines(
    summary: Summary, width: int | None, top: int | None = TOP_ROWS, when: TimeSpeller = duration
) -> list[Text]:
    sections = [
        [
            line(f"Snapshot at {when(each.start_ns)}: {each.reason}.", "bold")
            for each in summary.triggers[:_LISTED]
        ],
        stats_table("Kernel", labels(summary.kernels), summary.kernels, SPREAD, width, top),
        _copy_table(summary.copies, width),
        [*device_lines(summary.devices, top), line(accounts_line(summary.accounts))],
        [line(text) for text in steps.summary_lines(summary.steps, when)] if summary.steps else [],
        [line(text) for text in _activity(summary)],
        [line(text, "" if text[0] == " " else "bold red") for text in _trouble(summary, when)],
        [line(text, "yellow") for text in caveats.of_summary(summary)],
    ]
    return [each for section in sections if section for each in (line(), *section)][1:]


def _copy_table(rows: Sequence[CopyStats], width: int | None) -> list[Text]:
    return stats_table(
        GROUPINGS["copy"].title, [row.name for row in rows], rows, own_columns("copy"), width, None
    )


def _device_line(device: DeviceTime) -> str:
    name = f", {device.name}" if device.name else ""
    name += f" at {device.bus_id}" if device.bus_id else ""
    busy = f"{duration(device.busy_ns)} of {duration(device.span_ns)} ({percent(device.busy_share)})"
    return f"{device.label}{name}: busy {'' if device.complete else 'at least '}{busy}"


def device_lines(devices: list[DeviceTime], top: int | None) -> Iterator[Text]:
    for device in devices[:top]:
        yield line(_device_line(device))
        if len(devices) <= _LISTED:
            idle = "idle" if device.complete else "idle or not timed"
            parts = {"kernels": device.kernel_ns, "copies": device.copy_ns, idle: device.idle_ns}
            yield line("  " + ", ".join(f"{name} {duration(ns)}" for name, ns in parts.items() if ns))
    if top and (shares := [device.busy_share for device in devices[top:]]):
        yield line(
            f"and {len(shares):,} more, busy from {percent(min(shares))} to {percent(max(shares))}", "dim"
        )


def _some(texts: list[str]) -> list[str]:
    return texts[:_LISTED] + ([f"  and {len(texts) - _LISTED:,} more"] if len(texts) > _LISTED else [])


def _activity(summary: Summary) -> Iterator[str]:
    if graphs := summary.graphs:
        yield f"Graphs: {caveats.graph_time(graphs)}"
        if graphs.unseen_replays:
            yield f"  {caveats.unseen_graph_time(graphs)}"
    for title, rows in (("Waits", summary.waits), ("Module loads", summary.loads)):
        # A call that never returned has no time, and is listed with the trouble.
        if parts := [f"{_total(row)} in {count(row.calls)} {row.name}" for row in rows if row.timed]:
            yield f"{title}: {', '.join(parts)}"
    yield from _some(
        [
            f"Memory, {memory.where}: peak {size(memory.peak_bytes)}, "
            + count(memory.allocations, "allocation")
            + (
                f", {count(memory.never_freed)} never freed ({size(memory.never_freed_bytes)})"
                if memory.never_freed
                else ""
            )
            for memory in summary.memory
        ]
    )


def _unfinished(each: Unfinished, when: TimeSpeller) -> str:
    site = f" from {with_callers(each.site, each.callers)}" if each.site else ""
    behind = f", with {count(each.behind)} more behind it" if each.behind else ""
    return f"  {each.name} on {each.where}, called at {when(each.start_ns)}{site}{behind}"


def _trouble(summary: Summary, when: TimeSpeller) -> Iterator[str]:
    failures = [
        f"  {each.error}: {count(each.calls)} {each.call}"
        + (f" of {each.kernel}" if each.kernel else "")
        + (f" from {with_callers(each.site, each.callers)}" if each.site else "")
        for each in summary.failures
    ]
    for title, texts in (
        (
            "In flight at the end (the oldest on each stream):",
            [_unfinished(each, when) for each in summary.in_flight],
        ),
        ("Calls that had not returned:", [_unfinished(each, when) for each in summary.open_calls]),
        ("Failed calls:", failures),
    ):
        if texts:
            yield from (title, *_some(texts))


def trace_caveats(trace: Trace, *, is_complete: bool) -> list[Text]:
    lines = [line(text, "yellow") for text in caveats.of_trace(trace, is_complete=is_complete)]
    return [line(), *lines] if lines else []
