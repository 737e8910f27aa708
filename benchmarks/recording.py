"""What recording costs, on AMD's real runtimes over the virtual GPU.

    python -m benchmarks.recording [launch] [shapes] [flood] [startup] [attach]

Host costs are the launching thread's CPU time, with the other threads on other cores.
 The virtual GPU says nothing of real hardware's latencies.
"""

import contextlib
import functools
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.report import HIPTRACE, figure, heading
from hiptrace.analysis.stats.summary import summarise
from hiptrace.trace.reader import TraceReader, read_trace
from tests import rig

ROUNDS = 15
MANY_KERNELS = 20_000
PROGRAM = Path(__file__).parent / "programs" / "launch_cost.hip"
BUILT = rig.BUILD / "benchmarks"
SHAPES = {
    "32 streams": {"streams": 32},
    "512 streams": {"streams": 512},
    "16 threads": {"threads": 16},
    "8 devices": {"threads": 8, "devices": 8},
    "20,000 kernels": {"kernels": MANY_KERNELS},
    "a wait after every launch": {"waits": 1},
}


def _hipcc(*arguments: str | Path) -> None:
    command = ["hipcc", "-std=c++17", "-O2", "-g", "-w", "--offload-arch=gfx90a", *arguments]
    subprocess.run(command, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)


@functools.cache
def built(runtime: rig.Runtime) -> Path:
    BUILT.mkdir(exist_ok=True)
    program, compiled = BUILT / f"launch_cost-{runtime}", BUILT / "launch_cost.o"
    _hipcc("-fPIC", "-c", PROGRAM, "-o", compiled)
    link = [f"-L{runtime.libraries}", "-lamdhip64", "-Wl,--allow-shlib-undefined"]
    subprocess.run(["c++", compiled, "-o", program, *link], check=True)
    return program


def build_many_kernels() -> None:
    source, module = BUILT / "many.hip", BUILT / "many.hsaco"
    if not module.exists():
        kernels = (f'extern "C" __global__ void kernel_{n}(int*) {{}}\n' for n in range(MANY_KERNELS))
        source.write_text("#include <hip/hip_runtime.h>\n" + "".join(kernels))
        _hipcc("--genco", "-g0", source, "-o", module)


