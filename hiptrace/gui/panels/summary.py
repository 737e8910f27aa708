"""The trace's summary, as the sheet, the status line and the notices that the viewer shows."""

from __future__ import annotations

from collections.abc import Iterator

from hiptrace.analysis.core import units
from hiptrace.analysis.stats.summary import Summary
from hiptrace.gui.describe import Description, Field
from hiptrace.gui.text import duration
from hiptrace.report import caveats, steps

_MOST_LISTED = 16


def status_line(summary: Summary, *, is_growing: bool) -> str:
    counts = summary.accounts
    parts = {
        "timed": counts.timed,
        "failed": counts.failed,
        "not timed": counts.untimed,
        "in flight" if is_growing else "unfinished": counts.unfinished,
        "dropped": counts.dropped,
    }
    accounts = ", ".join(f"{count:,} {word}" for word, count in parts.items() if count)
    accounts = "all timed" if counts.timed == counts.launched else accounts
    line = [units.count(counts.launched, "launch", "launches") + (f": {accounts}" if counts.launched else "")]
    line.append(units.count(len(summary.kernels), "kernel"))
    if span_ns := sum(device.span_ns for device in summary.devices):
        bound = "" if all(device.complete for device in summary.devices) else "at least "
        busy = units.percent(sum(device.busy_ns for device in summary.devices) / span_ns)
        line.append(
            f"{'GPU' if len(summary.devices) == 1 else f'{len(summary.devices)} GPUs'} busy {bound}{busy}"
        )
    return "   ·   ".join(line)


def notices(summary: Summary, *, is_growing: bool) -> list[str]:
    """What a reader must know before believing the picture."""
    counts, graphs = summary.accounts, summary.graphs
    lost = counts.dropped + summary.dropped_others
    fate = "had not finished when the snapshot was saved" if summary.triggers else "never finished"
    found = {
        caveats.MODELLED: summary.modelled,
        f"{units.count(lost, 'call')} could not be recorded in time; see the hatched stretches.": lost,
        f"{units.count(counts.failed, 'launch', 'launches')} failed.": counts.failed,
        f"{units.count(counts.unfinished, 'launch', 'launches')} {fate}.": counts.unfinished
        and not is_growing,
        "Only a sample of the launches was timed, so totals marked ≈ are estimates.": any(
            kernel.error_ns is not None for kernel in summary.kernels
        ),
    }
    if graphs and graphs.unseen_replays and not is_growing:
        found[f"{caveats.unseen_graph_time(graphs)}."] = True
    reasons = [f"Snapshot: {each.reason}." for each in summary.triggers[:_MOST_LISTED]]
    return [*reasons, *summary.notes, *(text for text, applies in found.items() if applies)]


def describe_summary(title: str, summary: Summary, *, is_growing: bool) -> Description:
    lines = [("Work", status_line(summary, is_growing=is_growing).replace("   ", " ")), *_lines(summary)]
    fields = [Field(label, text, is_long=True) for label, text in lines]
    for each in summary.failures[:_MOST_LISTED]:
        what = " ".join(filter(None, [each.call, each.kernel, each.site and f"at {each.site}"]))
        text = f"{each.error} from {units.count(each.calls, 'call')} of {what}"
        fields.append(Field("Failed", text, is_long=True, is_bad=True))
    for label, waiting in (("No result", summary.in_flight), ("No return", summary.open_calls)):
        for first in waiting[:_MOST_LISTED]:
            text = f"{first.name} on {first.where}" + (
                f", and {first.behind:,} behind it" if first.behind else ""
            )
            fields.append(Field(label, text, is_long=True, row=first.row))
    notes = dict.fromkeys([*notices(summary, is_growing=is_growing), *caveats.of_summary(summary)])
    fields += [Field("Note", text, is_long=True) for text in notes]
    return Description(title, "", 0, fields)


def _lines(summary: Summary) -> Iterator[tuple[str, str]]:
    for device in summary.devices[:_MOST_LISTED]:
        parts = {"in kernels": device.kernel_ns, "in copies": device.copy_ns, "idle": device.idle_ns}
        split = ", ".join(f"{duration(ns)} {word}" for word, ns in parts.items() if ns)
        details = ", ".join(filter(None, [device.name, device.bus_id]))
        yield "GPU", f"{device.label} ({details}): {split}" if details else f"{device.label}: {split}"
    if len(summary.devices) > _MOST_LISTED:
        yield "", f"and {len(summary.devices) - _MOST_LISTED} more"
    for text in steps.summary_lines(summary.steps, duration) if summary.steps else ():
        label, _, rest = text.strip().partition(": ")
        yield ("", text.strip()) if text.startswith("    ") else (label, rest)
    if graphs := summary.graphs:
        yield "Graphs", caveats.graph_time(graphs)
    for copy in summary.copies:
        rate = f" at {units.bandwidth(copy.bytes_per_s)}" if copy.bytes_per_s else ""
        moved = f", {units.size(copy.bytes)}{rate}" if copy.bytes else ""
        yield "Copies", f"{copy.name}: {units.count(copy.calls, 'call')}{moved}"
    for label, calls in (("Waits", summary.waits), ("Loading", summary.loads)):
        if calls:
            count, total_ns = sum(each.calls for each in calls), sum(each.total_ns for each in calls)
            yield label, f"{duration(total_ns)} in {units.count(count, 'call')}"
    for memory in summary.memory[:_MOST_LISTED]:
        kept = f", {units.size(memory.never_freed_bytes)} never freed" if memory.never_freed else ""
        yield "Memory", f"{memory.where}: peak {units.size(memory.peak_bytes)}{kept}"
