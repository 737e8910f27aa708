"""Times stats, advise and diff through the command line and the Python API.

python -m benchmarks.analysis [--growth]
"""

import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import hiptrace
from benchmarks.report import HIPTRACE, Cost, figure, heading, measure
from benchmarks.synthetic import synthetic_trace
from hiptrace.analysis.stats.window import KernelIndex
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.catalog import Name
from hiptrace.trace.model import Events, Kind, Status, Trace
from hiptrace.trace.reader import read_trace

LAUNCHES = 10_000_000
RANKS = 64
STATS_S, ADVISE_S, WINDOW_MS, SMALL_S = 2, 5, 100, 0.5
# Sorting grows a little faster than its input.
GROWTH = 12


def with_calls(trace: Trace, kind: Kind, name: str, start_ns: np.ndarray, end_ns: np.ndarray) -> Trace:
    op = trace.ops[:1].copy()
    op["kind"], op["name"] = kind, trace.names.add(Name.plain(name))
    op["api"] = op["name"]
    calls = Events.blank(len(start_ns))
    calls.op[:], calls.status[:] = len(trace.ops), Status.DONE
    calls.call_start_ns[:], calls.call_end_ns[:] = start_ns, end_ns
    columns = zip(trace.events.columns().values(), calls.columns().values(), strict=True)
    events = Events(*map(np.concatenate, columns))
    trace.ops, trace.events = (
        np.append(trace.ops, op),
        events[np.argsort(events.call_start_ns, kind="stable")],
    )
    return trace


def waiting_trace(launches: int) -> Trace:
    trace = synthetic_trace(launches, streams=1, threads=1)
    events = trace.events
    step_ns = events.gpu_end_ns - events.gpu_start_ns + 12_000
    events.call_start_ns[:] = np.cumsum(step_ns) - step_ns
    events.call_end_ns[:] = events.call_start_ns + 2000
    events.gpu_start_ns[:] = events.call_start_ns + 6000
    events.gpu_end_ns[:] = events.call_start_ns + step_ns - 6000
    return with_calls(trace, Kind.WAIT, "hipDeviceSynchronize", events.call_end_ns, events.gpu_end_ns + 4000)


def ranged_trace(launches: int) -> Trace:
    trace = synthetic_trace(launches, streams=1, threads=1)
    edges_ns = trace.events.call_start_ns[::20]
    return with_calls(trace, Kind.RANGE, "layer", edges_ns[:-1], edges_ns[1:])


def sampled_trace(launches: int) -> Trace:
    trace = synthetic_trace(launches)
    trace.events.status[np.random.default_rng(0).random(launches) > 0.05] = Status.SAMPLED_OUT
    return trace


def looping_trace(launches: int) -> Trace:
    """Steps of 1,000 launches, which only their repetition tells."""
    trace = synthetic_trace(launches, kernels=200, streams=1, threads=1)
    trace.events.op[:] = np.resize(trace.events.op[:1000], launches)
    return trace


SHAPES = {
    "steps of 1,000 launches": looping_trace,
    "8 streams": synthetic_trace,
    "20,000 kernels": lambda launches: synthetic_trace(launches, kernels=20_000),
    "512 streams": lambda launches: synthetic_trace(launches, streams=512, threads=16),
    "8 devices": lambda launches: synthetic_trace(launches, devices=8, threads=8),
    "a wait after every launch": waiting_trace,
    "a range every 20 launches": ranged_trace,
    "5% sampled": sampled_trace,
}


def python(path: Path, question: str) -> Cost:
    return measure(sys.executable, "-c", f"import hiptrace, sys; hiptrace.open(sys.argv[1]){question}", path)


def time_commands(
    path: Path, launches: int, stats_s: float = STATS_S, advise_s: float = ADVISE_S
) -> list[bool]:
    if hiptrace.open(path).summary().accounts.launched != launches:
        raise RuntimeError(f"{path} was not read whole.")
    floor = "opening alone", python(path, "").wall_s
    costs = {
        "hiptrace stats": (measure(*HIPTRACE, "stats", path), stats_s),
        "hiptrace advise": (measure(*HIPTRACE, "advise", path), advise_s),
        "open().stats()": (python(path, ".stats()"), stats_s),
        "open().findings()": (python(path, ".findings()"), advise_s),
    }
    return [
        figure(f"{what} ({cost.peak_mib:,.0f} MiB)", cost.wall_s, "s", beside=floor, at_most=target_s)
        for what, (cost, target_s) in costs.items()
    ]


def time_windows(path: Path) -> bool:
    trace = read_trace(path)
    index, times_ms = KernelIndex(trace), []
    for share in (0.001, 0.1, 0.5, 0.9, 1):
        began = time.perf_counter()
        index.stats(0, int(trace.events.call_end_ns[-1] * share))
        times_ms.append((time.perf_counter() - began) * 1000)
    return figure("kernel table of a window, slowest of 5 widths", max(times_ms), "ms", at_most=WINDOW_MS)


def time_groupings(path: Path) -> None:
    for by in ("call", "range", "site", "stream", "shape", "idle", "class", "step", "path"):
        figure(f"hiptrace stats --by {by}", measure(*HIPTRACE, "stats", path, "--by", by).wall_s, "s")
    figure("hiptrace diff", measure(*HIPTRACE, "diff", path, path).wall_s, "s")


def time_growth(path: Path, launches: int) -> list[bool]:
    heading(f"From {launches:,} launches to ten times as many")
    costs = []
    for count in (launches, launches * 10):
        write_trace(synthetic_trace(count), path)
        costs.append({verb: measure(*HIPTRACE, verb, path) for verb in ("stats", "advise")})
    return [
        figure(f"{verb}, {what}", getattr(costs[1][verb], key) / getattr(cost, key), "x", at_most=GROWTH)
        for verb, cost in costs[0].items()
        for what, key in (("time", "wall_s"), ("memory", "peak_mib"))
    ]


@click.command(help=__doc__)
@click.option("--launches", default=LAUNCHES, show_default=True)
@click.option("--growth", is_flag=True, help="Only measure growth at ten times the size. It needs 16 GiB.")
def main(launches: int, growth: bool) -> None:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        path, ranks = Path(folder, "one.hiptrace"), Path(folder, "ranks")
        if growth:
            sys.exit(not all(time_growth(path, launches)))
        heading("Analysis of ten launches")
        write_trace(synthetic_trace(10), path)
        met += time_commands(path, 10, SMALL_S, SMALL_S)
        for shape, make in SHAPES.items():
            heading(f"Analysis of {launches:,} launches, {shape}")
            write_trace(make(launches), path)
            met += [*time_commands(path, launches), time_windows(path)]
            if make in (ranged_trace, looping_trace):
                time_groupings(path)
        heading(f"Analysis of {launches:,} launches, {RANKS} ranks")
        ranks.mkdir()
        for rank in range(RANKS):
            write_trace(synthetic_trace(launches // RANKS, seed=rank), ranks / f"{rank}.hiptrace")
        met += time_commands(ranks, launches // RANKS * RANKS)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
