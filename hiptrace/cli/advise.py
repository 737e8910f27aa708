"""hiptrace advise"""

from __future__ import annotations

from pathlib import Path

import click

from hiptrace.cli.inputs import files_argument, load_files, progress_bar


@click.command("advise")
@files_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(files: tuple[Path, ...], as_json: bool) -> None:
    """\b
      hiptrace advise app.hiptrace

    Say why the GPU was idle, and rank what to change by the time at stake.
    """
    from hiptrace.analysis.advice.ranking import advise
    from hiptrace.cli import findings

    trace = load_files(files)
    with progress_bar("Analysing") as progress:
        advice = advise(trace, progress)
    (findings.print_json if as_json else findings.print_text)(trace, advice)
