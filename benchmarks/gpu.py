"""On an NVIDIA GPU: overhead beside Nsight Systems and torch.profiler, and times beside CUPTI's.

    python -m benchmarks.gpu [overhead] [accuracy] [stacks]

Each tool has a worker process of its own, and the workers take turns, so that all see the same machine.
"""

import contextlib
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Listener
from pathlib import Path

import numpy as np

from benchmarks.report import HIPTRACE, figure, heading, skipped
from hiptrace.analysis.core.stacks import operator_in, stack_of
from hiptrace.analysis.stats.figures import kernel_stats
from hiptrace.formats.discover.load import load
from hiptrace.trace.model import Kind, Status, Trace

ROUNDS_AND_STEPS = {"launch-bound GPT-2": (25, 12), "GPU-bound GPT-2": (5, 8)}
SAMPLED = "hiptrace --overhead 0.3"
MODELS = ("launch-bound GPT-2", "launch-bound Llama", "launch-bound ResNet-50")
PEER_WITH_STACKS = "torch.profiler with stacks"
_BUSY_DELAY_NS = 30_000


class Worker:
    def __init__(self, folder: Path, name: str, *prefix: str | Path) -> None:
        self._listener = Listener(str(folder / name.replace(" ", "_")))
        command = [*prefix, sys.executable, "-m", "benchmarks.gpu_workloads", self._listener.address]
        environment = os.environ | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TRANSFORMERS_VERBOSITY": "error",
        }
        # Graph replays stay one slice on NVIDIA, and XLA would put every kernel in one.
        environment["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
        )

    def connect(self) -> str:
        """Returns the card's name."""
        self._connection = self._listener.accept()
        return self._connection.recv()

    def run(self, *request: object) -> float:
        self._connection.send(request)
        return self._connection.recv()

    def finish(self) -> None:
        self._connection.send(None)
        self.process.wait()


@contextlib.contextmanager
def workers(folder: Path, prefixes: dict[str, list[str | Path]]) -> Iterator[tuple[str, dict[str, Worker]]]:
    started = {name: Worker(folder, name, *prefix) for name, prefix in prefixes.items()}
    try:
        yield [worker.connect() for worker in started.values()][0], started  # noqa: RUF015
    finally:
        for worker in started.values():
            if worker.process.poll() is None:
                os.killpg(worker.process.pid, signal.SIGKILL)


def _nsys() -> str | None:
    return shutil.which("nsys") or next(
        map(str, Path("/opt/nvidia").glob("*/*/host/target-linux-x64/nsys")), None
    )


def overhead(folder: Path) -> None:
    prefixes: dict[str, list[str | Path]] = {
        "untraced": [],
        "untraced again": [],
        "hiptrace": [*HIPTRACE, "run", "-q", "-o", folder / "all.hiptrace"],
        SAMPLED: [*HIPTRACE, "run", "-q", "--overhead", "0.3", "-o", folder / "sampled.hiptrace"],
        "torch.profiler": [],
    }
    if nsys := _nsys():
        prefixes["nsys"] = [
            nsys,
            "profile",
            "-t",
            "cuda",
            "-s",
            "none",
            "--cpuctxsw=none",
            "-o",
            folder / "nsys",
        ]
    with workers(folder, prefixes) as (card, team):
        for workload, (rounds, steps) in ROUNDS_AND_STEPS.items():
            times_s: dict[str, list[float]] = {name: [] for name in team}
            for _ in range(rounds):
                for name, worker in team.items():
                    times_s[name].append(worker.run(workload, steps, name * (name == "torch.profiler")))
            heading(f"{workload} step on {card}")
            _report_overhead(workload, times_s)
        team["hiptrace"].finish()
    trace = load([folder / "all.hiptrace"])
    is_timed = trace.events.status[trace.column("kind") == Kind.KERNEL] == Status.TIMED
    figure(f"kernels not timed, of {len(is_timed):,}", int((~is_timed).sum()), "", at_most=0)


