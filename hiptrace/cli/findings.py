"""What `advise` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from hiptrace.analysis.advice.ranking import LEAST_SHARE, Advice, Finding
from hiptrace.analysis.core.units import duration, percent
from hiptrace.cli.documents import plain, write_json
from hiptrace.cli.idle import idle_record, idle_table
from hiptrace.cli.summary import trace_caveats
from hiptrace.cli.tables import line, printable, show, width_of
from hiptrace.report.clock import TimeSpeller
from hiptrace.report.findings import place_text
from hiptrace.trace.model import Trace

_WIDEST_PROSE = 100
_LABEL_WIDTH = 12


def print_json(trace: Trace, advice: Advice) -> None:
    idle, notes = [idle_record(each) for each in advice.idle], [note.text for note in trace.notes]
    write_json(plain(advice) | {"idle": idle, "notes": notes})


def print_text(trace: Trace, advice: Advice, when: TimeSpeller) -> None:
    console = Console()
    width = width_of(console)
    if not advice.span_ns and not advice.findings:
        lines = [line("The trace has no timed GPU work to advise on. `hiptrace stats` shows what it has.")]
    else:
        idle_ns = sum(idle.total_ns for idle in advice.idle)
        share = percent(idle_ns / max(advice.span_ns, 1))
        idle = "Idle" if advice.complete else "Idle or not timed"
        lines = [line(f"{idle} for {duration(idle_ns)} of {duration(advice.span_ns)} of GPU time ({share}).")]
        if advice.set_apart_ns:
            apart = duration(advice.set_apart_ns)
            lines.append(
                line(f"The first {apart} are set-up and warm-up, and left out (--whole keeps them).", "dim")
            )
        lines += idle_table(advice.idle, advice.span_ns, width, when)
        for number, finding in enumerate(advice.findings, 1):
            lines += _finding_lines(number, finding, width)
        if not advice.findings:
            lines += [
                line(),
                line(f"No repeated fault with {LEAST_SHARE:.0%} of the time at stake was found."),
            ]
    show(console, lines + trace_caveats(trace, is_complete=advice.complete))


def _finding_lines(number: int, finding: Finding, width: int | None) -> Iterator[Text]:
    stake = f"{'up to' if finding.upper_bound else 'about'} {duration(finding.stake_ns)}"
    parts = {
        "At stake": f"{stake} ({percent(finding.share)})",
        "Evidence": finding.evidence,
        "Source": finding.site,
        "Callers": finding.callers,
        **{f"Place {place}": place_text(each) for place, each in enumerate(finding.places[1:], 2)},
        "Remedy": finding.remedy,
        "Example": f"--from {finding.start_ns // 1000}us --to {-(-finding.end_ns // 1000)}us",
    }
    yield line()
    yield line(f"{number}. {finding.title} [{finding.rule}]", "bold")
    for label, text in parts.items():
        room = max(min(width, _WIDEST_PROSE) - _LABEL_WIDTH - 1, 1) if width else len(text) + 1
        for index, part in enumerate(textwrap.wrap(printable(text), room)):
            yield line(f"   {'' if index else label:<{_LABEL_WIDTH - 2}}{part}")
