"""hiptrace stats"""

from __future__ import annotations

from pathlib import Path

import click

from hiptrace.cli.inputs import (
    files_argument,
    open_files,
    step_option,
    under_option,
    wall_clock_option,
    window_options,
)
from hiptrace.cli.quantities import Moment, resolve_window
from hiptrace.report.groupings import GROUPINGS


@click.command("stats")
@files_argument
@click.option(
    "--by",
    type=click.Choice([*GROUPINGS, "idle"]),
    help="One table, with percentiles, in place of the summary.",
)
@window_options
@click.option(
    "--kernel", metavar="REGEX", help="Only kernels with this in their short, full or mangled name."
)
@under_option
@step_option
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(0),
    help="Rows to show, or 0 for all. [default: 20 in text, else all]",
)
@wall_clock_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
def command(
    files: tuple[Path, ...],
    by: str | None,
    start: Moment | None,
    end: Moment | None,
    kernel: str | None,
    under: str | None,
    step: str | None,
    top: int | None,
    wall_clock: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """\b
      hiptrace stats app.hiptrace
      hiptrace stats out/ --by range --from 2s --to 3s
      hiptrace stats app.hiptrace --by line --in Attention
      hiptrace stats app.hiptrace --by step
      hiptrace stats app.hiptrace --by idle

    Show where the time went. Several files, or a folder, are read as one timeline.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    if kernel is not None and by in ("copy", "idle"):
        raise click.UsageError(f"--kernel does not apply to --by {by}. Leave one of them out.")
    for option, value in (("--in", under), ("--step", step)):
        if value is not None and by == "idle":
            raise click.UsageError(f"{option} does not apply to --by idle. Leave one of them out.")

    from hiptrace.analysis.core.selection import Selection
    from hiptrace.cli import reports
    from hiptrace.report.clock import time_speller

    source = open_files(files)
    selection = Selection(*resolve_window(source.catalog, start, end), kernel, under, step)
    when = time_speller(source.catalog, wall_clock=wall_clock)
    form = "json" if as_json else "csv" if as_csv else "text"
    top = reports.TOP_ROWS if top is None and form == "text" else top or None
    if by == "idle":
        reports.idle(source, selection, form, top, when)
    elif by or as_csv:
        reports.grouped(source, by or "kernel", selection, form, top, when)
    else:
        reports.summary(source, selection, form, top, when)
