"""Starting hiptrace's own helpers, none of which may outlive it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)


def fork(run: Callable[[], None]) -> int:
    """Runs it in a child that never returns to the caller's code."""
    if pid := os.fork():
        return pid
    try:
        run()
    except BaseException:
        import traceback

        traceback.print_exc()
    else:
        os._exit(0)
    finally:
        os._exit(1)


def close_inherited(*kept: int) -> None:
    """A helper that outlived the program must not hold its pipes open."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2} - {*kept, null}:
        os.dup2(null, fd)
    for fd in {int(name) for name in os.listdir("/proc/self/fd")} - {0, 1, 2, *kept}:  # noqa: PTH208
        with contextlib.suppress(OSError):
            os.close(fd)
