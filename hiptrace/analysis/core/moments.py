"""What can be known of many durations without keeping them. The moments of parts add up to the whole's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Floats, Ints
from hiptrace.analysis.core.distribution import Distributions

_NO_MINIMUM_NS = 2**62


@dataclass
class Moments:
    """One entry a label, such as an op. An empty label's figures are 0."""

    count: Ints
    total_ns: Ints
    squares_ns2: Floats
    least_ns: Ints
    most_ns: Ints

    @classmethod
    def empty(cls, label_count: int) -> Moments:
        count, total_ns, most_ns = np.zeros((3, label_count), np.int64)
        return cls(count, total_ns, np.zeros(label_count), np.full(label_count, _NO_MINIMUM_NS), most_ns)

    @classmethod
    def of(cls, spread: Distributions) -> Moments:
        """Of values with no weights. Their squares are left out, since only a Sample needs those."""
        least_ns = np.where(spread.count > 0, spread.percentile(0), _NO_MINIMUM_NS)
        return cls(spread.count, spread.total_ns, np.zeros(len(least_ns)), least_ns, spread.percentile(100))

    def add(self, label: NDArray[Any], duration_ns: NDArray[Any]) -> None:
        values_ns = duration_ns.astype(np.int64, copy=False)
        squares_ns2 = np.square(values_ns, dtype=np.float64)
        self.merge(label, Moments(np.ones_like(values_ns), values_ns, squares_ns2, values_ns, values_ns))

    def merge(self, label: NDArray[Any], parts: Moments) -> None:
        """Adds each entry of parts to the label that is given for it."""
        np.add.at(self.count, label, parts.count)
        np.add.at(self.total_ns, label, parts.total_ns)
        np.add.at(self.squares_ns2, label, parts.squares_ns2)
        np.minimum.at(self.least_ns, label, parts.least_ns)
        np.maximum.at(self.most_ns, label, parts.most_ns)

    def grouped(self, group: NDArray[Any], group_count: int) -> Moments:
        groups = Moments.empty(group_count)
        groups.merge(group, self)
        return groups

    @property
    def mean_ns(self) -> Floats:
        return self.total_ns / np.maximum(self.count, 1)

    @property
    def deviation_ns(self) -> Floats:
        spread_ns2 = np.maximum(self.squares_ns2 - self.mean_ns * self.total_ns, 0)
        return np.array(np.sqrt(spread_ns2 / np.maximum(self.count - 1, 1)))