class Launcher:
    def __init__(self, runtime: rig.Runtime, *prefix: str | Path, **shape: int) -> None:
        shape = {"streams": 1, "threads": 1, "devices": 1, "kernels": 1, "waits": 0} | shape
        self.process = subprocess.Popen(
            [*prefix, *runtime.host(built(runtime)), *map(str, shape.values())],
            env=runtime.environment(count=shape["devices"], ns_per_group=100, barrier_ns=100),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = int(self.process.stdout.readline())

    def start(self, mode: str, launches: int) -> None:
        print(mode, launches, file=self.process.stdin, flush=True)

    def cost_ns(self, mode: str, launches: int) -> float:
        self.start(mode, launches)
        return float(self.process.stdout.readline())

    def close(self) -> None:
        self.process.communicate()


def _traced(output: Path, *options: str) -> list[str | Path]:
    return [*HIPTRACE, "run", "-q", "--force", "-o", output, *options]


def added_ns(
    contenders: dict[str, tuple[Launcher, str]], launches: int, rounds: int = ROUNDS
) -> dict[str, float]:
    """What each adds to the first, which itself is given whole. They take turns."""
    costs = [[each.cost_ns(mode, launches) for each, mode in contenders.values()] for _ in range(rounds + 1)][
        1:
    ]
    for launcher in {each for each, _ in contenders.values()}:
        launcher.close()
    return {
        name: statistics.median(turn[index] - turn[0] * bool(index) for turn in costs)
        for index, name in enumerate(contenders)
    }


def launch(folder: Path) -> None:
    for runtime in reversed(rig.RUNTIMES):
        detached = Launcher(runtime)
        with attached(detached.pid, folder / "detached"):
            detached.cost_ns("plain", 1000)
        cost = added_ns(
            {
                "untraced": (Launcher(runtime), "plain"),
                "untraced again": (Launcher(runtime), "plain"),
                "pair": (Launcher(runtime), "pair"),
                "bound": (
                    Launcher(runtime),
                    {rig.HIP_6: "bound", rig.HIP_7: "reported"}.get(runtime, "pair"),
                ),
                "hook": (Launcher(runtime, *_traced(folder / "hook", "--no-timing")), "plain"),
                "timed": (Launcher(runtime, *_traced(folder / "timed")), "plain"),
                "detached": (detached, "plain"),
            },
            20_000,
        )
        heading(f"Host time of a launch on HIP {runtime}")
        untraced, pair = ("untraced launch", cost["untraced"]), ("hipEventRecord pair", cost["pair"])
        figure("noise: two untraced processes differ by", abs(cost["untraced again"]), "ns")
        figure("the hook alone adds (--no-timing)", cost["hook"], "ns", beside=untraced, at_most=150)
        target = {rig.HIP_6: 0.75 * cost["pair"], rig.HIP_7: 0.5 * cost["pair"]}.get(runtime)
        figure("a timed launch adds", cost["timed"], "ns", beside=pair, at_most=target)
        if runtime != rig.HIP_5:
            figure("  of which the runtime's own, with no tracer", cost["bound"], "ns")
        figure("left after detach", cost["detached"], "ns", beside=untraced, at_most=20)
        askers = {"untraced": Launcher(runtime), "traced": Launcher(runtime, *_traced(folder / "question"))}
        cost = added_ns({name: (each, "question") for name, each in askers.items()}, 200_000)
        untraced = ("untraced hipGetDevice", cost["untraced"])
        figure("a hooked call that is not recorded adds", cost["traced"], "ns", beside=untraced, at_most=60)


def shapes(folder: Path) -> None:
    heading("Host time that a timed launch adds on HIP 6.3.3, in other shapes")
    built(rig.HIP_6)
    build_many_kernels()
    for title, shape in SHAPES.items():
        contenders = {
            "untraced": (Launcher(rig.HIP_6, **shape), "plain"),
            "pair": (Launcher(rig.HIP_6, **shape), "pair"),
            "timed": (Launcher(rig.HIP_6, *_traced(folder / "shape"), **shape), "plain"),
        }
        cost = added_ns(contenders, 2_000 if "waits" in shape else 24_000, 7)
        pair = ("hipEventRecord pair", cost["pair"])
        figure(title, cost["timed"], "ns", beside=pair, at_most=0.75 * cost["pair"])
        accounts = summarise(read_trace(folder / "shape")).accounts
        if accounts.timed != accounts.launched:
            figure(
                f"  not timed, of {accounts.launched:,}", accounts.launched - accounts.timed, "", at_most=0
            )


def flood(folder: Path) -> None:
    heading("5 M launches on HIP 6.3.3")
    launcher = Launcher(rig.HIP_6, *_traced(folder / "flood"))
    family = psutil.Process(launcher.process.pid).children()
    program, recorder = (
        psutil.Process(launcher.pid),
        max(family, key=lambda each: each.memory_info().rss * (each.pid != launcher.pid)),
    )
    began_s, recorder_began_s = time.perf_counter(), sum(recorder.cpu_times()[:2])
    resident_mib = []
    for _ in range(5):
        launcher.cost_ns("plain", 1_000_000)
        resident_mib.append([each.memory_info().rss / 2**20 for each in (program, recorder)])
    figure("rate", 5 / (time.perf_counter() - began_s), "M/s")
    figure("recorder's CPU a launch", (sum(recorder.cpu_times()[:2]) - recorder_began_s) / 5e-3, "ns")
    began_s = time.perf_counter()
    launcher.close()
    figure("exit, after the last launch", time.perf_counter() - began_s, "s", at_most=2)
    for title, early, late in zip(("program", "recorder"), resident_mib[0], resident_mib[-1], strict=True):
        figure(f"{title}'s growth from 1 M to 5 M", late - early, "MiB", beside=("at 1 M", early), at_most=16)
    accounts = summarise(read_trace(folder / "flood")).accounts
    figure("dropped, or not timed", 5_000_000 - accounts.timed, "", at_most=0)
    figure("on disk, a launch", (folder / "flood").stat().st_size / 5e6, "B", at_most=19)


def _wall_s(*commands: list[str | Path], rounds: int = 9) -> list[float]:
    def once(command: list[str | Path]) -> float:
        began_s = time.perf_counter()
        subprocess.run(command, env=rig.HIP_6.environment(), capture_output=True, check=True)
        return time.perf_counter() - began_s

    return [
        statistics.median(each) for each in zip(*([*map(once, commands)] for _ in range(rounds)), strict=True)
    ]


def startup(folder: Path) -> None:
    heading("Start-up")
    hiptrace = [*HIPTRACE, "run", "--force", "-o", folder / "short"]
    ten: list[str | Path] = [rig.HIP_6.sample("steps"), "tick=10", "sync"]
    alone_s, traced_s, help_s = _wall_s(ten, [*hiptrace, *ten], [rig.HIPTRACE, "--help"])
    beside = ("untraced", alone_s)
    figure(
        "added to a ten-launch program, summary included", traced_s - alone_s, "s", beside=beside, at_most=0.5
    )
    figure("hiptrace --help", help_s * 1e3, "ms", at_most=150)
    few, many = (["sh", "-c", f"for i in $(seq {count}); do /bin/true; done"] for count in (1000, 2000))
    times_s = _wall_s(few, many, [*hiptrace, *few], [*hiptrace, *many], rounds=3)
    child_ms, traced_ms = times_s[1] - times_s[0], times_s[3] - times_s[2]
    figure(
        "added to a child that uses no GPU",
        traced_ms - child_ms,
        "ms",
        beside=("untraced", child_ms),
        at_most=2,
    )


@contextlib.contextmanager
def attached(pid: int, output: Path) -> Iterator[None]:
    output.unlink(missing_ok=True)
    with subprocess.Popen([*HIPTRACE, "attach", str(pid), "-o", output], stderr=subprocess.PIPE) as tracer:
        tracer.stderr.readline()
        yield
        tracer.send_signal(signal.SIGINT)
        tracer.communicate()


def attach(folder: Path) -> None:
    heading("Attach to a process that launches flat out, on HIP 6.3.3")
    first_s: dict[str, list[float]] = {"first": [], "later": []}
    for _ in range(3):
        launcher = Launcher(rig.HIP_6)
        launcher.start("plain", 10**9)
        for times_s in first_s.values():
            began_s = time.perf_counter()
            with attached(launcher.pid, folder / "attach"), TraceReader(folder / "attach") as reader:
                while not reader.read().new_rows:
                    time.sleep(0.005)
                times_s.append(time.perf_counter() - began_s)
        launcher.process.kill()
    for title, times_s in first_s.items():
        figure(f"{title} attach: first record in the file", statistics.median(times_s), "s", at_most=0.5)
    launcher = Launcher(rig.HIP_6)
    for launches in (1_000, 900_000, 5_000_000):
        with attached(launcher.pid, folder / "attach"):
            launcher.cost_ns("plain", launches)
            began_s = time.perf_counter()
        figure(
            f"detach and summary after {launches:,} launches", time.perf_counter() - began_s, "s", at_most=0.5
        )
    launcher.close()


if __name__ == "__main__":
    parts = {each.__name__: each for each in (launch, shapes, flood, startup, attach)}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
