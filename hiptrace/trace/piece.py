"""Some of the events of a trace that may be too long for memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import LATEST_NS, Events, Kind, Status, Trace, is_gpu_work

SEGMENT_EVENTS = 1 << 18


@dataclass(frozen=True)
class Piece:
    ids: NDArray[np.int64]
    """The events' numbers in the whole trace, as the parents are."""
    events: Events
    allocations: Piece | None = None
    """Those of earlier pieces that had not been freed when this one began."""

    def __getitem__(self, chosen: NDArray[Any] | slice) -> Piece:
        return Piece(self.ids[chosen], self.events[chosen], self.allocations)

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def join(cls, pieces: Sequence[Piece | None]) -> Piece:
        """Their own events alone."""
        parts = [cls(np.empty(0, np.int64), Events.zeros(0, np.int64)), *filter(None, pieces)]
        columns = zip(*(part.events.columns().values() for part in parts), strict=True)
        return cls(np.concatenate([part.ids for part in parts]), Events(*map(np.concatenate, columns)))

    def as_trace(self, catalog: Trace) -> Trace:
        """For the analysis, which takes a parent as a row. One outside the piece becomes NONE."""
        parent = np.full(len(self), NONE, np.int32)
        if len(children := np.flatnonzero(self.events.parent != NONE)):
            wanted, order = self.events.parent[children], np.argsort(self.ids, kind="stable")
            found = order.take(np.searchsorted(self.ids[order], wanted), mode="clip")
            is_found = self.ids[found] == wanted
            found[~is_found] = NONE
            parent[children] = found
        return dataclasses.replace(catalog, events=dataclasses.replace(self.events, parent=parent))

    def memory_calls(self, ops: NDArray[np.void]) -> Piece:
        """The earlier allocations, and then this piece's allocations and frees."""
        is_memory = np.isin(ops["kind"], (Kind.ALLOC, Kind.FREE))
        return Piece.join([self.allocations, self[is_memory[self.events.op]] if is_memory.any() else None])

    def live_allocations(self, ops: NDArray[np.void]) -> Piece:
        """At its end."""
        calls = self.memory_calls(ops)
        is_made = (ops["kind"][calls.events.op] == Kind.ALLOC) & (calls.events.status == Status.DONE)
        return calls[is_made & ~np.isin(calls.ids, calls.events.parent)]

    def bounds_ns(self, ops: NDArray[np.void]) -> tuple[int, int]:
        """All its calls and work lie between these. What is unfinished goes on for ever."""
        events = self.events
        has_call, is_timed = (ops["thread"] != NONE)[events.op], events.status == Status.TIMED.value
        start_ns = min(
            events.call_start_ns.min(
                initial=LATEST_NS, where=has_call | (~is_timed & (events.parent == NONE))
            ),
            events.gpu_start_ns.min(initial=LATEST_NS, where=is_timed),
        )
        if (events.status == Status.UNFINISHED.value).any():
            return int(start_ns), LATEST_NS
        return int(start_ns), int(max(events.call_end_ns.max(initial=0), events.gpu_end_ns.max(initial=0)))


def pieces_of(trace: Trace, order: NDArray[np.int64] | None = None) -> Iterator[Piece]:
    """In the order of its rows, or in the one given. No cut parts a replay or a collective from its work."""
    events = trace.events
    order = np.arange(len(events)) if order is None else order
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    children = np.flatnonzero(events.parent != NONE)
    kind, child, parent = (
        trace.ops["kind"][events.op[children]],
        place[children],
        place[events.parent[children]],
    )
    # A free may follow its allocation in a later piece, but not stand in an earlier one.
    is_tied = is_gpu_work(kind) | (kind == Kind.COLLECTIVE) | ((kind == Kind.FREE) & (child < parent))
    reach = np.arange(len(order))
    np.maximum.at(reach, np.minimum(child, parent)[is_tied], np.maximum(child, parent)[is_tied])
    allowed = np.flatnonzero(np.maximum.accumulate(reach) == np.arange(len(order))) + 1
    cuts = allowed[np.searchsorted(allowed, np.arange(SEGMENT_EVENTS, len(order), SEGMENT_EVENTS))]
    del place, reach, allowed
    allocations = None
    for rows in filter(len, np.split(order, cuts)):
        piece = Piece(rows, events[rows], allocations)
        piece.events.parent = piece.events.parent.astype(np.int64)
        yield piece
        allocations = piece.live_allocations(trace.ops)
