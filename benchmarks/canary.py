"""First attaches to fresh canaries, a third of them with hiptrace killed or stopped at a random moment.

python -m benchmarks.canary [COUNT]
"""

import contextlib
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.report import figure, heading
from tests import rig
from tests.recording.canary import attach_once
from tests.recording.lab import Lab

STRIKES = [None, None, signal.SIGKILL, None, None, signal.SIGSTOP]


def main(count: int) -> None:
    heading(f"{count:,} first attaches to samples/canary.c")
    outcomes: Counter[str] = Counter()
    for seed in range(count):
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Lab(Path(folder), rig.HIP_6)) as lab:
            del lab.environment["VGPU_LOG"]
            try:
                outcomes[attach_once(lab, random.Random(seed), STRIKES[seed % len(STRIKES)])] += 1
            except (AssertionError, subprocess.TimeoutExpired) as fault:
                print(f"seed {seed}: {fault}")
    for outcome, times in outcomes.items():
        figure(outcome, times, "")
    figure("faults", count - outcomes.total(), "", at_most=0)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
