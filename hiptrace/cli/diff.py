"""hiptrace diff"""

from __future__ import annotations

import re
from pathlib import Path
from typing import get_args

import click

from hiptrace.cli.inputs import FILE, open_files, step_option, under_option
from hiptrace.report.groupings import ComparedBy
from hiptrace.trace.errors import HiptraceError


def _percent(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)%?", text):
        raise click.BadParameter(f"{text} is not a percentage of 0 or more. Write it like 5.")
    return float(text.removesuffix("%"))


@click.command("diff")
@click.argument("before", metavar="A", type=FILE)
@click.argument("after", metavar="B", type=FILE)
@click.option(
    "--by", type=click.Choice(get_args(ComparedBy)), default="kernel", help="What each row compares."
)
@under_option
@step_option
@click.option(
    "--fail-above",
    metavar="PERCENT",
    callback=_percent,
    help="Exit with 1 if the step, kernel time or a kernel grew by more than this, or work never finished.",
)
@click.option(
    "--top", metavar="N", type=click.IntRange(0), default=20, help="Rows to show in text, or 0 for all."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    before: Path,
    after: Path,
    by: str,
    under: str | None,
    step: str | None,
    fail_above: float | None,
    top: int,
    as_json: bool,
) -> None:
    """\b
      hiptrace diff before.hiptrace after.hiptrace
      hiptrace diff before.hiptrace after.hiptrace --by line
      hiptrace diff main/ branch/ --fail-above 5

    Compare the GPU time of trace B with that of trace A. Each is a file or a folder.
    """
    from hiptrace.analysis.compare.changes import compare
    from hiptrace.cli import comparison

    found = compare(open_files([before]), open_files([after]), by, under, step)
    if fail_above is not None:
        for path, totals in ((before, found.before), (after, found.after)):
            if not totals.kernel_ns and not found.after.unfinished:
                raise HiptraceError(f"{path} has no timed kernel for --fail-above to judge. Record it again.")
    regressions = [] if fail_above is None else found.regressions(fail_above)
    if as_json:
        comparison.print_json(found, regressions)
    else:
        comparison.print_text(found, regressions, top or None)
    click.get_current_context().exit(1 if regressions else 0)
