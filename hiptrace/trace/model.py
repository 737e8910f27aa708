"""A trace in memory.

An *event* is one call, one piece of GPU work, or both. All that repeats from event to event (name, thread,
stream, launch shape) is kept once, as an *op*. So a question about ten million events is mostly a question
about a few hundred ops and one gather: `(trace.ops["kind"] == Kind.KERNEL)[trace.events.op]`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Catalog, Clock, Resources, Rows

Progress = Callable[[float], None]
"""Told the share of some long work that is done. It cancels the work by raising."""


def no_progress(share: float) -> None:
    """The Progress of a caller that shows none."""


class Kind(IntEnum):
    KERNEL = 0
    COPY = 1
    FILL = 2
    REPLAY = 3
    """A graph launch. Its GPU interval spans the events whose parent it is, where those could be seen."""
    WAIT = 4
    """The host waits for a stream; or, with no stream, for the device or an event.

    A polling loop is one wait. The parent of a wait for an event is the call that recorded the event.
    """
    STREAM_WAIT = 5
    """A stream is told to wait for an event. The host goes on."""
    ALLOC = 6
    """With no device, pinned host memory."""
    FREE = 7
    """Its parent is the allocation, where that was recorded."""
    LOAD = 8
    RANGE = 9
    MARK = 10
    CALL = 11
    """Any other runtime call. The parent of one that records an event is the work that it stands behind."""
    SAMPLE = 12
    """No call: while the GPU idled, the thread was seen in this stack, which stands for the interval."""
    COLLECTIVE = 13
    """A call of RCCL or NCCL that communicates, named as in COLLECTIVE_NAMES. Runtime calls lie inside it.

    Its parent is the GPU work that carried it, which several of a group may share. One in a graph stands
    again for each replay, with the replay's call. Its parent is the replay where the inside was not seen.
    """


def is_gpu_work(kind: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of these kinds occupy a GPU. They are the first four."""
    return kind <= Kind.REPLAY.value


