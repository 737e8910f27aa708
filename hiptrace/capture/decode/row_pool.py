"""Rows of threads and streams. A server can make those without end, so a flight recording reuses the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from hiptrace.trace.catalog import NONE, Rows

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# A thread that comes back after its row was reused has lost its name, which a few rows are not worth.
_REUSED_FROM_ROWS = 256


class RowPool[Row: DataclassInstance]:
    def __init__(self, rows: Rows[Row]) -> None:
        self._rows = rows
        self.segment = 0
        """The number of the one that is being written."""
        self._last_segment: dict[int, int] = {}
        """By row: the last that refers to it or states it."""
        self._forgetters: dict[int, Callable[[], object]] = {}
        self._free: list[int] = []

    def add(self, row: Row) -> int:
        if self._free:
            index = self._free.pop()
            self._rows[index] = row
            self._rows.amended.add(index)
        else:
            index = self._rows.add(row)
        self.touch([index])
        return index

    def rename(self, index: int, name: str) -> None:
        self._rows.amend(index, name=name)
        self.touch([index])

    def touch(self, indexes: Iterable[int]) -> None:
        self._last_segment.update((index, self.segment) for index in indexes if index != NONE)

    def offer(self, index: int, forget: Callable[[], object]) -> None:
        """Lets the row be reused once no segment has it. Its owner is then told to forget it."""
        self._forgetters[index] = forget

    def free_unused(self, first_segment: int) -> list[int]:
        """The file has no segments before that one."""
        if len(self._rows) < _REUSED_FROM_ROWS:
            return []
        unused = [index for index in self._forgetters if self._last_segment[index] < first_segment]
        for index in unused:
            self._forgetters.pop(index)()
        self._free += unused
        return unused
