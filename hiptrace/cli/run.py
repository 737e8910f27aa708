"""hiptrace run.

The process that the user started becomes the program's parent and does nothing else, so that the exit status
is true whatever Frida does. The recorder is its second child, in a session of its own, where it outlives a
signal that kills the whole job.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
from pathlib import Path

import click

from hiptrace.capture import processes
from hiptrace.capture.gate import Gate
from hiptrace.capture.program import Program, close_inherited, fork
from hiptrace.cli import recording
from hiptrace.cli.recording import Destination, Request
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import STOP_SIGNAL

_LOOKUP_WAIT_S = 1.0
_PATIENCE_S = 2.0


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="[--] PROGRAM [ARGS]...")
@recording.recording_options
def command(request: Request, command: tuple[str, ...]) -> None:
    """Trace a program and all that it starts, and exit with its status.

    \b
      hiptrace run ./app --size 100
      mpirun hiptrace run -o 'out/{host}-{rank}.hiptrace' ./app
    """
    gate = Gate()
    try:
        # Not os.environ, to which Python adds.
        program = Program(command, gate.environment(processes.environment_of("self")), STOP_SIGNAL)
        destination = request.destination(Path(command[0]).name, program.pid)
        try:
            program.start()
        except HiptraceError:
            destination.trace.discard()
            raise
    except HiptraceError:
        gate.close()
        raise
    destination.trace.keep()
    hangup, lifeline = os.pipe()
    recorder_pid = fork(lambda: _record(request, destination, gate, program.pid, hangup))
    gate.socket.close()
    close_inherited(2, lifeline)
    status = program.wait(lambda: os.kill(recorder_pid, STOP_SIGNAL))
    os.close(lifeline)
    program.wait_for_helper(recorder_pid, _PATIENCE_S)
    os._exit(status)


def _record(request: Request, destination: Destination, gate: Gate, pid: int, hangup: int) -> None:
    """Records until the parent hangs up, which it does when the program has ended, or by dying."""
    os.setsid()
    close_inherited(2, hangup, gate.socket.fileno(), destination.trace.fd)
    stops: list[int] = []
    for number in (STOP_SIGNAL, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, frame: stops.append(received))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP_SIGNAL, signal.SIGTERM, signal.SIGINT, signal.SIGCHLD])
    recording.prepare_recorder_process()

    from hiptrace.capture.targets import Targets

    gate.listen()
    targets = Targets([], [pid], gate)

    from hiptrace.capture.recorder import Recorder

    recorder = Recorder(destination.trace, targets, request.options)
    if request.gui:
        recording.open_viewer(destination.trace.path)
    while recorder.step() and not stops and not select.select([hangup], [], [], 0)[0]:
        pass
    if survivors := [str(each.pid) for each in recorder.sources.values() if not each.has_ended]:
        recorder.store.note(f"Still running when the recording ended: {', '.join(survivors)}.")
    recorder.finish(_LOOKUP_WAIT_S)
    recording.explain_if_empty(recorder, request, is_attach=False)
    recorder.close()
    # The program's last words come before ours, unless the user asked to stop now or must know of a failure.
    if not stops and not recorder.failure:
        select.select([hangup], [], [])
    with contextlib.suppress(BrokenPipeError):
        try:
            recording.conclude(recorder, destination, request)
        except HiptraceError as error:
            recording.say(str(error))
        sys.stderr.flush()
