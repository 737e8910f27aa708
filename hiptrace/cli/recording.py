"""What `run` and `attach` share: their options, their output file and their last words."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hiptrace.capture.options import Options
from hiptrace.capture.output_file import OutputFile, check_replaceable, expand
from hiptrace.cli.quantities import parse_keep, parse_rules

if TYPE_CHECKING:
    from hiptrace.capture.recorder import Recorder

_EXPORTED_SUFFIXES = (".json", ".json.gz", ".csv", ".parquet")


@dataclass(frozen=True)
class Request:
    options: Options
    output: str | None
    force: bool
    gui: bool
    quiet: bool

    def destination(self, program: str, pid: int) -> Destination:
        path = expand(self.output, program, pid)
        if not path.name.endswith(_EXPORTED_SUFFIXES):
            return Destination(OutputFile.create(path, self.force), None)
        # Recorded as a trace first, which survives whatever ends the recording.
        check_replaceable(path, self.force)
        return Destination(OutputFile.create(path.with_name(f"{path.name}.hiptrace"), self.force, path), path)


@dataclass(frozen=True)
class Destination:
    trace: OutputFile
    export_path: Path | None


def _pattern(ctx: click.Context, option: click.Parameter, text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except re.error as error:
        raise click.BadParameter(f"{error}. Put \\ before a character that is meant literally.") from error


def recording_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a Request as its first argument."""

    @click.option(
        "-o",
        "--output",
        metavar="FILE",
        help="The trace [default: PROGRAM-PID.hiptrace], or an export if it ends in .json, .json.gz, .csv or "
        ".parquet. May hold {host}, {rank}, {pid} and {program}.",
    )
    @click.option("--force", is_flag=True, help="Replace the file if it exists.")
    @click.option("--gui", is_flag=True, help="Show the timeline while recording.")
    @click.option("-q", "--quiet", is_flag=True, help="Print no table or summary.")
    @click.option(
        "--delay",
        "delay_s",
        type=click.FloatRange(0),
        default=0,
        metavar="SECONDS",
        help="Begin this much later.",
    )
    @click.option(
        "--duration",
        "duration_s",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="Record this long. The program goes on.",
    )
    @click.option(
        "--paused", is_flag=True, help="Begin at the program's hipProfilerStart or roctxProfilerResume."
    )
    @click.option(
        "--kernel", callback=_pattern, metavar="REGEX", help="Time these kernels; count the others."
    )
    @click.option("--no-timing", "timing", flag_value=False, default=True, help="Count launches; time none.")
    @click.option("--no-stacks", "stacks", flag_value=False, default=True, help="Record no call stacks.")
    @click.option(
        "--overhead",
        "overhead_percent",
        type=click.FloatRange(0, 100, min_open=True),
        metavar="PERCENT",
        help="Time only as many launches as slow the program by this much, and estimate the totals.",
    )
    @click.option(
        "--keep",
        callback=parse_keep,
        metavar="TIME|SIZE",
        help="Keep only the newest part, such as 30s or 200MB, and the totals of the whole run.",
    )
    @click.option(
        "--save-when",
        multiple=True,
        callback=parse_rules,
        metavar="CONDITION",
        help="With --keep, save a snapshot on 'range:step>5x', 'kernel>20ms', 'wait>1s' or 'stall>10s'.",
    )
    @click.option(
        "--max-snapshots",
        type=click.IntRange(0),
        default=Options.max_snapshots,
        show_default=True,
        metavar="N",
        help="Save no more than these.",
    )
    @functools.wraps(command)
    def with_request(**given: Any) -> None:
        options = Options(**{field.name: given.pop(field.name) for field in dataclasses.fields(Options)})
        request = Request(options, *(given.pop(name) for name in ("output", "force", "gui", "quiet")))
        if options.save_when and not options.keep:
            raise click.UsageError(
                "--save-when needs --keep, which says how much a snapshot holds. Add --keep 30s."
            )
        if request.gui:
            from hiptrace.gui.preflight import check_qt

            check_qt(need_display=True)
        command(request, **given)

    return with_request


