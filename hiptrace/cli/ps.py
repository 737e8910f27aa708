"""hiptrace ps."""

from __future__ import annotations

import dataclasses
import json
import os

import click

from hiptrace.capture.processes import gpu_processes


@click.command("ps")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(as_json: bool) -> None:
    """List the processes that have a GPU runtime loaded.

    \b
      hiptrace ps
    """
    found = list(gpu_processes())
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(each) for each in found], indent=2))
    elif found:
        from rich.console import Console

        from hiptrace.cli.tables import line, show

        rows = [("PID", "Name", "User", "Runtime"), *(dataclasses.astuple(each) for each in found)]
        name_width, user_width = (max(len(row[column]) for row in rows) for column in (1, 2))
        texts = [
            f"{pid:>7}  {name:<{name_width}}  {user:<{user_width}}  {rest}" for pid, name, user, rest in rows
        ]
        show(Console(), [line(texts[0], "bold"), *map(line, texts[1:])])
    else:
        hint = " Other users' processes are seen only with sudo." * bool(os.geteuid())
        click.echo(f"No process has HIP or CUDA loaded.{hint}", err=True)
