"""Times what must not grow with the length of a trace, and the flight recorder.

python -m benchmarks.store [--launches 1000000000]
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import psutil

import hiptrace
from benchmarks.report import HIPTRACE, figure, heading, measure
from benchmarks.synthetic import synthetic_trace
from benchmarks.viewer import first_frame, probe
from hiptrace.formats.discover.load import open_source
from hiptrace.formats.export.write_native import write_pieces, write_trace
from hiptrace.trace.piece import SEGMENT_EVENTS, Piece
from tests import rig

RANKS = 1024
STALLS = 10
MIB = 2**20


def write_long(path: Path, launches: int) -> None:
    """One segment's launches again and again, each time later."""
    trace = synthetic_trace(SEGMENT_EVENTS)
    period_ns = int(trace.events.gpu_end_ns.max())

    def pieces():
        for turn, first in enumerate(range(0, launches, SEGMENT_EVENTS)):
            events = trace.events[: launches - first]
            times = {
                name: values + turn * period_ns for name, values in events.columns().items() if "_ns" in name
            }
            yield Piece(first + np.arange(len(events)), dataclasses.replace(events, **times))

    with path.open("w+b") as file:
        write_pieces(trace, pieces(), file.fileno())


def time_long(folder: Path, launches: int, streamed: int) -> list[bool]:
    heading(f"A trace of {launches:,} launches")
    path, peaks_mib = folder / "long.hiptrace", []
    for count in (600_000, 6_000_000, launches):
        write_long(path, count)
        peaks_mib.append((stats := measure(*HIPTRACE, "stats", path)).peak_mib)
    summary = hiptrace.open(path).summary()
    if summary.accounts.timed != launches:
        raise RuntimeError(f"{path} was not counted whole.")
    span_ns, seconds_s = summary.devices[0].span_ns, []
    for start_ns in range(0, span_ns, span_ns // 10):
        began = time.perf_counter()
        open_source([path]).load((start_ns, start_ns + 10**9))
        seconds_s.append(time.perf_counter() - began)
    window = ("--from", f"{span_ns // 2}ns", "--to", f"{span_ns // 2 + 10**9}ns")
    os.environ |= {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(folder)}
    view, moves = first_frame(path), probe("interact", path)
    frame_ms = max(np.percentile(level, 95) for level in moves["pan"] + moves["zoom"])
    met = [
        figure("on disk, a launch", path.stat().st_size / launches, "bytes", at_most=8),
        figure("hiptrace stats", stats.wall_s, "s", at_most=5),
        figure("its peak", stats.peak_mib, "MiB", at_most=500),
        figure("its peak on 6 M launches, of that on 0.6 M", peaks_mib[1] / peaks_mib[0], "x", at_most=1.3),
        figure("opening it and loading one second, slowest of 10", max(seconds_s), "s", at_most=0.3),
        figure("hiptrace stats of that second", measure(*HIPTRACE, "stats", path, *window).wall_s, "s"),
        figure("the viewer's first frame", view["frame_s"], "s", at_most=2),
        figure("its peak, with all analysis", view["analysed_mib"], "MiB", at_most=1024),
        figure("pan and zoom, 95th percentile", frame_ms, "ms", at_most=16),
    ]
    for count in (streamed // 2, streamed):
        heading(f"Reading all of {count:,} launches")
        write_long(path, count)
        for words in (
            ["advise"],
            ["stats", "--by", "stream"],
            ["export", "-o", folder / "out.parquet", "--force"],
        ):
            cost = measure(*HIPTRACE, *words, path)
            figure(f"hiptrace {words[0]}, a launch", cost.wall_s / count * 1e9, "ns")
            met.append(figure("its peak", cost.peak_mib, "MiB", at_most=2048))
    return met


def time_ranks(folder: Path, launches: int) -> list[bool]:
    heading(f"{RANKS:,} ranks of {launches:,} launches")
    (ranks := folder / "ranks").mkdir()
    for rank in range(RANKS):
        write_trace(synthetic_trace(launches, seed=rank), ranks / f"{rank}.hiptrace")
    cost = measure(*HIPTRACE, "stats", ranks)
    return [figure(f"hiptrace stats ({cost.wall_s:.1f} s)", cost.peak_mib, "MiB", at_most=2048)]


def time_flight(folder: Path, launches: int) -> list[bool]:
    heading(f"--keep 10MB over {launches:,} launches, with {STALLS} stalls")
    path, runtime = folder / "flight.hiptrace", rig.HIP_7
    steps = [f"flood={launches // STALLS}", "slow=150", "sync"] * STALLS
    options = ["-q", "-o", path, "--keep", "10MB", "--save-when", "kernel>100ms"]
    environment = runtime.environment(ns_per_group=1000)
    front = psutil.Popen([*HIPTRACE, "run", *options, runtime.sample("steps"), *steps], env=environment)
    sizes, memories = [], []
    while front.poll() is None:
        time.sleep(0.1)
        try:
            helpers = [each for each in front.children() if os.getsid(each.pid) == each.pid]
            memories.append(max(each.memory_info().rss for each in helpers))
            sizes.append(path.stat().st_size)
        except (psutil.Error, OSError, ValueError):
            continue  # It has not begun, or has just ended.
    if front.returncode:
        raise subprocess.CalledProcessError(front.returncode, "hiptrace run")
    stalls_ns = set()
    for snapshot in folder.glob("flight.snapshot-*"):
        trace = hiptrace.open(snapshot).trace
        stalls_ns.update(
            trace.events.gpu_start_ns[trace.events.gpu_end_ns - trace.events.gpu_start_ns > 10**8]
        )
    accounts, third = hiptrace.open(path).summary().accounts, len(memories) // 3
    growth_mib = (np.median(memories[2 * third :]) - np.median(memories[third : 2 * third])) / MIB
    return [
        figure("largest size of the file", max(sizes) / 1e6, "MB", at_most=10),
        figure(
            f"the recorder's growth in the last third (peak {max(memories) / MIB:.0f} MiB)",
            growth_mib,
            "MiB",
            at_most=16,
        ),
        figure("launches missing from the totals", launches + STALLS - accounts.timed, "", at_most=0),
        figure("stalls missing from the snapshots", STALLS - len(stalls_ns), "", at_most=0),
    ]


@click.command(help=__doc__)
@click.option("--launches", default=100_000_000, show_default=True, help="A billion need 8 GB of disk.")
@click.option("--streamed", default=40_000_000, show_default=True, help="For commands that read every event.")
@click.option("--only", type=click.Choice(["long", "ranks", "flight"]))
def main(launches: int, streamed: int, only: str | None) -> None:
    parts = {
        "long": lambda folder: time_long(folder, launches, streamed),
        "ranks": lambda folder: time_ranks(folder, 20_000),
        "flight": lambda folder: time_flight(folder, 50_000_000),
    }
    with tempfile.TemporaryDirectory() as folder:
        met = [each for name, part in parts.items() if only in (None, name) for each in part(Path(folder))]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
