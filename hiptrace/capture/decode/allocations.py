"""Follows one process's memory, from each allocation to the call that ends it."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Allocation:
    row: int
    address: int
    """Or its handle, for memory that the program maps itself."""
    bytes: int
    device_id: int
    is_on_host: bool
    outlives_context: bool
    made_ns: int
    holders: int = 1
    """Its handles that have not been released, and its mappings."""


@dataclass
class Allocations:
    """Each method returns the allocations that its call has ended, of those that were recorded."""

    _live: dict[int, Allocation] = field(default_factory=dict)
    _mapped: dict[int, Allocation] = field(default_factory=dict)
    _mapped_addresses: list[int] = field(default_factory=list)

    def add(self, allocation: Allocation) -> list[Allocation]:
        """An address can be given out again before the call that freed it has returned."""
        earlier = self._live.get(allocation.address)
        self._live[allocation.address] = allocation
        return self._let_go(earlier) if earlier and not earlier.outlives_context else []

    def free(self, address: int, called_ns: int) -> list[Allocation]:
        allocation = self._live.get(address)
        return self._let_go(allocation) if allocation and allocation.made_ns <= called_ns else []

    def retain(self, handle: int) -> list[Allocation]:
        if allocation := self._live.get(handle):
            allocation.holders += 1
        return []

    def map(self, address: int, handle: int) -> list[Allocation]:
        ended = self.unmap(address, 1)
        if allocation := self._live.get(handle):
            allocation.holders += 1
            self._mapped[address] = allocation
            bisect.insort(self._mapped_addresses, address)
        return ended

    def unmap(self, address: int, size: int) -> list[Allocation]:
        """One call can take away many mappings that lie in a row."""
        addresses = self._mapped_addresses
        part = slice(bisect.bisect_left(addresses, address), bisect.bisect_left(addresses, address + size))
        unmapped = [self._mapped.pop(each) for each in addresses[part]]
        del addresses[part]
        return [ended for allocation in unmapped for ended in self._let_go(allocation)]

    def reset(self, device_id: int) -> list[Allocation]:
        ended = [
            each for each in self._live.values() if each.device_id == device_id and not each.outlives_context
        ]
        for allocation in ended:
            del self._live[allocation.address]
        return ended

    def _let_go(self, allocation: Allocation) -> list[Allocation]:
        allocation.holders -= 1
        if allocation.holders:
            return []
        if self._live.get(allocation.address) is allocation:
            del self._live[allocation.address]
        return [allocation]