def _report_overhead(workload: str, times_s: dict[str, list[float]]) -> None:
    base_s = statistics.median(times_s["untraced"] + times_s["untraced again"])
    added = {name: 100 * (statistics.median(each) / base_s - 1) for name, each in times_s.items()}
    figure("untraced step", base_s * 1e3, "ms")
    figure("noise: two untraced workers differ by", abs(added["untraced"] - added["untraced again"]), "%")
    peers = {name: added[name] for name in ("torch.profiler", "nsys") if name in added}
    if "nsys" not in peers:
        skipped("nsys adds", "it is not installed")
    for name, percent in peers.items():
        figure(f"{name} adds", percent, "%")
    best = min(peers.items(), key=lambda peer: peer[1])
    is_launch_bound = workload.startswith("launch")
    figure(
        "hiptrace adds", added["hiptrace"], "%", beside=best, at_most=best[1] / 2 if is_launch_bound else 2
    )
    figure(f"{SAMPLED} adds", added[SAMPLED], "%", beside=best, at_most=best[1] / 2)


def _kernels(trace: Trace) -> dict[str, tuple[np.ndarray, bool]]:
    """By short name: the durations, and whether most launches had to queue."""
    events, names = trace.events, trace.column("name")
    is_kernel = (trace.column("kind") == Kind.KERNEL) & (events.status == Status.TIMED)
    short = np.array([name.short for name in trace.names])[names]
    found = {}
    for name in np.unique(short[is_kernel]):
        own = events[is_kernel & (short == name)]
        is_busy = np.median(own.gpu_start_ns - own.call_end_ns) > _BUSY_DELAY_NS
        found[str(name)] = (own.gpu_end_ns - own.gpu_start_ns, bool(is_busy))
    return found


def _report_accuracy(ours: Trace, cupti: Trace) -> None:
    mine, theirs = _kernels(ours), _kernels(cupti)
    counts = [{name: len(each[0]) for name, each in side.items()} for side in (mine, theirs)]
    differing = sorted({name for name, _ in counts[0].items() ^ counts[1].items()})
    figure(f"kernels whose name or count differs, of {len(theirs)}", len(differing), "", at_most=0)
    for name in differing[:4]:
        print(f"    {counts[0].get(name, 0)} against {counts[1].get(name, 0)}: {name[:150]}")
    for is_busy, title in ((True, "busy"), (False, "idle")):
        errors = []
        for name in (name for name in mine.keys() & theirs.keys() if mine[name][1] == is_busy):
            true_us = np.median(theirs[name][0]) / 1e3
            error_us = np.median(mine[name][0]) / 1e3 - true_us
            errors.append(
                (abs(error_us) / (max(0.5, 0.02 * true_us) if is_busy else 2), error_us, true_us, name)
            )
        if errors:
            missed = sorted((each for each in errors if each[0] > 1), reverse=True)
            figure(
                f"{title} stream: median error of {len(errors)} kernels",
                np.median([e[1] for e in errors]),
                "us",
            )
            figure(f"{title} stream: kernels out of tolerance", len(missed), "", at_most=0)
            for _, error_us, true_us, name in missed[:4]:
                print(f"    {error_us:+.2f} us on {true_us:.2f}: {name[:110]}")


def accuracy(folder: Path) -> None:
    names = [*ROUNDS_AND_STEPS, "busy spin", "idle spin", "four streams", "torch.compile", "CuPy", "JAX"]
    sampled = [*HIPTRACE, "run", "-q", "--paused", "--overhead", "0.3", "-o", folder / "estimate.hiptrace"]
    with workers(folder, {"judged": [], "estimated": sampled}) as (card, team):
        # CUPTI slows a process for good once it has been on, so it goes last, on the same kernels.
        for tracer, suffix in (("hiptrace", "hiptrace"), ("torch.profiler", "json")):
            for name in names:
                team["judged"].run(name, 10, tracer, folder / f"{name}.{suffix}")
        team["judged"].run("GPU-bound GPT-2", 100, "torch.profiler", folder / "exact.json")
        team["estimated"].run("GPU-bound GPT-2", 100, "resume")
        team["estimated"].finish()
    for name in names:
        heading(f"{name} against CUPTI on {card}")
        _report_accuracy(load([folder / f"{name}.hiptrace"]), load([folder / f"{name}.json"]))
    heading(f"{SAMPLED}, 100 GPU-bound steps, against CUPTI on {card}")
    estimates = {row.name: row.total_ns for row in kernel_stats(load([folder / "estimate.hiptrace"]))}
    errors = [
        estimates.get(row.name, 0) / row.total_ns - 1 for row in kernel_stats(load([folder / "exact.json"]))
    ]
    figure("worst error in the ten largest totals", 100 * max(map(abs, errors[:10])), "%", at_most=3)


