"""What to record."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Keep:
    """How much of its newest part a flight recording holds. One of the two is set."""

    span_ns: int | None = None
    size_bytes: int | None = None


@dataclass(frozen=True)
class Rule:
    """When to save a snapshot. One of the two limits is set."""

    subject: Literal["range", "kernel", "wait", "stall"]
    pattern: re.Pattern[str] | None
    longest_ns: int | None
    times_usual: float | None


@dataclass(frozen=True)
class Options:
    delay_s: float = 0
    duration_s: float | None = None
    """Counted from when the first process is hooked, or from the end of the delay if that is later."""
    kernel: re.Pattern[str] | None = None
    """Kernels whose names do not match are counted, not timed."""
    timing: bool = True
    stacks: bool = True
    paused: bool = False
    """Until the program calls hipProfilerStart or the like."""
    overhead_percent: float | None = None
    keep: Keep | None = None
    save_when: tuple[Rule, ...] = ()
    max_snapshots: int = 20
