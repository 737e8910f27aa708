"""What a call of a collective asks for, in terms that are the same on every rank."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, distinct
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.ranks.standing import Channel
from hiptrace.trace.catalog import NONE, Collective, Communicator
from hiptrace.trace.model import POINT_TO_POINT_NAMES, Trace

SEND, RECEIVE = POINT_TO_POINT_NAMES
_ROOTED = ("Broadcast", "Reduce")
_SAME_SIZE_ON_ALL_RANKS = ("AllReduce", "AllGather", "ReduceScatter", *_ROOTED, SEND, RECEIVE)
_SPREAD_OVER_RANKS = ("AllGather", "ReduceScatter", "AllToAll", "Gather", "Scatter")
_NO_COMMUNICATOR, _NO_ARGUMENTS = Communicator(NONE, ""), Collective(NONE)


@dataclass(frozen=True, slots=True)
class Operation:
    """Of a kernel with no call, only the name is known."""

    name: str
    bytes: int
    data_type: str
    peer: int
    communicator: Communicator

    @classmethod
    def of(cls, catalog: Trace, op: Any) -> Operation:
        arguments = _NO_ARGUMENTS if op["collective"] == NONE else catalog.collectives[op["collective"]]
        is_known = arguments.communicator != NONE
        communicator = catalog.communicators[arguments.communicator] if is_known else _NO_COMMUNICATOR
        name = name_of(catalog, op["name"]).short
        return cls(name, int(op["bytes"]), arguments.data_type, arguments.peer, communicator)

    @property
    def channel(self) -> Channel:
        own = self.communicator
        if self.name not in POINT_TO_POINT_NAMES:
            return Channel(own.key, own.size)
        if NONE in (own.rank, self.peer):
            return Channel(own.key, own.size, is_point_to_point=True)
        ends = (own.rank, self.peer) if self.name == SEND else (self.peer, own.rank)
        return Channel(own.key, own.size, True, *ends)

    @property
    def terms(self) -> tuple[str, int, int]:
        """What the ranks must agree on: the operation, its size and its root."""
        return (
            SEND if self.name == RECEIVE else self.name,
            self.bytes if self.name in _SAME_SIZE_ON_ALL_RANKS else 0,
            self.peer if self.name in _ROOTED else NONE,
        )

    @property
    def bus_bytes(self) -> float | None:
        """What crosses each rank's link, by the factors of nccl-tests, so that all operations compare."""
        ranks = self.communicator.size
        if self.name in POINT_TO_POINT_NAMES and self.peer == self.communicator.rank != NONE:
            return 0
        if not self.bytes:
            return None
        if self.name in (*_ROOTED, *POINT_TO_POINT_NAMES):
            return self.bytes
        if ranks > 0 and self.name == "AllReduce":
            return self.bytes * 2 * (ranks - 1) / ranks
        return self.bytes * (ranks - 1) / ranks if ranks > 0 and self.name in _SPREAD_OVER_RANKS else None


def operations_of(catalog: Trace, op: NDArray[Any]) -> tuple[list[Operation], Ints]:
    """The distinct operations of some ops, and which of them each has."""
    used = np.flatnonzero(np.bincount(op, minlength=1))
    ops = catalog.ops[used]
    firsts, number = distinct(ops["name"], ops["bytes"], ops["collective"])
    number_of_op = np.zeros(len(catalog.ops), np.int64)
    number_of_op[used] = number
    return [Operation.of(catalog, each) for each in ops[firsts]], number_of_op[op]


def numbered[Value](values: list[Value]) -> tuple[list[Value], Ints]:
    """The distinct values, and the place of each value among them."""
    places: dict[Value, int] = {}
    numbers = np.array([places.setdefault(each, len(places)) for each in values], np.int64)
    return list(places), numbers
