"""What all reading commands share: the FILE... argument, --from and --to, and loading with a progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hiptrace.cli.quantities import parse_moment

if TYPE_CHECKING:
    from hiptrace.trace.model import Progress
    from hiptrace.trace.source import Source

_QUIET_S = 0.5
_BAR_STEPS = 1000

FILE = click.Path(path_type=Path, readable=False)
"""Unchecked, since loading gives the better message."""
files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
"""Passes `files: tuple[Path, ...]`."""


def window_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Passes `start` and `end`, each a Moment or None, for resolve_window."""
    start_help = (
        "Begin this long after the trace's start, such as 1.5s, or at a time of day, such as 14:03:07.25."
    )
    start = click.option("--from", "start", metavar="TIME", callback=parse_moment, help=start_help)
    end = click.option("--to", "end", metavar="TIME", callback=parse_moment, help="End at this time.")
    return start(end(command))


under_option = click.option(
    "--in",
    "under",
    metavar="REGEX",
    help="Only what runs under a frame, operator or range with this.",
)
step_option = click.option(
    "--step", metavar="REGEX", help="Take the ranges with this as the steps. [default: find them]"
)
wall_clock_option = click.option(
    "--wall-clock", is_flag=True, help="Show points in time as the time of day, not from the trace's start."
)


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


def open_files(files: Sequence[Path]) -> Source:
    from hiptrace.formats.discover.load import open_source

    with progress_bar("Reading") as progress:
        return open_source(files, progress)
