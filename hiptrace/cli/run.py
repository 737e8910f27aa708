"""hiptrace run.

The process that the user started becomes the program's parent and does nothing else, so that signals and the
exit status are true whatever the recording does. The recorder is another child, in a session of its own,
where it outlives a signal that kills the whole job.
"""

from __future__ import annotations

import contextlib
import math
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hiptrace.capture import processes
from hiptrace.capture.children import close_inherited, fork
from hiptrace.capture.launch.gate import Gate
from hiptrace.capture.launch.program import Program
from hiptrace.capture.launch.relay import ENDING_SIGNALS, Relay, end_as
from hiptrace.cli import recording
from hiptrace.cli.recording import Destination, Request
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import STOP_SIGNAL

if TYPE_CHECKING:
    from hiptrace.capture.dump.hang_watch import HangWatch
    from hiptrace.capture.launch.targets import Targets
    from hiptrace.capture.recorder import Recorder

_RETURNED, _DIED, _WAS_ASKED_TO_END = b"r", b"d", b"e"
_DAEMON_START_S, _SILENT_WAIT_S = 10, 0.5
_LOOKUP_WAIT_S = 1.0
_PATIENCE_S = 2.0
_MIN_DESCRIPTORS = 32
_INTERRUPTED_SIGNAL = signal.SIGUSR1
"""Tells the recorder, which keeps it blocked, that the program was asked to end."""


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="[--] PROGRAM [ARGS]...")
@recording.recording_options
def command(request: Request, command: tuple[str, ...]) -> None:
    """Trace a program and all that it starts, and exit with its status.

    \b
      hiptrace run ./app --size 100
      mpirun hiptrace run -o 'out/{host}-{rank}.hiptrace' ./app
    """
    processes.check_proc_is_mounted()
    gate = Gate()
    # Not os.environ, to which Python adds.
    program = Program(command, gate.environment(processes.environment_of("self")))
    destination = request.destination(Path(command[0]).name, program.pid)
    relay = Relay(program.pid, STOP_SIGNAL)
    try:
        program.start()
    except HiptraceError:
        destination.trace.discard()
        relay.close()
        raise
    destination.trace.keep()
    news, lifeline = os.pipe()
    recorder_pid = fork(lambda: _record(request, destination, gate, program.pid, news))
    gate.socket.close()
    close_inherited(2, lifeline, gate.library_fd, relay.fileno())
    status = relay.run(
        lambda: os.kill(recorder_pid, STOP_SIGNAL), lambda: os.kill(recorder_pid, _INTERRUPTED_SIGNAL)
    )
    relay.close()
    with contextlib.suppress(BrokenPipeError):
        ending = _RETURNED if os.WIFEXITED(status) else _DIED
        os.write(lifeline, _WAS_ASKED_TO_END if relay.was_asked_to_end else ending)
    _await_recorder(recorder_pid)
    end_as(status)


def _await_recorder(pid: int) -> None:
    """A signal that would end the program ends the recording. Another, some time later, ends the wait."""
    deadline_s = math.inf
    while not os.waitpid(pid, os.WNOHANG)[0]:
        if signal.sigwait({signal.SIGCHLD, STOP_SIGNAL, *ENDING_SIGNALS}) != signal.SIGCHLD:
            if time.monotonic() > deadline_s:
                return
            deadline_s = min(deadline_s, time.monotonic() + _PATIENCE_S)
            os.kill(pid, STOP_SIGNAL)


