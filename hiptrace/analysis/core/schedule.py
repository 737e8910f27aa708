"""The timed work of every GPU in the order in which it started, which gaps and advice both walk."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, gather, split
from hiptrace.analysis.core.intervals import timed_work
from hiptrace.trace.model import Trace


@dataclass(frozen=True)
class Schedule:
    """Columns with one entry a piece of work, by device and then by start. An index here is a position."""

    devices: dict[int, slice]
    row: Ints
    op: NDArray[np.int32]
    start_ns: Ints
    end_ns: Ints
    free_ns: Ints
    """When all earlier work on the device had ended. For its first work, that work's start."""


def schedule_of(trace: Trace) -> Schedule:
    events = trace.events
    row = np.flatnonzero(timed_work(trace))
    parts = [
        (device, row[part]) for device, part in split(gather(trace.gpu_of_ops(), events.op[row])).items()
    ]
    row, devices, first = np.empty_like(row), {}, 0
    for device, rows in parts:
        devices[device] = slice(first, first := first + len(rows))
        start_ns = gather(events.gpu_start_ns, rows)
        is_sorted = (start_ns[1:] >= start_ns[:-1]).all()
        row[devices[device]] = rows if is_sorted else gather(rows, np.argsort(start_ns, kind="stable"))
    start_ns, end_ns = gather(events.gpu_start_ns, row), gather(events.gpu_end_ns, row)
    np.maximum(start_ns, end_ns, out=end_ns)
    free_ns = np.empty_like(end_ns)
    for part in devices.values():
        free_ns[part][0] = start_ns[part][0]
        np.maximum.accumulate(end_ns[part][:-1], out=free_ns[part][1:])
    return Schedule(devices, row, gather(events.op, row), start_ns, end_ns, free_ns)
