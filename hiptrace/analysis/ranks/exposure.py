"""Communication is exposed while no compute kernel runs beside it on its GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask, communication_ops, events_of, gpu_work, ops_of, split
from hiptrace.analysis.core.intervals import Union, union, unions_by
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace


def compute_events(trace: Trace) -> Mask:
    """Which are kernels that do not communicate, or replays whose inside was not seen."""
    is_compute = events_of(trace, ops_of(trace, Kind.KERNEL, Kind.REPLAY) & ~communication_ops(trace))
    is_compute &= gpu_work(trace)
    carriers = trace.events.parent[events_of(trace, ops_of(trace, Kind.COLLECTIVE))]
    carriers = carriers[carriers != NONE]
    is_compute[carriers[ops_of(trace, Kind.KERNEL)[trace.events.op[carriers]]]] = False
    return is_compute


def compute_times(trace: Trace, is_compute: Mask, gpu_of_op: NDArray[Any]) -> dict[int, Union]:
    return unions_by(trace, gpu_of_op, is_compute & (trace.events.status == Status.TIMED.value))


def sampled_gpus(trace: Trace, is_compute: Mask) -> set[int]:
    """Those where compute went untimed to keep a budget, so that nothing can be called exposed."""
    untimed = trace.events.op[is_compute & (trace.events.status == Status.SAMPLED_OUT.value)]
    return set(np.unique(trace.gpu_of_ops()[untimed]).tolist())


def exposed_ns(compute: Mapping[int, Union], gpu: NDArray[Any], start_ns: Ints, end_ns: Ints) -> Ints:
    """Of each interval on its GPU."""
    found_ns = end_ns - start_ns
    for index, part in split(gpu).items():
        if index in compute:
            found_ns[part] -= compute[index].within(start_ns[part], end_ns[part])
    return found_ns


def exposed_by_gpu(
    compute: Mapping[int, Union], gpu: NDArray[Any], start_ns: Ints, end_ns: Ints
) -> dict[int, int]:
    """Intervals that overlap count once."""
    found = {}
    for index, part in split(gpu).items():
        times = union(start_ns[part], end_ns[part])
        hidden_ns = compute[index].within(times.start_ns, times.end_ns).sum() if index in compute else 0
        found[index] = times.total_ns - int(hidden_ns)
    return found