def _operator_launches(trace: Trace) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]]:
    """Kernels' launches and GPU time, by their name and innermost operator."""
    launches, time_ns, events = Counter[tuple[str, str]](), Counter[tuple[str, str]](), trace.events
    totals_ns = np.bincount(events.op, events.gpu_end_ns - events.gpu_start_ns, len(trace.ops))
    for op, count, total_ns in zip(
        trace.ops, np.bincount(events.op, minlength=len(trace.ops)), totals_ns, strict=True
    ):
        if op["kind"] == Kind.KERNEL:
            operator = operator_in(trace, stack_of(trace, op))
            key = trace.names[op["name"]].short, operator.function if operator else ""
            launches[key] += int(count)
            time_ns[key] += int(total_ns)
    return launches, time_ns


def _report_operators(ours: Trace, theirs: Trace) -> None:
    (launches, time_ns), (their_launches, _) = _operator_launches(ours), _operator_launches(theirs)
    named_ns = sum(total_ns for (_, operator), total_ns in time_ns.items() if operator)
    figure("kernel time that has an operator", 100 * named_ns / time_ns.total(), "%", at_least=99)
    differing = launches - their_launches
    differing_ns = sum(time_ns[key] * count / launches[key] for key, count in differing.items())
    figure("whose operator is torch.profiler's", 100 - 100 * differing_ns / time_ns.total(), "%", at_least=99)
    for (kernel, operator), count in differing.most_common(4):
        others = [each for name, each in their_launches - launches if name == kernel]
        print(f"    {count} of {kernel[:60]}: {operator} against {others}")


def stacks(folder: Path) -> None:
    paths = {name: folder / f"{name}.hiptrace" for name in ("hiptrace", "hiptrace --no-stacks")}
    prefixes = {name: [*HIPTRACE, "run", "-q", "-o", path, *name.split()[1:]] for name, path in paths.items()}
    with workers(folder, {"untraced": [], "untraced again": [], **prefixes, PEER_WITH_STACKS: []}) as (
        card,
        team,
    ):
        for model in MODELS:
            times_s = [
                [worker.run(model, 10, name * (name == PEER_WITH_STACKS)) for name, worker in team.items()]
                for _ in range(7)
            ]
            step_s = dict(zip(team, np.median(times_s, axis=0), strict=True))
            heading(f"{model} step on {card}")
            figure("untraced step", (base_s := step_s.pop("untraced")) * 1e3, "ms")
            for name, seconds in step_s.items():
                figure(f"{name} adds", 100 * (seconds / base_s - 1), "%")
        for name in paths:
            team[name].finish()
        for model in MODELS:
            team["untraced"].run(model, 3, "hiptrace", folder / f"{model}.hiptrace")
            team[PEER_WITH_STACKS].run(model, 3, PEER_WITH_STACKS, folder / f"{model}.json")
    for model in MODELS:
        heading(f"{model} against torch.profiler on {card}")
        _report_operators(load([folder / f"{model}.hiptrace"]), load([folder / f"{model}.json"]))
    launches = int((load([paths["hiptrace"]]).column("kind") == Kind.KERNEL).sum())
    with_stacks, without = (path.stat().st_size / launches for path in paths.values())
    heading(f"The trace of all three, with {launches:,} launches")
    figure("stacks add to each launch", with_stacks - without, "B", beside=("to", without), at_most=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["overhead", "accuracy", "stacks"]:
            {"overhead": overhead, "accuracy": accuracy, "stacks": stacks}[part](Path(scratch))
