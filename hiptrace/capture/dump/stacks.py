"""Reads the stacks of one process, and stops as few of its threads as that takes."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import Literal

from hiptrace.capture import processes
from hiptrace.capture.dump import python_stacks
from hiptrace.capture.dump.model import Frame, Process, Thread
from hiptrace.capture.dump.python_stacks import PythonStack
from hiptrace.capture.dump.runtime_call import HOOKS, runtime_call
from hiptrace.capture.dump.unwinder import NativeStack, Unwinder
from hiptrace.capture.inject import threads, turns
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.inject.ptrace import Hold, Registers
from hiptrace.capture.inject.stub import Stub
from hiptrace.symbols.owners import INTERPRETER

MAX_HOLD_S = 5
_STATES = {"R": "running", "S": "sleeping", "D": "in the kernel", "T": "stopped", "t": "stopped"}
_UNREAD = NativeStack([], is_whole=False)


class _Rest:
    """Where a thread that is not running stands. The kernel tells that without a stop."""

    def __init__(self, pid: int, tid: int) -> None:
        self._pid, self._tid = pid, tid
        self._seen = self._look()

    def _look(self) -> tuple[str | None, list[bytes]]:
        status = processes.status_of(self._pid, f"task/{self._tid}/status")
        call = processes.read_proc(self._pid, f"task/{self._tid}/syscall")
        return status.get("voluntary_ctxt_switches"), call.split()

    @property
    def registers(self) -> Registers | None:
        """The stack pointer and the instruction pointer alone."""
        words = self._seen[1]
        return Registers(rsp=int(words[-2], 16), rip=int(words[-1], 16)) if len(words) > 2 else None

    def has_lasted(self) -> bool:
        return self._look() == self._seen


def read_stacks(process: Process) -> None:
    """Fills in its threads and notes. Call it in a helper, which dies if it holds a thread for too long."""
    pid = process.pid
    with contextlib.closing(Memory.open(pid)) as memory:
        unwinder = Unwinder(pid, memory)
        with _turn_at(pid):
            found = sorted(threads.survey(pid), key=lambda each: (each.tid != pid, each.tid))
            native, python = _unwind_all(pid, found, unwinder, memory)
        living = set(processes.tids_of(pid))
        process.threads = [
            _described(
                each, native.get(each.tid, _UNREAD), python.get(each.own_tid, PythonStack()), unwinder, memory
            )
            for each in found
            if each.tid in native or each.tid in living
        ]
    if any(python_stacks.runs_python(each.frames) for each in process.threads):
        process.notes.append("Its Python frames could not be read, so the interpreter's own are shown.")
    if any(not each.frames for each in process.threads) and (obstacle := processes.injection_obstacle(pid)):
        process.notes.append(f"Its running threads could not be read: {obstacle}")


def _described(
    thread: threads.Thread, native: NativeStack, python: PythonStack, unwinder: Unwinder, memory: Memory
) -> Thread:
    frames = [frame for address in native.addresses for frame in _frames_at(address, unwinder)]
    gil: Literal["", "holds", "waits"] = "holds" if python.holds_gil else ""
    if not gil and python_stacks.waits_for_gil(frames):
        gil = "waits"
    if python.evaluations:
        frames = python_stacks.merged(frames, python, is_whole=native.is_whole)
    return Thread(
        thread.tid,
        python.name or thread.status["Name"],
        _STATES.get(thread.status["State"][0], "running"),
        runtime_call(native.addresses, unwinder, memory),
        gil,
        [frame for frame in frames if not HOOKS.fullmatch(frame.binary)],
        native.is_whole,
    )


def _frames_at(address: int, unwinder: Unwinder) -> list[Frame]:
    """The lines of the C library, of Python and of the hooks take long to read, and tell a user nothing."""
    binary = unwinder.binary_at(address)
    is_plumbing = not binary or (
        binary.name.startswith(("libc.so", "ld-linux"))
        or binary.path.parent.name == "lib-dynload"
        or INTERPRETER.fullmatch(binary.name)
        or HOOKS.fullmatch(binary.name)
    )
    return unwinder.frames_at(address, with_lines=not is_plumbing)


@contextlib.contextmanager
def _turn_at(pid: int) -> Iterator[None]:
    """Without one, the threads that need no stop can still be read."""
    lock_fd = turns.open_lock(pid)
    try:
        turns.await_turn(lock_fd, MAX_HOLD_S)
        yield
    finally:
        os.close(lock_fd)


@contextlib.contextmanager
def _signals_put_off() -> Iterator[None]:
    """To end between a stop and its making good would leave the program with a failed system call."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _unwind_all(
    pid: int, found: list[threads.Thread], unwinder: Unwinder, memory: Memory
) -> tuple[dict[int, NativeStack], dict[int, PythonStack]]:
    """Both stacks of a thread are of one moment: it was stopped, or has been seen not to wake."""
    native: dict[int, NativeStack] = {}
    resting: dict[int, _Rest] = {}
    for thread in found:
        rest = _Rest(pid, thread.tid)
        if registers := rest.registers:
            stack = unwinder.unwind(registers)
            if rest.has_lasted():
                native[thread.tid] = stack
                # One that is stuck in the kernel would not stop.
                if stack.is_whole or thread.activity == threads.Activity.IN_KERNEL:
                    resting[thread.tid] = rest
    wanted = [each.tid for each in found if each.tid not in resting]
    with _signals_put_off(), Hold(MAX_HOLD_S) as hold:
        while True:
            for stopped in list(threads.stop(hold, Stub(pid, memory), wanted)):
                native[stopped.tid] = unwinder.unwind(stopped.found)
            python = python_stacks.read_python_stacks(pid, memory)
            wanted = [
                each.tid
                for each in found
                if each.own_tid in python and each.tid in resting and not resting[each.tid].has_lasted()
            ]
            if not wanted:
                return native, python
            for tid in wanted:
                del resting[tid], native[tid]
