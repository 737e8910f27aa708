"""Turns the addresses and handles in one process's events into parents. The trace must not hold them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture.decode.allocations import Allocation, Allocations
from hiptrace.capture.ring.layout import IMPLIED_FREE_API, LinkKind
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import HostMemory, Kind, Status, is_gpu_work

_MEMORY_KINDS = (Kind.ALLOC, Kind.FREE, LinkKind.MAP, LinkKind.UNMAP, LinkKind.RETAIN, LinkKind.RESET)
_IS_OF_MEMORY = np.isin(np.arange(256), _MEMORY_KINDS)
_AWAITS_EVENT = np.isin(np.arange(256), (Kind.WAIT, Kind.STREAM_WAIT, Kind.CALL))
_ROW_BITS = 32


class _Event(NamedTuple):
    kind: int
    link: int
    handle: int
    bytes: int
    device: int
    host_memory: int
    outlives_context: bool
    start_ns: int
    end_ns: int


class Links:
    def __init__(self) -> None:
        self._allocations = Allocations()
        self._last_record: dict[int, int] = {}
        """By GPU event: the row that recorded it last."""
        self._last_work = np.empty(0, np.int64)
        """By row of the catalog's streams."""

    def pair_memory(
        self, raw: NDArray[np.void], first_row: int
    ) -> tuple[NDArray[np.void], NDArray[Any], NDArray[Any]]:
        """Returns the events, where each stood before, and their parents.

        An allocation that ends without a call of its own to free it, as in a reset, gets an implied free.
        """
        implied: list[tuple[int, Allocation]] = []
        freed: list[tuple[int, Allocation]] = []
        places = np.flatnonzero(_IS_OF_MEMORY[raw["kind"]] & (raw["status"] == Status.DONE.value))
        events = map(_Event, *(raw[name][places].tolist() for name in _Event._fields))
        for place, event in zip(places.tolist(), events, strict=True):
            ended = self._change_memory(event, first_row + place + len(implied))
            if event.kind != Kind.FREE:
                implied += [(place, allocation) for allocation in ended]
            elif ended:
                freed.append((place + len(implied), ended[0]))
        source = np.arange(len(raw))
        if implied:
            after = np.array([place + 1 for place, _ in implied])
            source = np.insert(source, after, after - 1)
            raw, places = raw[source], after + np.arange(len(after))
            raw["kind"][places], raw["api"][places] = Kind.FREE, IMPLIED_FREE_API
            raw["end_ns"][places] = raw["start_ns"][places]
            freed += zip(places.tolist(), (allocation for _, allocation in implied), strict=True)
        parents = np.full(len(raw), NONE, np.int64)
        for place, allocation in freed:
            parents[place], raw["bytes"][place] = allocation.row, allocation.bytes
            raw["device"][place] = 0 if allocation.is_on_host else allocation.device_id
        raw["device"][(raw["kind"] == Kind.ALLOC.value) & (raw["host_memory"] == HostMemory.PINNED.value)] = 0
        return raw, source, parents

    def _change_memory(self, event: _Event, row: int) -> list[Allocation]:
        allocations = self._allocations
        if event.kind == Kind.ALLOC:
            is_on_host = event.host_memory == HostMemory.PINNED
            return allocations.add(
                Allocation(
                    row,
                    event.link,
                    event.bytes,
                    event.device,
                    is_on_host,
                    event.outlives_context,
                    event.end_ns,
                )
            )
        if event.kind == Kind.FREE:
            return allocations.free(event.link, event.start_ns)
        if event.kind == LinkKind.MAP:
            return allocations.map(event.link, event.handle)
        if event.kind == LinkKind.UNMAP:
            return allocations.unmap(event.link, event.bytes)
        if event.kind == LinkKind.RETAIN:
            return allocations.retain(event.link)
        return allocations.reset(event.device)

    def pair_events(
        self,
        raw: NDArray[np.void],
        handles: NDArray[Any],
        streams: NDArray[Any],
        first_row: int,
        parents: NDArray[Any],
    ) -> None:
        """Links an event's record to the work before it, and a wait or query to that record."""
        kind = raw["kind"]
        is_record = (kind == LinkKind.EVENT_RECORD.value) & (raw["status"] == Status.DONE.value)
        work = np.flatnonzero(is_gpu_work(kind) & (raw["tid"] != 0) & (raw["status"] != Status.FAILED.value))
        work = work[streams[work] != NONE]
        if (missing := streams.max(initial=NONE) + 1 - len(self._last_work)) > 0:
            self._last_work = np.append(self._last_work, np.full(missing, NONE))
        if len(records := np.flatnonzero(is_record & (streams != NONE))):
            keys = np.sort(streams[work] << _ROW_BITS | work)
            before = np.append(keys, NONE)[np.searchsorted(keys, streams[records] << _ROW_BITS | records) - 1]
            is_in_batch = before >> _ROW_BITS == streams[records]
            in_batch = first_row + before % (1 << _ROW_BITS)
            before_batch = self._last_work[streams[records]]
            work_before = np.where(is_in_batch, in_batch, before_batch)
            parents[records] = work_before
        self._last_work[streams[work]] = first_row + work

        places = np.flatnonzero((is_record | _AWAITS_EVENT[kind]) & (handles != 0))
        columns = (places, handles[places], is_record[places])
        for place, handle, is_recorded in zip(*(column.tolist() for column in columns), strict=True):
            if is_recorded:
                self._last_record[handle] = first_row + place
            else:
                parents[place] = self._last_record.get(handle, NONE)
