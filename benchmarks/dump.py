"""Times `hiptrace dump`: `python -m benchmarks.dump [PYTHON]`, where PYTHON is one that has PyTorch."""

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import HIPTRACE, figure, heading, measure, skipped
from tests import rig

MOST_S, RANKS = 2, 64
TRAINING = """
import torch

class Stuck(torch.autograd.Function):
    forward = staticmethod(lambda context, values: values * 2)
    backward = staticmethod(lambda context, gradient: input("ready\\n"))

model = torch.nn.TransformerEncoderLayer(256, 4)
Stuck.apply(model(torch.randn(64, 8, 256))).sum().backward()
"""


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[str]:
    """Gives the pid of a program that has printed its first line."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=rig.HIP_6.environment()) as program:
        try:
            program.stdout.readline()
            yield str(program.pid)
        finally:
            program.kill()


def dump_s(*pids: str) -> float:
    return statistics.median(measure(*HIPTRACE, "dump", *pids).wall_s for _ in range(5))


def main(python_with_torch: str | None = None) -> bool:
    heading("hiptrace dump, the median of five")
    with running(rig.HIP_6.sample("steps")) as pid:
        met = [figure("a C++ program with DWARF", dump_s(pid), "s", at_most=MOST_S)]
    if python_with_torch:
        with running(python_with_torch, "-c", TRAINING) as pid:
            met.append(figure("PyTorch, in a backward pass", dump_s(pid), "s", at_most=MOST_S))
    else:
        skipped("PyTorch, in a backward pass", "name a Python that has it")
    with contextlib.ExitStack() as stack:
        tree = (sys.executable, rig.SAMPLES / "python" / "call_tree.py", "1", "30")
        pids = [stack.enter_context(running(*tree)) for _ in range(RANKS)]
        figure(f"{RANKS} Python processes", dump_s(*pids), "s")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:2]))
