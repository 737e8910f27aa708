"""Holds each estimate of `hiptrace advise` against what mending the rule's sample saves.

The samples run on AMD's runtime over the virtual GPU, so GPU times are modelled and host times are real.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import hiptrace
from benchmarks.report import figure, heading, skipped
from hiptrace.analysis.advice.communication import exposed_communication, hung_collective
from hiptrace.analysis.advice.ranking import RULES
from tests import rig

# The other two need a job of several ranks, which samples/ranks.hip is.
SAMPLED_RULES = [
    each.__name__.replace("_", "-") for each in RULES if each not in (exposed_communication, hung_collective)
]
RUNS = 3
LOWEST, HIGHEST = 2 / 3, 3 / 2
NOT_MODELLED = ("spills", "low-occupancy", "small-grids")
SETTINGS = {"tiny-kernels": {"ns_per_group": 100}}
TWINS = ([], ["mended"])


def stake_and_savings_ms(rule: str, folder: Path) -> tuple[float, float, float]:
    """The stake, and what mending saves with and without the tracer."""
    sample, settings = f"advice/{rule}", SETTINGS.get(rule, {})
    program, environment = rig.HIP_6.sample(sample), rig.HIP_6.environment(**settings)
    traced, untraced = [], []
    for twin in TWINS:
        path = folder / f"{len(twin)}.hiptrace"
        traced.append(int(rig.record(rig.HIP_6, path, sample, *twin, options=["--force"], **settings).stdout))
        untraced.append(int(subprocess.check_output([program, *twin], env=environment)))
    stake_ns = sum(
        each.stake_ns for each in hiptrace.open(folder / "0.hiptrace").findings() if each.rule == rule
    )
    return stake_ns / 1e6, (traced[0] - traced[1]) / 1e6, (untraced[0] - untraced[1]) / 1e6


def main() -> None:
    heading(f"Time at stake over time saved, median of {RUNS} runs on the virtual GPU")
    met = []
    for rule in SAMPLED_RULES:
        if rule in NOT_MODELLED:
            skipped(rule, "an upper bound, whose saving the virtual GPU does not model")
            continue
        with tempfile.TemporaryDirectory() as folder:
            runs = [stake_and_savings_ms(rule, Path(folder)) for _ in range(RUNS)]
        stake, traced, untraced = map(statistics.median, zip(*runs, strict=True))
        what, beside = f"{rule}: {stake:.1f} of {traced:.1f} ms", ("untraced saving", stake / untraced)
        met.append(figure(what, stake / traced, "x", beside=beside, at_least=LOWEST, at_most=HIGHEST))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
