"""Times the viewer: `python -m benchmarks.viewer [opening] [frames] [live]`.

The window is 1920x1080: on $DISPLAY if there is one, and otherwise offscreen.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.perfetto import open_in_perfetto
from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.export.files import export
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.merge import merge

MILLION = 10**6
HOUR_NS = 3600 * 10**9


def probe(*arguments):
    """Runs the viewer in a process of its own, which reports what it measured."""
    command = [sys.executable, "-m", "benchmarks.viewer_probe", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def stored(folder, name, make):
    path = folder / f"{name}.hiptrace"
    if not path.exists():
        write_trace(make(), path)
    return path


def ten_million(folder):
    return stored(folder, "10M", lambda: synthetic_trace(10 * MILLION))


def hour_long():
    trace = synthetic_trace(MILLION, streams=2)
    events = trace.events
    pause_ns = events.call_start_ns // (50 * MILLION) * (HOUR_NS // 100)
    for column in (events.call_start_ns, events.call_end_ns, events.gpu_start_ns, events.gpu_end_ns):
        column += pause_ns
    return trace


def first_frame(path):
    return min((probe("open", path, time.time()) for _ in range(3)), key=lambda found: found["frame_s"])


def opening(folder):
    report.heading("From process start to the first full frame, best of 3")
    trace = synthetic_trace(MILLION)
    ours = first_frame(stored(folder, "1M", lambda: trace))
    export(trace, folder / "1M.json")
    peer = open_in_perfetto(folder / "1M.json")
    report.figure("1 M launches", ours["frame_s"], "s", beside=peer and ("Perfetto", peer.drawn_s))
    report.figure("  memory", ours["frame_mib"], "MiB", beside=peer and ("Perfetto", peer.peak_mib))
    if peer:
        report.figure("  sooner than Perfetto", peer.drawn_s / ours["frame_s"], "times", at_least=10)
    ours = first_frame(ten_million(folder))
    report.figure("10 M launches", ours["frame_s"], "s", at_most=4)
    report.figure("  memory", ours["frame_mib"], "MiB", at_most=1536)
    report.figure("  until the tables and the gaps are in", ours["analysed_s"], "s")
    report.figure("  peak memory until then", ours["analysed_mib"], "MiB", at_most=1536)


def frames(folder):
    shapes = {
        "2 M launches on 512 streams": lambda: synthetic_trace(2 * MILLION, streams=512, devices=8),
        "2 M launches of 20,000 kernels": lambda: synthetic_trace(2 * MILLION, kernels=20_000),
        "2 M launches in 64 processes": lambda: merge([synthetic_trace(2**15, seed=n) for n in range(64)]),
        "1 M launches in an hour": hour_long,
    }
    paths = {"10 M launches": ten_million(folder)}
    paths |= {title: stored(folder, title, make) for title, make in shapes.items()}
    for title, path in paths.items():
        report.heading(f"{title}: from the input to the painted window")
        found = probe("interact", path)
        for action in ("pan", "zoom"):
            worst_ms = max(np.percentile(level, 95) for level in found[action])
            report.figure(f"{action}, 95th percentile at the worst zoom level", worst_ms, "ms", at_most=16)
        for action in ("hover", "search", "next match", "range statistics"):
            worst_ms, median = max(found[action]), ("median", np.median(found[action]))
            report.figure(f"{action}, slowest", worst_ms, "ms", beside=median, at_most=100)


def live(folder):
    report.heading("Live at 200,000 launches a second for 25 s, flushed every 50 ms")
    found = probe("live", folder / "live.hiptrace", 200_000, 25)
    delay_ms, update_ms = found["delay_ms"], found["update_ms"]
    median = "median", np.median(delay_ms)
    report.figure(
        "end of a kernel to screen, 99th percentile",
        np.percentile(delay_ms, 99),
        "ms",
        beside=median,
        at_most=250,
    )
    report.figure("  slowest", max(delay_ms), "ms", at_most=250)
    first, *_, last = (np.median(part) for part in np.array_split(update_ms, 5))
    report.figure(
        "an update's CPU time, last 5 s", last, "ms", beside=("first 5 s", first), at_most=1.5 * first
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (opening, frames, live)}
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or parts:
            parts[name](Path(temporary))
