"""What each exchange carries: one operation, or a whole group of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Floats, Ints, sum_by
from hiptrace.analysis.ranks.exchanges import Exchanges
from hiptrace.analysis.ranks.naming import communicator_labels, identity_of
from hiptrace.analysis.ranks.operations import RECEIVE, SEND, numbered, operations_of
from hiptrace.trace.model import Trace


class Label(NamedTuple):
    name: str
    data_type: str
    communicator: str


@dataclass(frozen=True)
class Loads:
    """The arrays have one entry for each exchange."""

    labels: list[Label]
    label: Ints
    bytes: Ints
    bus_bytes: Floats
    """NaN where unknown."""


def loads_of(trace: Trace, exchanges: Exchanges) -> Loads:
    calls, communicators = exchanges.calls, communicator_labels(trace)
    operations, operation = operations_of(trace, calls.op)
    labels, label_of_operation = numbered(
        [
            Label(each.name, each.data_type, communicators.get(identity_of(each.communicator), ""))
            for each in operations
        ]
    )
    is_send, is_receive = (
        np.array([each.name == name for each in operations], bool) for name in (SEND, RECEIVE)
    )

    def total(values: NDArray[Any]) -> NDArray[Any]:
        """A link sends and receives at once, so only the fuller direction counts."""
        sent, received, others = (
            sum_by(calls.exchange, np.where(is_chosen, values, 0)[operation], len(exchanges))
            for is_chosen in (is_send, is_receive, ~is_send & ~is_receive)
        )
        summed: NDArray[Any] = np.maximum(sent, received) + others
        return summed

    return Loads(
        *_labels_of_exchanges(labels, label_of_operation[operation], calls.exchange, len(exchanges)),
        total(np.array([each.bytes for each in operations], np.int64)),
        total(np.array([each.bus_bytes for each in operations], float)),
    )


def _labels_of_exchanges(
    labels: Sequence[Label], label_of_call: Ints, exchange: Ints, count: int
) -> tuple[list[Label], Ints]:
    # Groups with the same calls, in any order, have the same sum of these random numbers.
    marks = np.random.default_rng(0).integers(2**63, size=len(labels))
    _, examples, sort = np.unique(
        sum_by(exchange, marks[label_of_call], count), return_index=True, return_inverse=True
    )
    members: dict[int, list[Label]] = {each: [] for each in examples.tolist()}
    in_example = np.flatnonzero(np.isin(exchange, examples))
    for own, label in zip(exchange[in_example].tolist(), label_of_call[in_example].tolist(), strict=True):
        members[own].append(labels[label])
    joined, number = numbered([_joined(each) for each in members.values()])
    return joined, number[sort]


def _joined(members: Sequence[Label]) -> Label:
    """Such as "2 Recv + 2 Send"."""
    counts = sorted(Counter(each.name for each in members).items())
    return Label(
        " + ".join(name if count == 1 else f"{count} {name}" for name, count in counts),
        ", ".join(sorted({each.data_type for each in members} - {""})),
        "; ".join(sorted({each.communicator for each in members} - {""})),
    )
