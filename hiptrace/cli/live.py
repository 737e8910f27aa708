"""The recorder's running totals as text: live in a terminal, and at the end of a very long recording."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hiptrace.analysis.core.units import count, duration, percent
from hiptrace.analysis.stats.figures import labels
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.cli.summary import SPREAD, TOP_ROWS, accounts_line, stats_table
from hiptrace.cli.tables import line, width_of
from hiptrace.report.caveats import MODELLED

_REFRESH_NS = 500_000_000
_WINDOW_REFRESHES = 4
# Results reach the tally this long after their work at most, so the busy share looks no nearer than that.
_LAG_NS = 600_000_000


def totals_lines(
    builder: TraceBuilder, width: int | None, *, is_final: bool, top: int = TOP_ROWS
) -> list[Text]:
    catalog, rows = builder.catalog, builder.totals.kernels(builder.catalog)
    spread = {title: cell for title, cell in SPREAD.items() if title != "Median"}
    lines = stats_table("Kernel", labels(rows), rows, spread, width, top)
    accounts = builder.totals.accounts(catalog)
    lines.append(line(accounts_line(accounts)))
    remarks = [MODELLED] if any(device.modelled for device in catalog.devices) else []
    if is_final:
        if in_flight := builder.totals.in_flight:
            names = ", ".join(catalog.names[name].short for name in list(in_flight)[:top])
            lines.append(line(f"In flight at the end (the oldest on each stream): {names}", "bold red"))
        remarks += [note.text for note in catalog.notes]
        remarks.append("This trace is long, so medians, busy time and the rest are left to `hiptrace stats`.")
    return lines + [line(text, "yellow") for text in remarks]


@contextlib.contextmanager
def live_table(builder: TraceBuilder, console: Console) -> Iterator[Callable[[], None]]:
    """Gives a function to call often."""
    builder.totals.watches_busy = True
    history = deque([(builder.now_ns(), 0)], maxlen=_WINDOW_REFRESHES + 1)

    def refresh() -> None:
        now_ns = builder.now_ns()
        if now_ns - history[-1][0] < _REFRESH_NS:
            return
        history.append((now_ns, builder.totals.accounts(builder.catalog).launched))
        (then_ns, before), (_, launched) = history[0], history[-1]
        facts = [
            duration(now_ns),
            f"{count(round((launched - before) * 1e9 / (now_ns - then_ns)))} launches/s",
        ]
        for device, share in builder.totals.busy_shares(then_ns - _LAG_NS, now_ns - _LAG_NS).items():
            if device >= 0:
                facts.append(f"GPU {builder.catalog.devices[device].ordinal} busy {percent(share)}")
        top = max(3, min(TOP_ROWS, console.height - 10))
        lines = [
            line(", ".join(facts), "bold"),
            *totals_lines(builder, width_of(console), is_final=False, top=top),
        ]
        live.update(Text("\n").join(lines), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield refresh
