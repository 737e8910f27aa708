"""The entry point. A command's module is imported only when it runs, so that --help answers at once."""

from __future__ import annotations

import importlib

import click

from hiptrace.trace.errors import HiptraceError

COMMANDS = {
    "run": "Trace a program from its start.",
    "attach": "Trace processes that are already running.",
    "dump": "Show the stacks of processes that hang.",
    "save": "Save a snapshot of a recording that runs with --keep.",
    "view": "Open the timeline viewer.",
    "stats": "Show where the time went.",
    "flame": "Draw GPU time, idle time or memory by stack.",
    "advise": "Rank what to change by the time at stake.",
    "diff": "Compare two traces.",
    "export": "Convert traces to JSON, CSV or Parquet, or cut a part out.",
    "inspect": "List the GPU code in a binary without running it.",
    "ps": "List the processes that have a GPU runtime loaded.",
    "doctor": "Check that this machine can trace, and say how to mend it.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"hiptrace.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except HiptraceError as error:
            click.echo(f"hiptrace: {error}", err=True)
            ctx.exit(error.exit_status)


@click.group("hiptrace", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hiptrace")
def main() -> None:
    """Name and time every kernel of a HIP or CUDA program.

    \b
      hiptrace run ./app
      hiptrace attach PID
    """
