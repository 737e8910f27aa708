"""Times `hiptrace.range`, untraced and traced: `python -m benchmarks.annotations`."""

import contextlib
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import hiptrace
from benchmarks.report import figure, heading

CALLS = 20_000


def empty_block() -> None:
    with contextlib.nullcontext("step"):
        pass


def ranged_block() -> None:
    with hiptrace.range("step"):
        pass


def cost_ns(function: Callable[[], None]) -> float:
    return min(timeit.repeat(function, number=CALLS, repeat=7)) / CALLS * 1e9


def report(title: str) -> None:
    heading(title)
    figure("with hiptrace.range", cost_ns(ranged_block), "ns", beside=("nullcontext", cost_ns(empty_block)))
    figure("a decorated function", cost_ns(hiptrace.range("step")(lambda: None)), "ns")
    figure("hiptrace.mark", cost_ns(lambda: hiptrace.mark("step")), "ns")


if __name__ == "__main__":
    report("Never traced")
    with tempfile.TemporaryDirectory() as folder, hiptrace.record(Path(folder, "ranges.hiptrace")):
        report("While recording")
    report("After a recording")
