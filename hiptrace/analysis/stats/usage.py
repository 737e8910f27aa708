"""How each GPU's time divides into kernels, copies and idling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hiptrace.analysis.core import naming
from hiptrace.analysis.core.columns import Mask, events_of, gpu_work, ops_of, pick
from hiptrace.analysis.core.coverage import Coverage
from hiptrace.analysis.core.intervals import Union, timed_work, unions_by
from hiptrace.analysis.core.selection import EARLIEST_NS, EVERYTHING, LATEST_NS, Selection
from hiptrace.trace.catalog import NONE, Catalog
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


@dataclass(frozen=True)
class GpuUse:
    """One GPU's work, whose uses by several parts of a trace add up."""

    first_ns: int = LATEST_NS
    last_ns: int = EARLIEST_NS
    """Of all its timed work, whatever the window."""
    busy: Coverage = field(default_factory=Coverage)
    kernels: Coverage | None = None
    """None while all that made it busy is kernels."""
    has_unseen_work: bool = False

    def __add__(self, other: GpuUse) -> GpuUse:
        has_copies = self.kernels or other.kernels
        return GpuUse(
            min(self.first_ns, other.first_ns),
            max(self.last_ns, other.last_ns),
            self.busy + other.busy,
            (self.kernels or self.busy) + (other.kernels or other.busy) if has_copies else None,
            self.has_unseen_work or other.has_unseen_work,
        )

    def with_coverages(self, change: Callable[[Coverage], Coverage]) -> GpuUse:
        return replace(self, busy=change(self.busy), kernels=self.kernels and change(self.kernels))

    def shifted(self, by_ns: int) -> GpuUse:
        moved = self.with_coverages(lambda each: each.shifted(by_ns))
        return replace(moved, first_ns=self.first_ns + by_ns, last_ns=self.last_ns + by_ns)


def gpu_uses(trace: Trace, selection: Selection = EVERYTHING) -> dict[int, GpuUse]:
    """The selection's window clips the busy time. Its kernel pattern does not apply to a GPU."""
    timed, gpu_of_op = timed_work(trace), trace.gpu_of_ops()
    copies = timed & events_of(trace, ops_of(trace, Kind.COPY, Kind.FILL))
    kernels = unions_by(trace, gpu_of_op, timed & ~copies) if copies.any() else None

    def in_window(intervals: Union | None) -> Coverage:
        if intervals is None:
            return Coverage()
        return Coverage(
            intervals if selection.window == EVERYTHING.window else intervals.clip(*selection.window)
        )

    uses = {
        gpu: GpuUse(
            int(busy.start_ns[0]),
            int(busy.end_ns[-1]),
            in_window(busy),
            None if kernels is None else in_window(kernels.get(gpu)),
        )
        for gpu, busy in unions_by(trace, gpu_of_op, timed).items()
    }
    unseen_ops = np.zeros(len(trace.ops), bool)
    unseen_ops[pick(trace.events.op, unseen_work(trace))] = True
    for gpu in set(gpu_of_op[unseen_ops].tolist()):
        uses[gpu] = replace(uses.get(gpu, GpuUse()), has_unseen_work=True)
    return uses


def device_times(catalog: Catalog, uses: dict[int, GpuUse], selection: Selection) -> list[DeviceTime]:
    """The selection is that of the uses."""
    (from_ns, to_ns), times = selection.window, []
    for gpu, use in sorted(uses.items()):
        start_ns, end_ns = max(use.first_ns, from_ns), min(use.last_ns, to_ns)
        if end_ns < start_ns:
            continue
        busy_ns, kernel_ns = use.busy.total_ns, (use.kernels or use.busy).total_ns
        processes, place = catalog.processes_on(gpu) if catalog.holes else [], catalog.place_of(gpu)
        has_hole = any(
            hole.process in processes and hole.start_ns < end_ns and hole.end_ns > start_ns
            for hole in catalog.holes
        )
        times.append(
            DeviceTime(
                device=gpu,
                label=naming.gpu_label(catalog, gpu),
                name="" if gpu == NONE else catalog.devices[gpu].name,
                bus_id=place.bus_id,
                uuid=place.uuid,
                start_ns=start_ns,
                span_ns=end_ns - start_ns,
                busy_ns=busy_ns,
                busy_share=busy_ns / max(end_ns - start_ns, 1),
                kernel_ns=kernel_ns,
                copy_ns=busy_ns - kernel_ns,
                idle_ns=end_ns - start_ns - busy_ns,
                complete=not has_hole and not use.has_unseen_work and use.busy.is_exact,
            )
        )
    return times
