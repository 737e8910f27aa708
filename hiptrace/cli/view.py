"""hiptrace view"""

from __future__ import annotations

import re
from pathlib import Path

import click

from hiptrace.cli.inputs import FILE, open_files, window_options
from hiptrace.cli.quantities import Moment, resolve_window
from hiptrace.trace.errors import HiptraceError

_SMALLEST, _LARGEST = (1000, 600), (8192, 8192)


def _size(ctx: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)x(\d+)", text)
    size = (int(match[1]), int(match[2])) if match else (0, 0)
    if not all(
        least <= pixels <= most for least, pixels, most in zip(_SMALLEST, size, _LARGEST, strict=True)
    ):
        raise click.BadParameter(
            "Write it like 1920x1080, from {}x{} to {}x{}.".format(*_SMALLEST, *_LARGEST)
        )
    return size


@click.command("view")
@click.argument("files", metavar="[FILE...]", nargs=-1, type=FILE)
@window_options
@click.option("--baseline", metavar="FILE", type=FILE, help="Compare with this earlier trace.")
@click.option(
    "--screenshot", metavar="OUT.png", type=FILE, help="Save the window as an image. Needs no display."
)
@click.option(
    "--size", default="1600x900", metavar="WxH", callback=_size, show_default=True, help="Of the image."
)
@click.option("--theme", type=click.Choice(["light", "dark"]), default="light", help="Of the image.")
@click.option("--force", is_flag=True, help="Replace the image if it exists.")
@click.option("--recorder", type=click.IntRange(min=1), hidden=True)
def command(
    files: tuple[Path, ...],
    start: Moment | None,
    end: Moment | None,
    baseline: Path | None,
    screenshot: Path | None,
    size: tuple[int, int],
    theme: str,
    force: bool,
    recorder: int | None,
) -> None:
    """\b
      hiptrace view app-1234.hiptrace
      hiptrace view traces/ --from 2s --to 2.1s --screenshot step.png

    Open traces on a timeline, and follow those that are still being recorded. With no file, offer recent
    traces, a program to run and processes to attach to. In the window, ? lists the keys.
    """
    from hiptrace.gui.preflight import check_qt

    if (screenshot or baseline) and not files:
        raise click.UsageError("Name the trace to show.")
    if screenshot and screenshot.suffix.lower() != ".png":
        raise HiptraceError(f"{screenshot} is not a name for a PNG image. End it in .png.")
    if screenshot and screenshot.exists() and not force:
        raise HiptraceError(f"{screenshot} exists. Choose another name, or replace it with --force.")
    if missing := [file for file in (*files, baseline) if file and not recorder and not file.exists()]:
        raise HiptraceError(f"{missing[0]} does not exist. Check the path.")
    check_qt(need_display=screenshot is None)

    from hiptrace.gui import app
    from hiptrace.trace.model import Trace

    needs_clock = files and any(not isinstance(each, int | None) for each in (start, end))
    start_ns, end_ns = resolve_window(open_files(files).catalog if needs_clock else Trace(), start, end)

    if screenshot is None:
        app.show(files, (start_ns, end_ns), baseline, recorder)
        return
    image = app.screenshot(files, (start_ns, end_ns), baseline, size, theme)
    try:
        screenshot.write_bytes(image)
    except OSError as error:
        raise HiptraceError(f"Cannot write {screenshot}: {error.strerror}. Choose another place.") from error
