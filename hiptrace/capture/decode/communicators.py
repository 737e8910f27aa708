"""Turns what one process says of its communicators, and of its collectives' arguments, into rows."""

from __future__ import annotations

from typing import NamedTuple

from hiptrace.trace.catalog import NONE, Catalog, Collective, Communicator

_TYPES = dict(
    enumerate(
        (
            *(("int8", 1), ("uint8", 1), ("int32", 4), ("uint32", 4), ("int64", 8), ("uint64", 8)),
            *(("float16", 2), ("float32", 4), ("float64", 8), ("bfloat16", 2)),
            *(("float8_e4m3", 1), ("float8_e5m2", 1)),
        )
    )
)
"""By ncclDataType_t: the name, and the bytes of an element."""
_MAX_COUNT = 2**56


class Arguments(NamedTuple):
    row: int
    """Of the catalog's collectives."""
    bytes: int
    captured_stack_id: int
    kernel_id: int
    """Like the stack, only of one in a graph."""


def _rank_or_size(number: int) -> int:
    return number if 0 <= number < 2**31 else NONE


def _count(number: int) -> int:
    return number if 0 <= number < _MAX_COUNT else 0


class Communicators:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._rows: dict[int, int] = {}
        self.arguments: dict[int, Arguments] = {}

    def learn_communicator(self, process: int, numbers: list[int]) -> None:
        """It is told again when its size has become known."""
        its_id, key, size, rank = numbers[:4]
        rows = self._catalog.communicators
        # Not interned, since two that have no key can look alike.
        if its_id not in self._rows:
            self._rows[its_id] = rows.add(Communicator(process, f"{key % 2**64:016x}" if key else ""))
        rows.amend(self._rows[its_id], size=_rank_or_size(size), rank=_rank_or_size(rank))

    def learn_arguments(self, numbers: list[int]) -> None:
        its_id, communicator_id, type_number, peer, count, buffer_count, stack_id, kernel_id = numbers
        if communicator_id not in self._rows:
            return
        type_name, element_bytes = _TYPES.get(type_number, ("", 0))
        collective = Collective(self._rows[communicator_id], type_name, _count(count), _rank_or_size(peer))
        row = self._catalog.collectives.intern(collective)
        self.arguments[its_id] = Arguments(row, _count(buffer_count) * element_bytes, stack_id, kernel_id)
