"""What to record."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    delay_s: float = 0
    duration_s: float | None = None
    """Counted from when the first process is hooked, or from the end of the delay if that is later."""
    kernel: re.Pattern[str] | None = None
    """Kernels whose names do not match are counted, not timed."""
    timing: bool = True
    paused: bool = False
    """Until the program calls hipProfilerStart or the like."""
    overhead_percent: float | None = None
