"""What all reading commands share: the FILE... argument, --from and --to, and loading with a progress bar."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from hiptrace.trace.model import Progress, Trace

_Command = TypeVar("_Command", bound=Callable[..., Any])
_UNIT_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_TIME = re.compile(rf"(\d+\.?\d*|\.\d+) *({'|'.join(_UNIT_NS)})?")
_QUIET_S = 0.5
_BAR_STEPS = 1000

FILE = click.Path(path_type=Path, readable=False)
"""Unchecked, since loading gives the better message."""
files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
"""Passes `files: tuple[Path, ...]`."""


def _time_ns(ctx: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = _TIME.fullmatch(text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a time. Write it like 1.5s, 200ms, 40us or 2min.")
    time_ns = int(Decimal(match[1]) * _UNIT_NS[match[2] or "s"])
    if time_ns >= 2**62:
        raise click.BadParameter(f"{text} is over a century. Times count from the start of the trace.")
    window = ctx.params | {option.name or "": time_ns}
    start_ns, end_ns = window.get("start_ns"), window.get("end_ns")
    if isinstance(start_ns, int) and isinstance(end_ns, int) and start_ns >= end_ns:
        raise click.BadParameter("--from must be earlier than --to.")
    return time_ns


def window_options(command: _Command) -> _Command:
    """Passes `start_ns: int | None` and `end_ns: int | None`, on the trace's own clock."""
    start_help = "Begin this long after the trace's start, such as 1.5s or 200ms."
    end_help = "End this long after the trace's start."
    start = click.option("--from", "start_ns", metavar="TIME", callback=_time_ns, help=start_help)
    end = click.option("--to", "end_ns", metavar="TIME", callback=_time_ns, help=end_help)
    return start(end(command))


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """A bar on a terminal's stderr, which appears once the work has proved long and is wiped at its end."""
    show_at = time.monotonic() + _QUIET_S if sys.stderr.isatty() else float("inf")
    bar = None
    with ExitStack() as stack:

        def report(share: float) -> None:
            nonlocal bar
            if bar is None and time.monotonic() >= show_at:
                stack.callback(click.echo, "\x1b[A\x1b[2K", nl=False, err=True)
                bar = stack.enter_context(click.progressbar(length=_BAR_STEPS, label=label, file=sys.stderr))
            if bar is not None:
                bar.update(int(share * _BAR_STEPS) - bar.pos)

        yield report


def load_files(files: Sequence[Path]) -> Trace:
    from hiptrace.formats.discover.load import load

    with progress_bar("Reading") as progress:
        return load(files, progress)
