"""One first attach to a fresh canary, perhaps with hiptrace killed or stopped on the way."""

import contextlib
import os
import signal
import time
from pathlib import Path

import psutil

from tests import rig

CANARY = rig.BUILD / "canary"


def _is_entered(pid, threads):
    """Whether a thread is being held or has been added."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    with contextlib.suppress(OSError):
        return len(tasks) > threads or any(
            "TracerPid:\t0" not in (each / "status").read_text() for each in tasks
        )
    return True


def _signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _strike(tracer, canary, random, number):
    if random.random() < 0.25:
        time.sleep(random.uniform(0, 0.4))
    else:
        # An attach is mostly start-up, so most strikes aim at its milliseconds in the process.
        threads, deadline_s = psutil.Process(canary.pid).num_threads(), time.monotonic() + 2
        while not _is_entered(canary.pid, threads) and time.monotonic() < deadline_s:
            pass
        time.sleep(random.choice([0, random.uniform(0, 0.002), random.uniform(0, 0.06)]))
    victims = [tracer.pid]
    if random.random() < 0.7:
        with contextlib.suppress(OSError):
            tasks = Path(f"/proc/{tracer.pid}/task").iterdir()
            victims[:0] = [int(pid) for task in tasks for pid in (task / "children").read_text().split()]
    _signal_all(victims, number)
    return victims


def attach_once(lab, random, strike=None):
    """Raises if the canary notices anything. strike is a signal for hiptrace."""
    arguments = random.choice([[], ["registers"], [lab.runtime.sample("libalpha.so"), 2]])
    canary = lab.start(rig.built(CANARY), *arguments).ready()
    tracer = lab.hiptrace("attach", canary.pid, "--duration=0.05", "--force", "-qo", lab.output)
    stopped = []
    if strike is None:
        tracer.finish()
    else:
        victims = _strike(tracer, canary, random, strike)
        if strike == signal.SIGSTOP and random.random() < 0.5:
            time.sleep(random.choice([0.05, 2.5]))  # The second is longer than the process waits.
            _signal_all(victims, signal.SIGCONT)
            tracer.finish()
        elif strike == signal.SIGSTOP:
            stopped = victims
        elif random.random() < 0.5:
            lab.hiptrace("attach", canary.pid, "--duration=0.05", "--force", "-qo", lab.output).finish()
    try:
        assert canary.finish().output.startswith("intact"), canary.output
    finally:
        _signal_all(stopped, signal.SIGKILL)
    tracer.kill()
    return canary.output.strip()
