"""hiptrace inspect"""

from __future__ import annotations

import re
from pathlib import Path

import click

from hiptrace.cli.inputs import FILE


def _pattern(ctx: click.Context, option: click.Parameter, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise click.BadParameter(f"{text!r} is not a regular expression: {error}.") from error


@click.command("inspect")
@click.argument("binary", type=FILE)
@click.option("--arch", metavar="ARCH", help="Only the code for this GPU, such as gfx90a.")
@click.option(
    "--kernel", metavar="REGEX", default="", callback=_pattern, help="Only kernels with such a name."
)
@click.option("--json", "as_json", is_flag=True, help="Print every entry of every bundle as JSON.")
def command(binary: Path, arch: str | None, kernel: re.Pattern[str], as_json: bool) -> None:
    """\b
      hiptrace inspect ./app
      hiptrace inspect librocblas.so --arch gfx90a --kernel gemv

    List the GPU code in a program, library, offload bundle or code object, without running it: the GPUs
    that it was built for, each kernel's registers, memory and occupancy, and the device variables.
    """
    from hiptrace.cli import inspection

    report = inspection.describe(binary, arch, kernel)
    if as_json:
        inspection.print_json(report)
    else:
        inspection.print_text(report)
