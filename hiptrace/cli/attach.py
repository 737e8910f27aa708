"""hiptrace attach."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from hiptrace.capture import processes
from hiptrace.cli import recording
from hiptrace.cli.recording import Request
from hiptrace.trace.frames import STOP_SIGNAL

if TYPE_CHECKING:
    from hiptrace.capture.launch.targets import Target
    from hiptrace.capture.options import Options

_LOOKUP_WAIT_S = 0.25
_BRIEF_S = 0.1


@click.command("attach")
@click.argument("pids", nargs=-1, required=True, type=click.IntRange(1, 2**22), metavar="PID...")
@click.option("--children", is_flag=True, help="Also trace their descendants that use a GPU, now or later.")
@click.option("--join", "may_join", is_flag=True, hidden=True)  # For hiptrace.record inside a recording.
@recording.recording_options
def command(request: Request, pids: tuple[int, ...], children: bool, may_join: bool) -> None:
    """Trace running processes, which need no preparation, until Ctrl+C. They go on unharmed.

    \b
      hiptrace attach 4242 --duration 10
    """
    from hiptrace.capture.launch.targets import Targets
    from hiptrace.capture.region import READY

    processes.check_proc_is_mounted()
    stops: list[int] = []
    for number in (STOP_SIGNAL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, frame: stops.append(received))
    destination = request.destination(processes.name_of(pids[0]) or "process", pids[0])
    recording.prepare_recorder_process()
    targets = Targets(pids, pids if children else [], None, may_join=may_join)

    from hiptrace.capture.recorder import Recorder

    recorder = Recorder(destination.trace, targets, request.options)
    recording.announce_snapshots(recorder, request)
    awaited, refused = set(pids), []

    def announce(target: Target) -> None:
        pid = target.visit.pid
        awaited.discard(pid)
        if target.error:
            refused.append(pid)
            recording.say(str(target.error))
            return
        destination.trace.keep()
        name = processes.name_of(pid)
        click.echo(f"{READY} {name!r} ({pid}). Ctrl+C ends the recording, not the program.", err=True)

    while awaited and not stops and not recorder.failure:
        recorder.step(announce)
    if not recorder.hooked_count:
        recorder.finish(0)
        destination.trace.discard()
        sys.exit(2)
    if request.gui:
        recording.open_viewer(destination.trace.path)
    with contextlib.ExitStack() as stack:
        refresh: Callable[[], None] = lambda: None  # noqa: E731
        if sys.stderr.isatty() and not request.quiet:
            from rich.console import Console

            from hiptrace.cli.live import live_table

            refresh = stack.enter_context(live_table(recorder.builder, Console(stderr=True)))
        while recorder.step() and (recorder.traced_processes or targets.is_busy) and not stops:
            refresh()
    traced_pids = list(recorder.traced_processes)
    recorder.finish(_LOOKUP_WAIT_S)
    recording.explain_if_empty(recorder, request, is_attach=True)
    recorder.close()
    if not recorder.has_kernels and not request.quiet and _would_have_seen_launches(request.options):
        _show_stacks([pid for pid in traced_pids if processes.is_alive(pid)])
    recording.conclude(recorder, destination, request)
    sys.exit(2 if refused or recorder.failure else 0)


def _would_have_seen_launches(options: Options) -> bool:
    is_brief = 0 < (options.duration_s or 0) < _BRIEF_S
    return not (options.paused or options.delay_s or is_brief)


def _show_stacks(pids: list[int]) -> None:
    from hiptrace.capture.dump.hang_watch import Dumper

    if pids:
        with contextlib.suppress(OSError), contextlib.closing(Dumper(pids)) as dumper:
            recording.say(f"no launch was seen. The program's stacks:\n{dumper.text()}\n")