def prepare_recorder_process() -> None:
    # BLAS is never used, and its threads would spin on the cores that the program needs.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # A full collection walks every name in the catalog, and would pause for longer than the ring lasts.
    gc.set_threshold(2000, 10, 2**30)


def open_viewer(path: Path) -> None:
    command = [
        sys.executable,
        "-P",
        "-m",
        "hiptrace",
        "view",
        "--recorder",
        str(os.getpid()),
        "--",
        str(path),
    ]
    null = subprocess.DEVNULL
    subprocess.Popen(command, stdin=null, stdout=null, start_new_session=True)


def say(text: str) -> None:
    click.echo(f"hiptrace: {text}", err=True)


def announce_snapshots(recorder: Recorder, request: Request) -> None:
    from hiptrace.cli.tables import printable

    def tell(text: str) -> None:
        with contextlib.suppress(OSError):
            say(printable(text))

    if recorder.flight and not request.quiet:
        recorder.flight.say = tell


def conclude(recorder: Recorder, destination: Destination, request: Request) -> None:
    """Prints the summary and makes the export."""
    from rich.console import Console

    from hiptrace.analysis.core.selection import EVERYTHING
    from hiptrace.analysis.stats.summary import summary_of
    from hiptrace.analysis.steps.overview import with_steps
    from hiptrace.cli.inputs import open_files, progress_bar
    from hiptrace.cli.summary import summary_lines
    from hiptrace.cli.tables import show, width_of
    from hiptrace.trace.errors import HiptraceError

    path, console = destination.trace.path, Console(stderr=True)
    if recorder.failure:
        say(
            f"Cannot write {path}: {recorder.failure}. The recording ended there and the program was left to "
            "go on. What was written before can be read. Free some space, or name another file with -o."
        )
        return
    if not request.quiet:
        summary = summary_of(recorder.builder.catalog, recorder.builder.totals())
        if recorder.has_kernels and not recorder.flight:
            # The summary stands without its steps, should the program have removed the file.
            with contextlib.suppress(HiptraceError):
                summary = with_steps(summary, open_files([path]), EVERYTHING)
        show(console, summary_lines(summary, width_of(console)))
    if destination.export_path:
        from hiptrace.formats.export.files import export

        with progress_bar("Exporting") as progress:
            export(open_files([path]), destination.export_path, progress=progress, force=request.force)
        if not request.gui:
            path.unlink()
        path = destination.export_path
    if not request.quiet:
        commands = " or ".join(f"`hiptrace {verb} {shlex.quote(str(path))}`" for verb in ("view", "advise"))
        say(f"wrote {path}." + (f" Next: {commands}" if recorder.builder.event_count else ""))


def explain_if_empty(recorder: Recorder, request: Request, *, is_attach: bool) -> None:
    from hiptrace.analysis.core.units import count

    builder, options = recorder.builder, request.options
    if recorder.has_kernels:
        return
    if recorder.refused_count:
        reason = "a process could not be hooked."
    elif not recorder.hooked_count:
        reason = (
            "no process was seen to use HIP or CUDA. One that is static, setuid or started by a service "
            "is not followed, and one that drops its environment is found only after a moment: trace it with "
            "`hiptrace attach`."
        )
    elif options.paused or options.delay_s:
        reason = (
            "none was seen while recording was on. Check --delay, and that --paused meets a hipProfilerStart."
        )
    elif is_attach:
        reason = (
            "no launch was seen while it was traced. If it hangs on earlier work, start it with "
            "`hiptrace run` and press Ctrl+C when it does: the summary then names the kernel."
        )
    elif not builder.catalog.processes:
        reason = (
            "no HIP or CUDA call was seen. If the program defines HIP's entry points itself, the optimiser "
            "may have inlined them: build them with -O0 or noinline, and do not strip it."
        )
    else:
        reason = "no launch was seen while the program was traced."
    if recorder.registered_kernels:
        kernels, variables = recorder.registered_kernels, recorder.registered_variables
        reason += f" It registered {count(kernels, 'kernel')} and {count(variables, 'variable')}."
    builder.note(f"The trace has no kernels: {reason}")
