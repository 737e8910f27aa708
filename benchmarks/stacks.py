"""What a stack adds to a launch, and what many of them cost to read: `python -m benchmarks.stacks`."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import hiptrace
from benchmarks.report import HIPTRACE, figure, heading, measure
from tests import rig

PROGRAMS = Path(__file__).parent / "programs"
ROUNDS, DISTINCT_STACKS = 21, 100_000


def added_ns(folder: Path, *program: str | Path) -> tuple[float, float]:
    """With stacks and without, in two processes that take turns. Also returns the launch without."""
    pipe, run = subprocess.PIPE, [*HIPTRACE, "run", "-q", "--force", "--no-timing"]
    commands = [[*run, "-o", folder / "with"], [*run, "--no-stacks", "-o", folder / "without"]]
    launchers = [subprocess.Popen([*each, *program], stdin=pipe, stdout=pipe, text=True) for each in commands]

    def cost_ns(launcher: subprocess.Popen[str]) -> float:
        print(file=launcher.stdin, flush=True)
        return float(launcher.stdout.readline())

    turns = [[*map(cost_ns, launchers)] for _ in range(ROUNDS)]
    for launcher in launchers:
        launcher.communicate()
    return statistics.median(one - other for one, other in turns), statistics.median(
        each[1] for each in turns
    )


def launches(folder: Path) -> None:
    driver, source = folder / "libcuda.so.1", PROGRAMS / "stack_cost.c"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", rig.ROOT / "tests/nvidia/driver.c", "-o", driver], check=True
    )
    subprocess.run(["cc", "-O2", source, driver, "-o", folder / "plain"], check=True)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, driver, "-o", folder / "deep.so"], check=True)
    heading("What a known stack adds to a launch")
    for title, program, most_ns in (
        ("a plain C program", [folder / "plain"], 60),
        (
            "30 Python and 65 native frames",
            [sys.executable, PROGRAMS / "stack_cost.py", folder / "deep.so"],
            400,
        ),
    ):
        more_ns, without_ns = added_ns(folder, *program)
        figure(title, more_ns, "ns", beside=("to", without_ns), at_most=most_ns)


def many(folder: Path) -> None:
    trace, tree = folder / "many.hiptrace", rig.SAMPLES / "python" / "launch_tree.py"
    command = [*HIPTRACE, "run", "-q", "-o", trace, sys.executable, tree, rig.HIP_6.sample("libcall_tree.so")]
    step = f"[library.spell(number, 17) for number in range(1, {DISTINCT_STACKS} + 1)]"
    environment = rig.HIP_6.environment(ns_per_group=1)
    subprocess.run(command, input=step, text=True, env=environment, check=True, stdout=subprocess.DEVNULL)
    heading(f"{DISTINCT_STACKS:,} launches, each with a stack of its own")
    figure("dropped", hiptrace.open(trace).summary().accounts.dropped, "", at_most=0)
    figure("on disk, for each", trace.stat().st_size / DISTINCT_STACKS, "B")
    _time_answers(folder, trace)
    heading("The PyTorch sample")
    _time_answers(folder, rig.SAMPLES / "pytorch" / "starved.hiptrace")


def _time_answers(folder: Path, trace: Path) -> None:
    for words in ("stats", "stats --by site", "stats --by line", "stats --by operator --in a", "advise"):
        figure(words, measure(*HIPTRACE, *words.split(), trace).wall_s, "s")
    figure("flame", measure(*HIPTRACE, "flame", trace, "--force", "-o", folder / "flame.svg").wall_s, "s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        launches(Path(scratch))
        many(Path(scratch))
