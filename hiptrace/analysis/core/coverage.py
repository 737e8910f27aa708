"""How much of the time some intervals cover, in memory that does not grow with their number."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hiptrace.analysis.core.columns import Ints
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS

_MOST_CELLS = 2048


def _none() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Coverage:
    """Recent intervals are kept as they are. Older ones are folded into cells, which know only their sums."""

    recent: Union = field(default_factory=lambda: Union(_none(), _none()))
    edges_ns: Ints = field(default_factory=_none)
    ahead_ns: Ints = field(default_factory=_none)
    """The covered time before each edge."""
    is_exact: bool = True
    """False if two parts covered some of one cell each. Their overlap is unknown, and counts as whole."""

    @property
    def total_ns(self) -> int:
        return int(self.ahead_ns[-1:].sum()) + self.recent.total_ns

    def before(self, time_ns: Ints) -> Ints:
        """The covered time before each time. Within a cell it is taken to be spread evenly."""
        folded_ns = np.interp(time_ns, self.edges_ns, self.ahead_ns) if len(self.edges_ns) else 0
        return np.rint(folded_ns).astype(np.int64) + self.recent.before(time_ns)

    def __add__(self, other: Coverage) -> Coverage:
        if not len(other.edges_ns) and (not len(self.edges_ns) or other._start_ns >= self.edges_ns[-1]):
            return Coverage(_joined(self.recent, other.recent), self.edges_ns, self.ahead_ns, self.is_exact)
        edges_ns = np.union1d(np.append(self.edges_ns, min(self._start_ns, other._start_ns)), other.edges_ns)
        mine_ns, theirs_ns = np.diff(self.before(edges_ns)), np.diff(other.before(edges_ns))
        covered_ns = np.maximum(mine_ns, theirs_ns)
        is_known = (np.minimum(mine_ns, theirs_ns) == 0) | (covered_ns == np.diff(edges_ns))
        return Coverage(
            _joined(*(each.recent.clip(int(edges_ns[-1]), LATEST_NS) for each in (self, other))),
            edges_ns,
            np.append(0, np.cumsum(covered_ns)),
            self.is_exact and other.is_exact and bool(is_known.all()),
        )

    def folded(self, *, most_intervals: int, before_ns: int = EARLIEST_NS) -> Coverage:
        """Folds what ends before that time, and as many more of the oldest as are too many."""
        recent = self.recent
        count = max(int(np.searchsorted(recent.end_ns, before_ns)), len(recent) - most_intervals)
        if count <= 0:
            return self
        start_ns, end_ns = self._start_ns, int(recent.end_ns[count - 1])
        # Cells are as long as a power of two, so that every new edge among the old ones is an old edge.
        cell_ns = 1 << ((end_ns - start_ns) // _MOST_CELLS).bit_length()
        inner_ns = np.arange(start_ns // cell_ns + 1, -(-end_ns // cell_ns)) * cell_ns
        edges_ns = np.concatenate([[start_ns], inner_ns, [end_ns]])
        rest = Union(recent.start_ns[count:].copy(), recent.end_ns[count:].copy())
        return Coverage(rest, edges_ns, self.before(edges_ns), self.is_exact)

    def shifted(self, by_ns: int) -> Coverage:
        recent = Union(self.recent.start_ns + by_ns, self.recent.end_ns + by_ns)
        return Coverage(recent, self.edges_ns + by_ns, self.ahead_ns, self.is_exact)

    @property
    def _start_ns(self) -> int:
        return int(min([*self.edges_ns[:1], *self.recent.start_ns[:1], LATEST_NS]))


def _joined(earlier: Union, later: Union) -> Union:
    """Only the end of the earlier one is sorted again."""
    if not len(earlier) or not len(later):
        return earlier if len(earlier) else later
    kept = int(np.searchsorted(earlier.end_ns, later.start_ns[0]))
    rest = union(
        np.concatenate([earlier.start_ns[kept:], later.start_ns]),
        np.concatenate([earlier.end_ns[kept:], later.end_ns]),
    )
    return Union(
        np.concatenate([earlier.start_ns[:kept], rest.start_ns]),
        np.concatenate([earlier.end_ns[:kept], rest.end_ns]),
    )
