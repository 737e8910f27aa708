"""hiptrace advise"""

from __future__ import annotations

from pathlib import Path

import click

from hiptrace.cli.inputs import files_argument, open_files, progress_bar, step_option, wall_clock_option


@click.command("advise")
@files_argument
@step_option
@click.option("--whole", is_flag=True, help="Judge the set-up and the warm-up too.")
@wall_clock_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(files: tuple[Path, ...], step: str | None, whole: bool, wall_clock: bool, as_json: bool) -> None:
    """\b
      hiptrace advise app.hiptrace

    Say why the GPU was idle, and rank what to change by the time at stake.
    """
    from hiptrace.analysis.advice.ranking import advise
    from hiptrace.cli import findings
    from hiptrace.report.clock import time_speller

    source = open_files(files)
    with progress_bar("Analysing") as progress:
        advice = advise(source, progress, step=step, whole=whole)
    if as_json:
        findings.print_json(source.catalog, advice)
    else:
        findings.print_text(source.catalog, advice, time_speller(source.catalog, wall_clock=wall_clock))
