"""Unions of time intervals, and the time in which each GPU was busy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask, gather, gpu_work, pick, split
from hiptrace.trace.model import Status, Trace


@dataclass(frozen=True)
class Union:
    """Intervals that are sorted and do not touch."""

    start_ns: Ints
    end_ns: Ints

    def __len__(self) -> int:
        return len(self.start_ns)

    @property
    def total_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())

    @cached_property
    def _ahead_ns(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.end_ns - self.start_ns)])

    def before(self, time_ns: NDArray[Any]) -> Ints:
        """How much of the union lies before each time."""
        if not len(self):
            return np.zeros(len(time_ns), np.int64)
        begun = np.searchsorted(self.start_ns, time_ns)
        rest_ns = np.maximum(self.end_ns[begun - 1] - time_ns, 0)
        before_ns: Ints = np.where(begun, self._ahead_ns[begun] - rest_ns, 0)
        return before_ns

    def within(self, start_ns: NDArray[Any], end_ns: NDArray[Any]) -> Ints:
        """How much of the union lies in each interval."""
        return self.before(end_ns) - self.before(start_ns)

    def clip(self, from_ns: int, to_ns: int) -> Union:
        part = slice(np.searchsorted(self.end_ns, from_ns, "right"), np.searchsorted(self.start_ns, to_ns))
        return Union(np.maximum(self.start_ns[part], from_ns), np.minimum(self.end_ns[part], to_ns))

    def gaps(self) -> Union:
        return Union(self.end_ns[:-1], self.start_ns[1:])


def union(start_ns: NDArray[Any], end_ns: NDArray[Any]) -> Union:
    """The intervals may come in any order. One that ends before it starts has no length."""
    if (end_ns < start_ns).any():
        end_ns = np.maximum(start_ns, end_ns)
    # Sorting both ends apart changes no instant's count of open intervals, and is far faster than argsort.
    start_ns, end_ns = _sorted(start_ns), _sorted(end_ns)
    is_break = np.ones(len(start_ns) + 1, bool)
    np.greater(start_ns[1:], end_ns[:-1], out=is_break[1:-1])
    return Union(pick(start_ns, is_break[:-1]), pick(end_ns, is_break[1:]))


def _sorted(values: NDArray[Any]) -> NDArray[Any]:
    return values if (values[1:] >= values[:-1]).all() else np.sort(values)


def unions_by(trace: Trace, values: NDArray[Any], mask: Mask) -> dict[int, Union]:
    """The union of the chosen events' GPU intervals, for each of the values that their ops have."""
    events = trace.events
    if not mask.any():
        return {}
    start_ns, end_ns = pick(events.gpu_start_ns, mask), pick(events.gpu_end_ns, mask)
    if values.min() == values.max():
        return {int(values[0]): union(start_ns, end_ns)}
    parts = split(gather(values, pick(events.op, mask)))
    return {value: union(start_ns[part], end_ns[part]) for value, part in parts.items()}


def timed_work(trace: Trace) -> Mask:
    """Which events make up busy time: timed kernels, copies and fills, and replays with an unseen inside."""
    mask = gpu_work(trace)
    mask &= trace.events.status == Status.TIMED.value
    return mask
