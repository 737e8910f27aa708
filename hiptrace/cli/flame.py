"""hiptrace flame"""

from __future__ import annotations

from pathlib import Path

import click

from hiptrace.cli.inputs import FILE, files_argument, open_files, progress_bar, under_option, window_options
from hiptrace.cli.quantities import Moment, resolve_window
from hiptrace.trace.errors import HiptraceError


@click.command("flame")
@files_argument
@click.option(
    "-o", "--output", type=FILE, metavar="OUT", help="The file to write. [default: NAME-METRIC.svg]"
)
@click.option(
    "--metric",
    type=click.Choice(["gpu", "idle", "memory"]),
    default="gpu",
    show_default=True,
    help="GPU time, the time in which the GPU idled, or the memory in use at the peak.",
)
@window_options
@under_option
@click.option("--all-frames", is_flag=True, help="Also those inside PyTorch, the runtime and the C library.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def command(
    files: tuple[Path, ...],
    output: Path | None,
    metric: str,
    start: Moment | None,
    end: Moment | None,
    under: str | None,
    all_frames: bool,
    force: bool,
) -> None:
    """\b
      hiptrace flame app.hiptrace
      hiptrace flame app.hiptrace --metric idle -o idle.svg

    Draw a flame graph of the stacks in a trace, in the format that OUT's suffix names.

    \b
      .svg     a picture, with a tooltip on each frame
      .folded  a line for each stack, for flamegraph.pl and its like
      .json    a profile for speedscope
    """
    from hiptrace.analysis.core.selection import Selection
    from hiptrace.analysis.flame import flame
    from hiptrace.analysis.stats.gathering import is_all_timed
    from hiptrace.cli.tables import printable
    from hiptrace.formats.export.files import check_target
    from hiptrace.formats.export.write_flame import SUFFIXES, write_flame
    from hiptrace.report import caveats

    output = output or Path(f"{Path(files[0].resolve().name.removesuffix('.gz')).stem}-{metric}.svg")
    check_target(output, SUFFIXES, force=force, inputs=files)
    source = open_files(files)
    selection = Selection(*resolve_window(source.catalog, start, end), under=under)
    with progress_bar("Reading") as progress:
        found = flame(source, metric, selection, all_frames=all_frames, progress=progress)
    if not found.weights:
        raise HiptraceError(
            f"There is nothing to draw for --metric {metric}. "
            "See what the trace has with `hiptrace stats`, and check --from, --to and --in."
        )
    remarks = [*caveats.of_trace(source.catalog, is_complete=is_all_timed(source))]
    if found.is_estimate:
        remarks.append("Some widths are estimated from samples.")
    write_flame(found, remarks, output, force=force)
    for remark in (*remarks, f"Wrote {output}"):
        click.echo(printable(remark), err=True)
