"""The recorder's running totals as a live table in a terminal."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.text import Text

from hiptrace.analysis.core.units import count, duration, percent
from hiptrace.analysis.stats.figures import labels
from hiptrace.analysis.stats.summary import summary_of
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.cli.summary import SPREAD, TOP_ROWS, accounts_line, stats_table
from hiptrace.cli.tables import line, width_of
from hiptrace.report.caveats import MODELLED
from hiptrace.trace.catalog import NONE

_REFRESH_NS = 500_000_000
_WINDOW_REFRESHES = 4
# Results reach the totals this long after their work at most, so the busy share looks no nearer than that.
_LAG_NS = 600_000_000


@contextlib.contextmanager
def live_table(builder: TraceBuilder, console: Console) -> Iterator[Callable[[], None]]:
    """Gives a function to call often."""
    history = deque([(builder.now_ns(), 0)], maxlen=_WINDOW_REFRESHES + 1)

    def refresh() -> None:
        now_ns = builder.now_ns()
        if now_ns - history[-1][0] < _REFRESH_NS:
            return
        catalog, totals = builder.catalog, builder.totals()
        summary = summary_of(catalog, totals)
        history.append((now_ns, summary.accounts.launched))
        (then_ns, before), (_, launched) = history[0], history[-1]
        facts = [
            duration(now_ns),
            f"{count(round((launched - before) * 1e9 / (now_ns - then_ns)))} launches/s",
        ]
        for gpu, use in totals.gpus.items():
            if gpu != NONE:
                [busy_ns] = np.diff(use.busy.before(np.array([then_ns, now_ns]) - _LAG_NS))
                facts.append(
                    f"GPU {catalog.devices[gpu].ordinal} busy {percent(busy_ns / (now_ns - then_ns))}"
                )
        rows, top = summary.kernels, max(3, min(TOP_ROWS, console.height - 10))
        lines = [
            line(", ".join(facts), "bold"),
            *stats_table("Kernel", labels(rows), rows, SPREAD, width_of(console), top),
            line(accounts_line(summary.accounts)),
            *([line(MODELLED, "yellow")] if summary.modelled else []),
        ]
        live.update(Text("\n").join(lines), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield refresh
