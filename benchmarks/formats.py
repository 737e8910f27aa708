"""Times export and import through the command line: `python -m benchmarks.formats [LAUNCHES]`.

LAUNCHES is a million unless given. Growth is measured at ten times that, which needs about 9 GB of disk.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.perfetto import open_in_perfetto
from benchmarks.report import HIPTRACE, Cost, figure, heading, measure, skipped
from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.export.write_native import write_trace

_RANKS = 64
_MOST_MEMORY_GROWTH = 1.25
_MOST_TIME_GROWTH = 11


def _export(source: Path, target: Path) -> Cost:
    return measure(*HIPTRACE, "export", source, "-o", target)


def _stats(source: Path) -> Cost:
    return measure(*HIPTRACE, "stats", source, "--json")


def _bare_write_s(like: Path) -> float:
    block, copy = os.urandom(1 << 21), like.with_name("floor")
    began = time.perf_counter()
    with copy.open("wb") as file:
        for _ in range(like.stat().st_size // len(block)):
            file.write(block)
    elapsed_s = time.perf_counter() - began
    copy.unlink()
    return elapsed_s


def _one_size(folder: Path, launches: int) -> tuple[Cost, Cost]:
    """Returns the costs of exporting and of importing JSON."""
    trace, text = folder / "one.hiptrace", folder / "one.json"
    write_trace(synthetic_trace(launches), trace)
    heading(f"Export of {launches:,} launches")
    exported = _export(trace, text)
    floor = ("a bare write of its bytes", _bare_write_s(text))
    figure("JSON", exported.wall_s, "s", beside=floor, at_most=3 * max(launches / 10**6, 1))
    figure("JSON, peak memory", exported.peak_mib, "MiB", beside=("file", text.stat().st_size / 2**20))
    for suffix in (".json.gz", ".csv", ".parquet"):
        cost = _export(trace, target := trace.with_suffix(suffix))
        figure(suffix, cost.wall_s, "s")
        figure(f"{suffix}, peak memory", cost.peak_mib, "MiB", beside=("file", target.stat().st_size / 2**20))

    heading(f"`stats` on those {launches:,} launches")
    native = ("from .hiptrace", _stats(trace).wall_s)
    figure("from rocprofv3's CSV", _stats(trace.with_suffix(".csv")).wall_s, "s", beside=native)
    # Without its own key, the file is read as any other Kineto file is.
    foreign = folder / "kineto.json"
    shutil.copyfile(text, foreign)
    with foreign.open("r+b") as file:
        file.seek(file.read(1 << 16).index(b'"hiptrace"'))
        file.write(b'"whatever"')
    own, imported = _stats(text), _stats(foreign)
    perfetto = open_in_perfetto(foreign)
    for what, cost in (("from our JSON", own), ("from Kineto's JSON", imported)):
        peer = perfetto and ("Perfetto's UI, to parse", perfetto.loaded_s)
        figure(what, cost.wall_s, "s", beside=peer, at_most=perfetto and perfetto.loaded_s / 3)
        figure(
            f"{what}, peak memory", cost.peak_mib, "MiB", beside=perfetto and ("Perfetto", perfetto.peak_mib)
        )
    foreign.unlink()
    return exported, own


def _growth(folder: Path, launches: int, exported: Cost, imported: Cost) -> None:
    heading(f"Growth from {launches:,} to {10 * launches:,} launches")
    if shutil.disk_usage(folder).free < 11 * (folder / "one.json").stat().st_size:
        skipped("ten times the size", "too little disk")
        return
    trace, text = folder / "ten.hiptrace", folder / "ten.json"
    write_trace(synthetic_trace(10 * launches), trace)
    for what, small, large, most_memory in (
        ("JSON export", exported, _export(trace, text), _MOST_MEMORY_GROWTH),
        ("JSON import", imported, _stats(text), 10),
    ):
        before = ("at a tenth", small.cpu_s)
        figure(f"{what}, CPU time", large.cpu_s, "s", beside=before, at_most=small.cpu_s * _MOST_TIME_GROWTH)
        before = ("at a tenth", small.peak_mib)
        figure(
            f"{what}, peak memory", large.peak_mib, "MiB", beside=before, at_most=small.peak_mib * most_memory
        )
    text.unlink()


def _ranks(folder: Path, launches: int) -> None:
    heading(f"{_RANKS} ranks with {launches:,} launches in all")
    (ranks := folder / "ranks").mkdir()
    for rank in range(_RANKS):
        write_trace(synthetic_trace(launches // _RANKS, seed=rank), ranks / f"{rank}.hiptrace")
    one_file = ("one file", _stats(folder / "one.hiptrace").wall_s)
    figure("`stats` on the folder", _stats(ranks).wall_s, "s", beside=one_file)
    figure("export, one JSON file a rank", _export(ranks, folder / "json" / "{rank}.json").wall_s, "s")
    one_file = ("one file", _stats(folder / "one.json").wall_s)
    figure("`stats` on those files", _stats(folder / "json").wall_s, "s", beside=one_file)
    shutil.rmtree(folder / "json")


def main(launches: int = 10**6) -> None:
    with tempfile.TemporaryDirectory() as name:
        costs = _one_size(Path(name), launches)
        _ranks(Path(name), launches)
        _growth(Path(name), launches, *costs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
