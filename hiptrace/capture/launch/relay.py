"""Makes hiptrace to signals and job control what its program is."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from hiptrace.capture import processes
from hiptrace.capture.children import close_inherited, die_with_parent, fork

ALL_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_STOP_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# Sending one of these discards a pending signal of the other sort.
_DISCARDED_BY: dict[int, set[signal.Signals]] = {signal.SIGCONT: _STOP_SIGNALS}
_DISCARDED_BY |= {number: {signal.SIGCONT} for number in _STOP_SIGNALS}
_SI_USER, _SI_QUEUE, _SIGINFO_BYTES, _RT_SIGQUEUEINFO = 0, -1, 128, 129
_PR_SET_DUMPABLE, _PR_SET_NAME = 4, 15
_SIGHTING = struct.Struct("iid")  # signal, sender, time
# A batch system signals a job's processes one by one.
_WITNESS_WAIT_S = 0.05
_MAX_SIGHTING_AGE_S = 2
_STOPPED_POLL_S = 0.02

_libc = ctypes.CDLL(None)


@dataclass(frozen=True)
class _Signal:
    number: int
    code: int
    sender: int
    siginfo: bytes
    """Whole, because Python's own leaves out the value that sigqueue sends."""


def _take_signal(*, wait: bool) -> _Signal | None:
    siginfo = ctypes.create_string_buffer(_SIGINFO_BYTES)
    if _libc.sigtimedwait(b"\xff" * 128, siginfo, None if wait else bytes(16)) < 0:
        return None
    number, code, sender = struct.unpack_from("i4xi4xi", siginfo)
    return _Signal(number, code, sender, siginfo.raw)


class Relay:
    """Make it with all signals blocked, before the program starts."""

    def __init__(self, pid: int, own_signal: int) -> None:
        """own_signal is meant for hiptrace, and is not passed on."""
        self._pid, self._own_signal = pid, own_signal
        self._witness = _Witness()
        self._ignored_senders = {os.getpid()}
        self.was_asked_to_end = False

    def run(self, on_own_signal: Callable[[], None], on_ending_signal: Callable[[], None]) -> int:
        """Until the program ends. Returns its wait status."""
        while True:
            first = _take_signal(wait=True)
            batch = [*filter(None, [first]), *iter(lambda: _take_signal(wait=False), None)]
            deadline_s = time.monotonic() + _WITNESS_WAIT_S
            while batch:
                taken = batch.pop(0)
                if taken.number == self._own_signal:
                    on_own_signal()
                else:
                    self._pass_on(taken, batch, deadline_s)
                if taken.number in ENDING_SIGNALS:
                    on_ending_signal()
            changed, status = os.waitpid(self._pid, os.WNOHANG | os.WUNTRACED)
            if changed and os.WIFSTOPPED(status):
                self._stop_with_program(os.WSTOPSIG(status))
            elif changed:
                return status

    def fileno(self) -> int:
        return self._witness.fileno()

    def close(self) -> None:
        self._witness.dismiss()

    def _pass_on(self, taken: _Signal, later: list[_Signal], deadline_s: float) -> None:
        is_about_a_child = taken.number == signal.SIGCHLD and taken.code > _SI_USER
        if is_about_a_child or taken.sender in self._ignored_senders:
            return
        self.was_asked_to_end |= taken.number in ENDING_SIGNALS
        # What went to the whole group has reached the program, unless that has moved to a group of its own.
        if self._witness.also_got(taken, later, deadline_s) and os.getpgid(self._pid) == os.getpgrp():
            return
        if taken.code == _SI_QUEUE:
            _libc.syscall(_RT_SIGQUEUEINFO, self._pid, taken.number, taken.siginfo)
        else:
            _libc.kill(self._pid, taken.number)

    def _stop_with_program(self, number: int) -> None:
        """The shell must see its job stop. A helper wakes us if the program goes on without us."""
        front = os.getpid()

        def wake_front() -> None:
            die_with_parent()
            close_inherited()
            while os.getppid() == front:
                if not processes.status_of(self._pid).get("State", "").startswith(("T", "t")):
                    os.kill(front, signal.SIGCONT)
                time.sleep(_STOPPED_POLL_S)

        waker = fork(wake_front)
        os.setpgid(waker, waker)
        self._ignored_senders = {front, waker}
        # Stopping would discard a SIGCONT that has already come.
        if signal.SIGCONT not in signal.sigpending():
            _take_default_action(number)
        os.kill(waker, signal.SIGKILL)
        os.waitpid(waker, 0)


class _Witness:
    """A second process in our group. A signal that it got too went to the group."""

    def __init__(self) -> None:
        self._reports, report = os.pipe()
        self._sightings: list[tuple[int, int, float]] = []
        front = os.getpid()

        def watch() -> None:
            die_with_parent()
            _libc.prctl(_PR_SET_NAME, b"signal-witness")  # `pkill hiptrace` means the front alone.
            close_inherited(report)
            while os.getppid() == front:
                if taken := _take_signal(wait=True):
                    os.write(report, _SIGHTING.pack(taken.number, taken.sender, time.monotonic()))

        self._pid = fork(watch)
        os.close(report)

    def fileno(self) -> int:
        return self._reports

    def also_got(self, taken: _Signal, later: list[_Signal], deadline_s: float) -> bool:
        """Or may have got it, and lost it to a later signal to the group before it could look."""
        oldest_s = time.monotonic() - _MAX_SIGHTING_AGE_S
        while True:
            state = processes.stat_of(self._pid)[0]
            while select.select([self._reports], [], [], 0)[0] and (data := os.read(self._reports, 4096)):
                self._sightings += _SIGHTING.iter_unpack(data)
            self._sightings = [each for each in self._sightings if each[2] > oldest_s]
            for sighting in self._sightings:
                if sighting[:2] == (taken.number, taken.sender):
                    self._sightings.remove(sighting)
                    return True
            seen = {number for number, _, _ in self._sightings}
            still_to_handle = {*signal.sigpending(), *(each.number for each in later)}
            if _DISCARDED_BY.get(taken.number, set()) & seen & still_to_handle:
                return True
            if state == b"T":  # The group was stopped, and we alone were continued.
                os.kill(self._pid, signal.SIGCONT)
            elif state != b"R" and time.monotonic() > deadline_s:
                return False
            time.sleep(0.002)

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _take_default_action(number: int) -> None:
    if number in ALL_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ALL_SIGNALS & {number})
    signal.pthread_sigmask(signal.SIG_BLOCK, ALL_SIGNALS)


def end_as(status: int) -> NoReturn:
    """With the program's exit status, or by the signal that it died by."""
    if os.WIFSIGNALED(status):
        _libc.prctl(_PR_SET_DUMPABLE, 0)  # Our core dump would replace the program's.
        _take_default_action(os.WTERMSIG(status))
        os._exit(128 + os.WTERMSIG(status))  # The first process of a container cannot signal itself.
    os._exit(os.WEXITSTATUS(status))
