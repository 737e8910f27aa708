"""Estimates for launches that went untimed to keep an overhead budget."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.columns import Floats, Ints, sum_by
from hiptrace.trace.model import Trace

_T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 6: 2.447, 10: 2.228, 30: 2.042, 10**9: 1.96}


def student_95(degrees: NDArray[Any]) -> Floats:
    """How many standard errors span a two-sided 95% interval."""
    return np.array(np.interp(-1 / np.maximum(degrees, 1), [-1 / key for key in _T_95], [*_T_95.values()]))


def _moments(label: NDArray[Any], values: Floats, label_count: int) -> tuple[Ints, Floats, Floats]:
    """Each label's count, mean, and the 95% reach of one value from that mean."""
    count = np.bincount(label, minlength=label_count)
    mean = sum_by(label, values, label_count) / np.maximum(count, 1)
    variance = sum_by(label, (values - mean[label]) ** 2, label_count) / np.maximum(count - 1, 1)
    return count, mean, student_95(count - 1) * np.sqrt(variance)


class Sample:
    """What timed events say of sampled-out ones: by op, or by name where an op has too few."""

    def __init__(self, trace: Trace, op: NDArray[Any], duration_ns: NDArray[Any]) -> None:
        name, values = trace.ops["name"] + 1, duration_ns.astype(float)
        count, mean_ns, reach_ns = _moments(op, values, len(name))
        pool_count, pool_mean_ns, pool_reach_ns = (
            each[name] for each in _moments(name[op], values, len(trace.names) + 1)
        )
        # One value shows no spread, so it is trusted no further than its own size.
        pool_reach_ns = np.where(pool_count > 1, pool_reach_ns, pool_mean_ns)
        self._count = np.maximum(count, 1)
        self._mean_ns = np.where(count, mean_ns, pool_mean_ns)
        self._reach_ns = np.where(count > 1, reach_ns, pool_reach_ns)
        self.is_known = pool_count > 0
        """For each op, whether anything of its name was timed."""

    def estimate(self, group: Ints, op: Ints, missing: Ints, group_count: int) -> tuple[Floats, Floats]:
        """Each group's sampled-out time and its 95% error, given how many of which op it misses."""
        squared = self._reach_ns[op] ** 2 * missing * (1 + missing / self._count[op])
        total_ns = sum_by(group, self._mean_ns[op] * missing, group_count)
        return total_ns, np.sqrt(sum_by(group, squared, group_count))

    def terms(self, op: NDArray[Any]) -> Floats:
        """A row for each sampled-out event, for estimates over sets of them that overlap."""
        reach_ns = self._reach_ns[op]
        return np.column_stack([self._mean_ns[op], reach_ns**2, reach_ns / np.sqrt(self._count[op])])

    @staticmethod
    def from_terms(sums: Floats) -> tuple[Floats, Floats]:
        """The time and its error for each sum of terms. All ops' means are taken to err the same way."""
        return sums[:, 0], np.sqrt(sums[:, 1] + sums[:, 2] ** 2)
