"""hiptrace save"""

from __future__ import annotations

from pathlib import Path

import click

from hiptrace.capture.flight.requests import ask_to_save
from hiptrace.trace.errors import HiptraceError


@click.command("save")
@click.argument("target", metavar="[FILE|PID]", required=False)
@click.option(
    "--reason", default="`hiptrace save` was run", metavar="TEXT", help="What the snapshot says set it off."
)
def command(target: str | None, reason: str) -> None:
    """\b
      hiptrace save
      hiptrace save server.hiptrace --reason 'slow reply'

    Save a snapshot of a recording that runs with --keep, and print its name. Name the recording by its file
    or by a process that it traces. With neither, each of your recordings on this machine saves one.
    """
    named = None if target is None else int(target) if target.isdecimal() else Path(target)
    if not (paths := ask_to_save(named, reason)):
        which = f" of {target}" if target else ""
        raise HiptraceError(
            f"No recording{which} is running with --keep. Start one, as in `hiptrace run --keep 30s`."
        )
    for path in paths:
        click.echo(path)
