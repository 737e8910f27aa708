"""Prints each figure of a benchmark beside its peer or floor, and its target."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HIPTRACE = [sys.executable, "-m", "hiptrace"]


def heading(title: str) -> None:
    print(f"\n{title} ({len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f})", flush=True)


def figure(
    what: str,
    value: float,
    unit: str,
    *,
    beside: tuple[str, float] | None = None,
    at_most: float | None = None,
    at_least: float | None = None,
) -> bool:
    """beside is a peer or a floor, in the same unit. Returns whether the target, if any, was met."""
    is_met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    peer = f"{beside[0]} {_amount(beside[1], unit)}" if beside else ""
    bounds = {"<=": at_most, ">=": at_least}
    target = ", ".join(f"{sign} {_amount(to, unit)}" for sign, to in bounds.items() if to is not None)
    verdict = f"target {target}: {'met' if is_met else 'MISSED'}" if target else ""
    print(f"  {what:<52} {_amount(value, unit):>14}   {peer:<32} {verdict}".rstrip(), flush=True)
    return is_met


def skipped(what: str, reason: str) -> None:
    print(f"  {what:<52} skipped: {reason}", flush=True)


def _amount(value: float, unit: str) -> str:
    return f"{value:{',.0f' if abs(value) >= 100 else '.3g'}} {unit}".rstrip()


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float


# A child's peak memory starts from its parent's, so a small process must stand between it and the benchmark.
_MEASURE = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=out)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure(*command: str | Path) -> Cost:
    """Runs a command, such as `measure(*HIPTRACE, "stats", path)`, which must succeed."""
    with tempfile.NamedTemporaryFile("r") as result:
        run = subprocess.run([sys.executable, "-Sc", _MEASURE, result.name, *command], capture_output=True)
        if run.returncode:
            raise RuntimeError(f"{command} failed: {run.stderr.decode(errors='replace')}")
        return Cost(*map(float, result.read().split()))
