"""hiptrace advise"""

from __future__ import annotations

from pathlib import Path

import click

from hiptrace.cli.inputs import files_argument, open_files, progress_bar, wall_clock_option


@click.command("advise")
@files_argument
@wall_clock_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(files: tuple[Path, ...], wall_clock: bool, as_json: bool) -> None:
    """\b
      hiptrace advise app.hiptrace

    Say why the GPU was idle, and rank what to change by the time at stake.
    """
    from hiptrace.analysis.advice.ranking import advise
    from hiptrace.cli import findings
    from hiptrace.report.clock import time_speller

    source = open_files(files)
    with progress_bar("Analysing") as progress:
        advice = advise(source, progress)
    if as_json:
        findings.print_json(source.catalog, advice)
    else:
        findings.print_text(source.catalog, advice, time_speller(source.catalog, wall_clock=wall_clock))
