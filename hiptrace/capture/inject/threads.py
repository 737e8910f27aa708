"""The threads of a process: which will not notice a stop, and holding them out of code that is changed."""

from __future__ import annotations

import bisect
import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from hiptrace.capture import processes
from hiptrace.capture.inject import syscalls
from hiptrace.capture.inject.errors import NotNowError
from hiptrace.capture.inject.ptrace import Hold, StoppedThread
from hiptrace.capture.inject.stub import Stub

JUMP_BYTES = 5
_COLLECTOR_NAME = "hiptrace"
_MAX_FREEZE_S = 0.3


class Activity(IntEnum):
    """From the least disturbed by a stop to the most."""

    OURS = 0
    WAITING = 1
    READING = 2
    RUNNING = 3
    IN_FRAGILE_CALL = 4
    """Asleep in a call that a stop cuts short, and that hiptrace must then make good."""
    IN_KERNEL = 5
    """It would not stop until its call is done."""


@dataclass(frozen=True)
class Thread:
    tid: int
    activity: Activity
    status: dict[str, str]

    @property
    def own_tid(self) -> int:
        """As the process itself numbers it."""
        return int(self.status.get("NSpid", str(self.tid)).split()[-1])


def survey(pid: int) -> list[Thread]:
    """Those that run the program's code, the least disturbed by a stop first."""
    threads = []
    for tid in processes.tids_of(pid):
        status = processes.status_of(pid, f"task/{tid}/status")
        # The workers of io_uring live in the kernel.
        if status and status["State"][0] not in "ZX" and not status["Name"].startswith("iou-"):
            threads.append(Thread(tid, _activity(pid, tid, status), status))
    return sorted(threads, key=lambda thread: thread.activity)


def _activity(pid: int, tid: int, status: dict[str, str]) -> Activity:
    state, call = (
        status["State"][0],
        processes.read_proc(pid, f"task/{tid}/syscall").partition(b" ")[0].strip(),
    )
    if state not in "SD" or call in (b"running", b"-1"):
        return Activity.RUNNING
    number = int(call or -1)  # Only who may trace it can read that.
    if state == "D":
        return Activity.IN_KERNEL
    if number in syscalls.UNDISTURBED:
        return Activity.OURS if status["Name"] == _COLLECTOR_NAME else Activity.WAITING
    return Activity.READING if number in syscalls.READS else Activity.IN_FRAGILE_CALL


def stop(hold: Hold, stub: Stub, tids: Sequence[int]) -> Iterator[StoppedThread]:
    for thread in hold.stop(tids):
        stub.make_good(thread)
        yield thread


@contextlib.contextmanager
def frozen(pid: int, stub: Stub, functions: Sequence[int], servant_tid: int) -> Iterator[None]:
    """While it lasts, no thread is inside the first bytes of the functions.

    A thread that is asleep in a call is not there, and is left alone if it would notice a stop.
    """
    starts = sorted(functions)

    def is_in_the_way(thread: StoppedThread) -> bool:
        before = bisect.bisect_left(starts, thread.found.rip)
        return bool(before) and thread.found.rip - starts[before - 1] < JUMP_BYTES

    deadline_s = time.monotonic() + _MAX_FREEZE_S
    untraceable: set[int] = set()
    with Hold() as hold:
        while True:
            others = [
                each for each in survey(pid) if each.own_tid != servant_tid and each.tid not in hold.threads
            ]
            wanted = [
                each.tid
                for each in others
                if each.activity == Activity.RUNNING
                or (each.activity < Activity.RUNNING and each.tid not in untraceable)
            ]
            if not wanted:
                break
            if time.monotonic() > deadline_s and untraceable.intersection(wanted):
                raise NotNowError(f"its threads cannot be stopped: {processes.explain_denial(pid)}")
            stopped = list(stop(hold, stub, wanted))
            untraceable |= set(wanted) - hold.threads.keys()
            for thread in filter(is_in_the_way, stopped):
                if not thread.is_only_interrupted:
                    raise NotNowError(f"it is stopped. Let it go on first: `kill -CONT {pid}`.")
                hold.release(thread.tid)
        yield
