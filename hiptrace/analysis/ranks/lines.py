"""The source line of an event."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import launcher_of
from hiptrace.trace.model import Trace


def line_at(trace: Trace, row: int) -> str:
    """Work in a graph that has no line of its own takes its replay's."""
    own, launcher = trace.ops[trace.events.op[[row, launcher_of(trace, np.array([row]))[0]]]]
    return stacks.line_of(trace, own) or stacks.line_of(trace, launcher)