def _record(request: Request, destination: Destination, gate: Gate, pid: int, news: int) -> None:
    """The parent writes to news when the program has ended, and closes it by dying."""
    os.setsid()
    close_inherited(2, news, gate.socket.fileno(), destination.trace.fd)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < _MIN_DESCRIPTORS:
        destination.trace.discard()
        recording.say(f"The program runs untraced. Raise `ulimit -n` to at least {_MIN_DESCRIPTORS}.")
        return
    stops: list[int] = []
    for number in (STOP_SIGNAL, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, frame: stops.append(received))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP_SIGNAL, signal.SIGTERM, signal.SIGINT, signal.SIGCHLD])
    recording.prepare_recorder_process()

    from hiptrace.capture.launch.targets import Targets

    targets = Targets([], [pid], gate, may_join=True)

    from hiptrace.capture.dump.hang_watch import HangWatch
    from hiptrace.capture.recorder import Recorder

    recorder = Recorder(destination.trace, targets, request.options)
    recording.announce_snapshots(recorder, request)
    if request.gui:
        recording.open_viewer(destination.trace.path)

    def record_while(condition: Callable[[], bool]) -> bool:
        """False if the recording has run its course, or was told to stop."""
        while is_on := recorder.step() and not stops:
            if select.select([news], [], [], 0)[0] or not condition():
                break
        return is_on

    with contextlib.closing(HangWatch(recorder)) as watch:
        is_on = record_while((lambda: True) if request.quiet else _HangTeller(watch).tell_when_asked)
        hang = watch.take_report()
    has_program_ended = bool(select.select([news], [], [], 0)[0])
    ending = os.read(news, 1) if is_on else b""
    if recorder.flight:
        recorder.flight.expects_deaths = ending == _WAS_ASKED_TO_END
    if ending == _RETURNED:
        record_while(_Daemons(recorder, targets, request.quiet).are_awaited)
    if survivors := [str(each) for each in recorder.traced_processes if processes.is_alive(each)]:
        recorder.builder.note(f"Still running when the recording ended: {', '.join(survivors)}.")
    recorder.finish(_LOOKUP_WAIT_S)
    recording.explain_if_empty(recorder, request, is_attach=False)
    recorder.close()
    # The program's last words come before ours, unless the user asked to stop now or must know of a failure.
    if not has_program_ended and not stops and not recorder.failure:
        select.select([news], [], [])
    with contextlib.suppress(BrokenPipeError):
        if hang and ending in (_DIED, _WAS_ASKED_TO_END):
            recording.say(hang)
        try:
            recording.conclude(recorder, destination, request)
        except HiptraceError as error:
            recording.say(str(error))
        sys.stderr.flush()


class _HangTeller:
    """Shows the stacks of a program that hangs on after Ctrl+C, as Python does inside a runtime call."""

    def __init__(self, watch: HangWatch) -> None:
        self._watch, self._is_asked = watch, False

    def tell_when_asked(self) -> bool:
        """Always true."""
        self._is_asked |= signal.sigtimedwait([_INTERRUPTED_SIGNAL], 0) is not None
        if self._is_asked and (report := self._watch.take_report()):
            with contextlib.suppress(OSError):
                recording.say(report)
        if self._watch.look():
            self._is_asked = False
        return True


class _Daemons:
    """What a program has left running when it returns."""

    def __init__(self, recorder: Recorder, targets: Targets, is_quiet: bool) -> None:
        self._recorder, self._targets, self._may_announce = recorder, targets, not is_quiet
        self._began_s = time.monotonic()
        self._are_adopted = False

    def are_awaited(self) -> bool:
        """Those that use a GPU are. While there has been no kernel, any is given some time to begin."""
        waited_s = time.monotonic() - self._began_s
        pids = [
            pid for pid, source in self._recorder.traced_processes.items() if source.id_map.has_made_calls
        ]
        if not pids and waited_s < _DAEMON_START_S and not self._recorder.has_kernels:
            if not self._are_adopted:
                self._targets.adopt_orphans()
                self._are_adopted = True
            pids = self._targets.survivors()
        if pids and self._may_announce and waited_s > _SILENT_WAIT_S:
            self._may_announce = False
            recording.say(
                f"waiting for {', '.join(map(str, pids))}, which the program left running. Ctrl+C stops."
            )
        return bool(pids)
