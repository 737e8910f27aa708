"""`hiptrace export`."""

from __future__ import annotations

import signal
import sys
from pathlib import Path

import click

from hiptrace.cli.inputs import FILE, files_argument, open_files, progress_bar, window_options
from hiptrace.cli.quantities import Moment, resolve_window


@click.command("export")
@files_argument
@click.option("-o", "--output", required=True, type=FILE, metavar="OUT", help="The file to write.")
@window_options
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def command(
    files: tuple[Path, ...], output: Path, start: Moment | None, end: Moment | None, force: bool
) -> None:
    """\b
      hiptrace export app.hiptrace -o app.json.gz
      hiptrace export out/ -o 'hta/rank-{rank}.json' --from 2s --to 2.5s

    Convert traces, or folders of them, to the format that OUT's suffix names. With {rank} in OUT, each rank
    gets a file of its own.

    \b
      .json, .json.gz  Chrome trace JSON, for Perfetto, HTA and TraceLens
      .csv             rocprofv3's kernel trace: the timed kernels only
      .parquet         a row for each event, for DuckDB, Polars and Spark
      .hiptrace        a trace: a slice, several joined, or another tool's
    """
    from hiptrace.cli.tables import printable
    from hiptrace.formats.export.files import check_target, export

    check_target(output, force=force, inputs=files)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            # Unwinding removes the unfinished file.
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    source = open_files(files)
    start_ns, end_ns = resolve_window(source.catalog, start, end)
    with progress_bar("Writing") as progress:
        written = export(source, output, progress=progress, start_ns=start_ns, end_ns=end_ns, force=force)
    remarks = [note.text for note in source.catalog.notes]
    if source.catalog.modelled:
        remarks.append("The GPU times in this trace are modelled, not measured.")
    for remark in remarks:
        click.echo(printable(remark), err=True)
    click.echo(f"Wrote {written[0]}" + (f" and {len(written) - 1} more" if written[1:] else ""), err=True)
