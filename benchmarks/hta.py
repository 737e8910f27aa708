"""Holds steps, overlap and the critical path against Holistic Trace Analysis's, and times both.

python -m benchmarks.hta PYTHON TRACE...

PYTHON is an interpreter that has HTA. Each TRACE is torch.profiler's, with ProfilerStep ranges.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click

import hiptrace
from benchmarks.report import figure, heading, measure

MOST_OFF_PERCENT, MOST_OF_ITS_TIME = 1, 0.1
_OURS = "import sys; from benchmarks.hta import our_figures; our_figures(sys.argv[1])"
_THEIRS = Path(__file__).parent / "programs" / "hta_figures.py"


def our_figures(path: str | Path) -> dict[str, Any]:
    recording = hiptrace.open(path)
    steps = recording.stats("step").to_pylist()
    collectives = recording.stats("collective").to_pydict()
    step = steps[len(steps) // 2]
    path_rows = recording.stats("path", start_ns=step["start_ns"], end_ns=step["start_ns"] + step["wall_ns"])
    work = [row for row in path_rows.to_pylist() if row["cause"] in ("kernel", "communication", "copy")]
    communication_ns = sum(collectives["total_ns"])
    return {
        "host_us": [each["host_ns"] / 1000 for each in steps],
        "launches": [each["launches"] for each in steps],
        "overlap_share": 1 - sum(collectives["exposed_ns"]) / communication_ns if communication_ns else None,
        "path_us": sum(path_rows["total_ns"].to_pylist()) / 1000,
        "path_work_us": sum(row["total_ns"] for row in work) / 1000,
    }


def _off(what: str, ours: float, theirs: float) -> bool:
    percent = abs(ours / theirs - 1) * 100 if theirs else abs(ours) * 100
    return figure(f"{what}: {ours:,.6g} and {theirs:,.6g}", percent, "%", at_most=MOST_OFF_PERCENT)


@click.command(help=__doc__)
@click.argument("python")
@click.argument("traces", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(python: str, traces: tuple[Path, ...]) -> None:
    met = []
    for path in traces:
        heading(f"{path.name}, ours and HTA's")
        ours, began_s = our_figures(path), time.perf_counter()
        command = [python, _THEIRS, path, str(len(ours["host_us"]) // 2)]
        run = subprocess.run(command, capture_output=True, text=True)
        their_s = time.perf_counter() - began_s
        if run.returncode:
            print(f"  HTA failed: {run.stderr.splitlines()[-1]}")
            continue
        theirs = json.loads(run.stdout.splitlines()[-1])
        for key, what in (("host_us", "step on the host, us"), ("launches", "kernels of a step")):
            worst = max(zip(ours[key], theirs[key], strict=False), key=lambda pair: abs(pair[0] - pair[1]))
            met.append(_off(what, *worst))
        if theirs["overlap_share"] is not None:
            met.append(_off("overlap", ours["overlap_share"] or 0, theirs["overlap_share"]))
        met.append(_off("path, us", ours["path_us"], theirs["path_us"]))
        met.append(_off("GPU work on it, us", ours["path_work_us"], theirs["path_work_us"]))
        our_s = measure(sys.executable, "-c", _OURS, path).wall_s
        met.append(figure("time", our_s, "s", beside=("HTA", their_s), at_most=MOST_OF_ITS_TIME * their_s))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