def has_text(kind: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of these kinds are named by the program, and so may have another name each time."""
    return np.isin(kind, (Kind.RANGE, Kind.MARK))


class Status(IntEnum):
    TIMED = 0
    """The only status whose GPU interval is valid."""
    FAILED = 1
    UNTIMED = 2
    UNFINISHED = 3
    """GPU work with no result yet; or a wait or range that is still open, whose call_end_ns is its start."""
    SAMPLED_OUT = 4
    """Untimed to keep an overhead budget. Timed events of the same op are a fair sample of these."""
    DONE = 5
    """A call with no GPU work, which returned."""


class Method(IntEnum):
    """How the GPU interval was found."""

    NONE = 0
    BOUND = 1
    MARKERS = 2
    CHAINED = 3
    """Markers, with no start marker of its own."""
    ACTIVITY = 4
    AT_MOST = 5
    """It may include time on the host, such as that of a thread held up before the end marker."""
    IMPORTED = 6


class Direction(IntEnum):
    UNKNOWN = 0
    HOST_TO_DEVICE = 1
    DEVICE_TO_HOST = 2
    DEVICE_TO_DEVICE = 3
    HOST_TO_HOST = 4


class HostMemory(IntEnum):
    UNKNOWN = 0
    PINNED = 1
    PAGEABLE = 2


COPY_NAMES = {
    Direction.UNKNOWN: "Memcpy",
    Direction.HOST_TO_DEVICE: "Memcpy HtoD",
    Direction.DEVICE_TO_HOST: "Memcpy DtoH",
    Direction.DEVICE_TO_DEVICE: "Memcpy DtoD",
    Direction.HOST_TO_HOST: "Memcpy HtoH",
}
FILL_NAME = "Memset"
POINT_TO_POINT_NAMES = ("Send", "Recv")
COLLECTIVE_NAMES = (
    *("AllReduce", "AllGather", "ReduceScatter", "AllToAll", "Broadcast", "Reduce", "Gather", "Scatter"),
    *POINT_TO_POINT_NAMES,
)
SAMPLE_NAME = "(stack sample)"
HOST_FUNCTION_NAME = "(host function)"
"""A CALL the other way: the runtime ran a function of the program's, while its stream stood still."""
IMPLIED_FREE_NAME = "(implied free)"
"""A FREE of no length, at the call that ended an allocation in passing, such as a reset."""

OP = np.dtype(
    [
        ("kind", "u1"),
        ("direction", "u1"),
        ("host_memory", "u1"),
        ("blocking", "?"),  # a copy or fill whose call waits for it
        ("name", "i4"),  # kernel, COPY_NAMES, FILL_NAME or range text; otherwise the same as api
        ("api", "i4"),  # the function called; NONE for ranges, marks and GPU work with no call
        ("error", "i4"),
        ("process", "i4"),
        ("thread", "i4"),  # NONE for GPU work with no call of its own: its call interval is not valid
        ("device", "i4"),
        ("stream", "i4"),
        ("site", "i4"),  # the direct caller; NONE where a runtime in between makes the call, as on NVIDIA
        ("stack", "i4"),
        ("collective", "i4"),
        ("grid_x", "u4"),  # blocks, never work-items; 0 where unknown
        ("grid_y", "u4"),
        ("grid_z", "u4"),
        ("block_x", "u4"),
        ("block_y", "u4"),
        ("block_z", "u4"),
        ("shared_bytes", "u4"),
        ("stratum", "u4"),  # tells apart launches that are alike but were sampled apart, as two graphs' are
        ("bytes", "i8"),  # copied, filled, allocated, freed, or a collective's larger buffer; 0 where unknown
    ]
)
OP_COLUMNS: tuple[str, ...] = OP.names or ()
LATEST_NS = 2**62
OP_REFERENCES = [column for column in OP_COLUMNS if column in REFERENCES]


def ops_from(columns: Mapping[str, Any], first_op: int = 0) -> NDArray[np.void]:
    """From a file's columns. Format 1 has no stratum, and gives each one an op of its own."""
    ops = blank_ops(len(columns["kind"]))
    with_defaults = {"stratum": first_op + np.arange(len(ops)), "stack": NONE, "collective": NONE}
    with_defaults |= columns
    for name in OP_COLUMNS:
        ops[name] = with_defaults[name]
    return ops


def blank_ops(count: int) -> NDArray[np.void]:
    ops = np.zeros(count, OP)
    for column in OP_REFERENCES:
        ops[column] = NONE
    return ops


@dataclass
class Events:
    """One array a column. Rows are in no promised order, and intervals on one stream may overlap."""

    op: NDArray[np.int32]
    status: NDArray[np.uint8]
    method: NDArray[np.uint8]
    parent: NDArray[Any]
    """A row, in 32 bits. In a Piece and in a file it is an id, in 64."""
    call_start_ns: NDArray[np.int64]
    call_end_ns: NDArray[np.int64]
    gpu_start_ns: NDArray[np.int64]
    gpu_end_ns: NDArray[np.int64]
    sequence: NDArray[np.uint32]
    """Of a collective: its number on its communicator, from 1, which is the same on every rank.

    Sends are counted apart for each peer, and so are receives. It is 0 where unknown, as after an attach.
    """

    @classmethod
    def zeros(cls, count: int, parent_type: DTypeLike = np.int32) -> Events:
        """Untouched zeros take no memory, so spare room is free."""
        types = ("i4", "u1", "u1", parent_type, "i8", "i8", "i8", "i8", "u4")
        return cls(*(np.zeros(count, dtype) for dtype in types))

    @classmethod
    def blank(cls, count: int) -> Events:
        events = cls.zeros(count)
        events.parent[:] = NONE
        return events

    def columns(self) -> dict[str, NDArray[Any]]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    def with_room(self, count: int, *, used: int) -> Events:
        """These events if they have count rows, or else more, that begin with the used ones of these."""
        if count <= len(self):
            return self
        room = Events.zeros(count * 2, self.parent.dtype)
        for name, column in room.columns().items():
            column[:used] = getattr(self, name)[:used]
        return room

    def is_open(self, rows: slice | NDArray[Any] = slice(None)) -> NDArray[np.bool_]:
        """Which are calls that have not returned, or ranges that have not ended."""
        is_open: NDArray[np.bool_] = self.status[rows] == Status.UNFINISHED.value
        is_open &= self.call_end_ns[rows] == self.call_start_ns[rows]
        return is_open

    def __len__(self) -> int:
        return len(self.op)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Events:
        """The chosen rows. Their parents still count rows of the whole."""
        return Events(**{name: column[rows] for name, column in self.columns().items()})


@dataclass
class Trace(Catalog):
    ops: NDArray[np.void] = field(default_factory=lambda: blank_ops(0))
    """May hold equal rows, and rows that no event uses."""
    events: Events = field(default_factory=lambda: Events.blank(0))
    origin_unix_ns: int = 0
    """The wall-clock time from which all times count; 0 where unknown."""

    def with_own_tables(self) -> Trace:
        """A copy whose catalog stays as it is while this one's grows."""
        tables: dict[str, Any] = {table: Rows(getattr(self, table)) for table in ROW_TYPES}
        return dataclasses.replace(self, **tables)

    def column(self, name: str) -> NDArray[Any]:
        """A column of the ops, spread over the events."""
        return np.ascontiguousarray(self.ops[name]).take(self.events.op)

    def user_sites(self, ops: NDArray[np.void]) -> NDArray[np.int32]:
        """For each op, the user's own line in its stack or, with no stack, its direct caller."""
        of_stack = np.array([*(stack.site for stack in self.stacks), NONE], np.int32)
        return np.where(ops["stack"] == NONE, ops["site"], of_stack[ops["stack"]])

    def gpu_of_ops(self, first_op: int = 0) -> NDArray[np.int32]:
        """As the device column, but with one device for a GPU that several processes share."""
        gpus: NDArray[np.int32] = np.array([*self.gpu_of_devices(), NONE], np.int32)[
            self.ops["device"][first_op:]
        ]
        return gpus

    def unix_ns_at(self, time_ns: int) -> int:
        clocks = [Clock(0, self.origin_unix_ns), *(each for each in self.clocks if each.time_ns <= time_ns)]
        latest = max(clocks, key=lambda clock: clock.time_ns)
        return latest.unix_ns + time_ns - latest.time_ns

    def time_at(self, unix_ns: int) -> int:
        """Where the wall clock was set back and showed this twice, the later time."""
        clocks = [Clock(0, self.origin_unix_ns), *(each for each in self.clocks if each.unix_ns <= unix_ns)]
        latest = max(clocks, key=lambda clock: clock.time_ns)
        return latest.time_ns + unix_ns - latest.unix_ns

    @property
    def modelled(self) -> bool:
        return any(device.modelled for device in self.devices)

    def resource_rows(self, ops: NDArray[np.void]) -> NDArray[np.int64]:
        """For each op, the latest row of self.resources for its kernel and architecture, or NONE."""
        rows = {(row.name, row.arch): index for index, row in enumerate(self.resources)}
        if not rows:
            return np.full(len(ops), NONE)
        archs = [*(device.arch for device in self.devices), "no device"]
        pairs = zip(ops["name"].tolist(), ops["device"].tolist(), strict=True)
        return np.array([rows.get((name, archs[device]), NONE) for name, device in pairs], np.int64)

    def resources_of(self, ops: NDArray[np.void]) -> list[Resources | None]:
        return [None if row == NONE else self.resources[row] for row in self.resource_rows(ops).tolist()]
