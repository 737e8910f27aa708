"""Estimates for launches that went untimed to keep an overhead budget."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import SHAPE_COLUMNS, Floats, Ints, distinct, sum_by
from hiptrace.analysis.core.distribution import lengths
from hiptrace.analysis.core.moments import Moments
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Method, Status, Trace

_T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 6: 2.447, 10: 2.228, 30: 2.042, 10**9: 1.96}


def student_95(degrees: NDArray[Any]) -> Floats:
    """How many standard errors span a two-sided 95% interval."""
    return np.array(np.interp(-1 / np.maximum(degrees, 1), [-1 / key for key in _T_95], [*_T_95.values()]))


def _reach_ns(moments: Moments) -> Floats:
    """How far from the mean a value lies, 95 times in 100. One value alone is trusted to its own size."""
    return np.where(moments.count > 1, student_95(moments.count - 1) * moments.deviation_ns, moments.mean_ns)


def samples_by_op(trace: Trace, timed_rows: Ints) -> Moments:
    """A replay counts with the sum of its work among the rows.

    Scaled up to stand for many, an upper bound would spoil an estimate, so it counts only for want of better.
    """
    events, samples, rows = trace.events, Moments.empty(len(trace.ops)), timed_rows
    if (is_bound := events.method[rows] == Method.AT_MOST.value).any():
        name = trace.ops["name"][events.op[rows]]
        rows = rows[~is_bound | ~np.isin(name, name[~is_bound])]
    duration_ns = lengths(events.gpu_start_ns[rows], events.gpu_end_ns[rows])
    samples.add(events.op[rows], duration_ns)
    is_inside = events.parent[rows] != NONE
    inside = rows[is_inside]
    parents = events.parent[inside]
    replays, place = np.unique(parents, return_inverse=True)
    samples.add(events.op[replays], sum_by(place, duration_ns[is_inside], len(replays)))
    return samples


class Sample:
    """What timed events say of sampled-out ones.

    An op speaks for itself. One with too few samples borrows those of its kernel and shape, or else its name.
    """

    def __init__(self, ops: NDArray[np.void], timed: Moments) -> None:
        pools = [
            np.arange(len(ops)),
            distinct(ops["name"], ops["bytes"], *(ops[each] for each in SHAPE_COLUMNS))[1],
        ]
        pools.append(distinct(ops["name"])[1])
        self._levels = [(pool, timed.grouped(pool, len(ops))) for pool in pools]
        counts = [moments.count[pool] for pool, moments in self._levels]
        reaches_ns = [_reach_ns(moments)[pool] for pool, moments in self._levels]
        self._level = np.argmax(np.array(counts) > 0, axis=0)
        self._count = np.maximum(timed.count, 1)
        self._mean_ns = np.choose(self._level, [moments.mean_ns[pool] for pool, moments in self._levels])
        self._reach_ns = np.select([count > 1 for count in counts], reaches_ns, reaches_ns[-1])
        self.is_known = counts[-1] > 0
        """For each op, whether anything of its name was timed."""

    @classmethod
    def of(cls, trace: Trace, rows: Ints) -> Sample:
        return cls(trace.ops, samples_by_op(trace, rows))

    def weights(self, op: Ints, missing: NDArray[Any]) -> Floats:
        """For each op, how many events one that is timed stands for, itself included."""
        weights = np.ones(len(self._level))
        for level, (pool, moments) in enumerate(self._levels):
            borrowed = np.bincount(pool[op], missing * (self._level[op] == level), len(pool))
            weights += (borrowed / np.maximum(moments.count, 1))[pool]
        return weights

    def estimate(
        self, group: Ints, op: Ints, missing: NDArray[Any], group_count: int
    ) -> tuple[Floats, Floats]:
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


def unseen_inside(counts: Ints, replay_op: NDArray[Any], seen: NDArray[Any]) -> Floats:
    """How often work ran in sampled-out replays, given how often it was seen in timed ones of the same op.

    Counts are by op and status.
    """
    sampled_out, timed = counts[replay_op, Status.SAMPLED_OUT], counts[replay_op, Status.TIMED]
    ratio = sampled_out / np.maximum(timed, 1)
    return np.array(seen * ratio)
