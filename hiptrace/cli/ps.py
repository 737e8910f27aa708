"""hiptrace ps."""

from __future__ import annotations

import dataclasses
import json
import os

import click

from hiptrace.capture.listing import gpu_processes
from hiptrace.capture.processes import check_proc_is_mounted


@click.command("ps")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(as_json: bool) -> None:
    """List the processes that have a GPU runtime loaded.

    \b
      hiptrace ps
    """
    check_proc_is_mounted()
    found = list(gpu_processes())
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(each) for each in found], indent=2))
    elif found:
        from rich.console import Console

        from hiptrace.cli.tables import line, show

        rows = [("PID", "Name", "Script", "Rank", "GPU", "User", "Runtime")]
        for each in found:
            rank = "" if each.rank is None else str(each.rank)
            rows.append((str(each.pid), each.name, each.script, rank, each.gpus, each.user, each.runtime))
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        texts = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
        show(Console(), [line(texts[0], "bold"), *map(line, texts[1:])])
    else:
        hint = " Other users' processes are seen only with sudo." if os.geteuid() else ""
        click.echo(f"No process has HIP or CUDA loaded.{hint}", err=True)
