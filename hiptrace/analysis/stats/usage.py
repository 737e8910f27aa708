"""How each GPU's time divides into kernels, copies and idling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import Mask, events_of, gpu_work, ops_of, pick
from hiptrace.analysis.core.intervals import timed_work, unions_by
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace


@dataclass(frozen=True)
class DeviceTime:
    """From a GPU's first timed work to its last: span_ns = kernel_ns + copy_ns + idle_ns."""

    device: int
    label: str
    name: str
    bus_id: str
    uuid: str
    """Both are empty where unknown."""
    start_ns: int
    span_ns: int
    busy_ns: int
    busy_share: float
    kernel_ns: int
    copy_ns: int
    """Copies and fills while no kernel ran."""
    idle_ns: int
    complete: bool
    """False if work may have run unseen. Then busy time is a lower bound, and idle time an upper bound."""


def unseen_work(trace: Trace) -> Mask:
    """Which events may have occupied a GPU at a time that is not known."""
    unseen = (Status.UNTIMED, Status.UNFINISHED, Status.SAMPLED_OUT)
    return gpu_work(trace) & events_of(trace, np.ones(len(trace.ops), bool), *unseen)


def is_complete(trace: Trace) -> bool:
    """Whether all work was recorded and timed."""
    return not trace.holes and not unseen_work(trace).any()


def device_times(trace: Trace, selection: Selection = EVERYTHING) -> list[DeviceTime]:
    """The selection's window clips the span. Its kernel pattern does not apply to a device."""
    from_ns, to_ns = selection.window
    timed, gpu_of_op = timed_work(trace), trace.gpu_of_ops()
    busy = unions_by(trace, gpu_of_op, timed)
    copies = timed & events_of(trace, ops_of(trace, Kind.COPY, Kind.FILL))
    kernels = unions_by(trace, gpu_of_op, timed & ~copies) if copies.any() else busy
    unseen_ops = np.zeros(len(trace.ops), bool)
    unseen_ops[pick(trace.events.op, unseen_work(trace))] = True
    doubtful = set(gpu_of_op[unseen_ops].tolist())
    times = []
    for device, intervals in busy.items():
        start_ns, end_ns = max(int(intervals.start_ns[0]), from_ns), min(int(intervals.end_ns[-1]), to_ns)
        if end_ns < start_ns:
            continue
        busy_ns = intervals.clip(start_ns, end_ns).total_ns
        kernel_ns = busy_ns
        if kernels is not busy:
            kernel_ns = kernels[device].clip(start_ns, end_ns).total_ns if device in kernels else 0
        processes, place = trace.processes_on(device), trace.place_of(device)
        has_hole = any(
            hole.process in processes and hole.start_ns < end_ns and hole.end_ns > start_ns
            for hole in trace.holes
        )
        times.append(
            DeviceTime(
                device=device,
                label=naming.gpu_label(trace, device),
                name="" if device == NONE else trace.devices[device].name,
                bus_id=place.bus_id,
                uuid=place.uuid,
                start_ns=start_ns,
                span_ns=end_ns - start_ns,
                busy_ns=busy_ns,
                busy_share=busy_ns / max(end_ns - start_ns, 1),
                kernel_ns=kernel_ns,
                copy_ns=busy_ns - kernel_ns,
                idle_ns=end_ns - start_ns - busy_ns,
                complete=not has_hole and device not in doubtful,
            )
        )
    return times
