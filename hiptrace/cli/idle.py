"""Idle time by cause, as text and as records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.text import Text

from hiptrace.analysis.core.units import count, duration, percent
from hiptrace.analysis.idle.gaps import Idle
from hiptrace.analysis.idle.samples import HostActivity
from hiptrace.cli.tables import line, table
from hiptrace.report.clock import TimeSpeller


def idle_table(causes: Sequence[Idle], span_ns: int, width: int | None, when: TimeSpeller) -> list[Text]:
    rows = [
        [
            idle.cause.label,
            percent(idle.total_ns / span_ns),
            duration(idle.total_ns),
            count(idle.gaps),
            duration(idle.longest_ns),
            when(idle.longest_at_ns),
        ]
        for idle in causes
    ]
    if not rows:
        return []
    header = ["Idle because of", "Share", "Total", "Gaps", "Longest", "At"]
    return [*table(header, rows, width), line(f"Mostly: {causes[0].cause.meaning}", "dim")]


def activity_table(activities: Sequence[HostActivity], span_ns: int, width: int | None) -> list[Text]:
    rows = [
        [each.name, percent(each.total_ns / span_ns), f"~{duration(each.total_ns)}"] for each in activities
    ]
    return table(["Host work (sampled)", "Share", "Total"], rows, width)


def idle_record(idle: Idle) -> dict[str, Any]:
    return vars(idle) | {"cause": idle.cause.name.lower()}
