"""The records that all readers of other tools' files produce."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hiptrace.trace.catalog import NONE, Communicator, Resources, Site
from hiptrace.trace.model import (
    Direction,
    HostMemory,
    Kind,
    Trace,
)

Shape = tuple[int, int, int]
NO_SHAPE: Shape = (0, 0, 0)
NO_LINK = 0


class Exchange(NamedTuple):
    """What a file says of a collective, send or receive."""

    name: str
    communicator: Communicator = Communicator(NONE, "")
    """With no process."""
    data_type: str = ""
    elements: int = 0
    peer: int = NONE
    sequence: int = 0


class Call(NamedTuple):
    """What many host records share. The launch figures fill in what the GPU's record lacks."""

    process: Hashable
    tid: int | str
    name: str
    kind: Kind = Kind.CALL
    """CALL for any runtime call, RANGE, MARK or COLLECTIVE."""
    is_open: bool = False
    grid: Shape = NO_SHAPE
    """As it was passed, which for some calls is in work-items."""
    block: Shape = NO_SHAPE
    shared_bytes: int = 0
    bytes: int = 0
    frame: Site | None = None
    """Of a range that is also a frame of the calls made inside it."""
    stack: tuple[Site, ...] = ()
    exchange: Exchange | None = None

    @property
    def is_replay(self) -> bool:
        return self.kind == Kind.CALL and "GraphLaunch" in self.name


class Work(NamedTuple):
    """What many GPU records share. Of the kind WAIT, it is only the place that a Sync gives a call."""

    kind: Kind
    device: Hashable
    stream: int | str | None
    name: str = ""
    process: Hashable = None
    """None for that of its call or, with no call, the file's main one."""
    grid: Shape = NO_SHAPE
    block: Shape = NO_SHAPE
    grid_is_as_passed: bool = False
    shared_bytes: int = 0
    bytes: int = 0
    direction: Direction = Direction.UNKNOWN
    host_memory: HostMemory = HostMemory.UNKNOWN
    resources: Resources | None = None


class Sync(NamedTuple):
    """What a file adds about a call that waits, or that records an event."""

    link: int
    device: Hashable
    stream: int | str | None
    """That waits, is waited for or is recorded on."""
    record_link: int = NO_LINK
    """That of the call which recorded the awaited event."""


@dataclass
class Reading:
    trace: Trace
    uptime_ns: int | None = None
    """For a file with no wall clock: the time, on its machine's own clock, from which the trace counts."""


def in_blocks(work_items: Shape, block: Shape) -> Shape:
    x, y, z = (-(-items // size) if size else 0 for items, size in zip(work_items, block, strict=True))
    return x, y, z


def direction_in(text: str) -> Direction:
    """Reads the spellings HtoD, HOST_TO_DEVICE and CopyHostToDevice. A peer or an array is on a device."""
    ends = re.search(r"(?i)(host|device)_?to_?(host|device)", text) or re.search("([HDPA])to([HDPA])", text)
    if not ends:
        return Direction.UNKNOWN
    return Direction["_TO_".join("HOST" if end[0] in "Hh" else "DEVICE" for end in ends.groups())]


class Records[Shared: (Call, Work)]:
    """Takes records in batches, and describes each distinct one only once."""

    def __init__(self) -> None:
        self.shared: dict[Shared, int] = {}
        self._indexes: dict[object, Callable[[Any], int]] = {}
        self._batches = [np.empty((4, 0), np.int64)]

    def extend[Key](
        self,
        keys: Iterable[Key],
        describe: Callable[[Key], Shared],
        start_ns: ArrayLike,
        end_ns: ArrayLike,
        links: ArrayLike,
    ) -> None:
        if describe not in self._indexes:
            self._indexes[describe] = functools.cache(lambda key: self.index(describe(key)))
        which = np.fromiter(map(self._indexes[describe], keys), np.int64)
        self._batches.append(np.array([which, start_ns, end_ns, links], np.int64))

    def add(
        self, records: Iterable[Shared], start_ns: ArrayLike, end_ns: ArrayLike, links: ArrayLike
    ) -> None:
        which = [self.index(each) for each in records]
        self._batches.append(np.array([which, start_ns, end_ns, links], np.int64))

    def index(self, record: Shared) -> int:
        return self.shared.setdefault(record, len(self.shared))

    def with_links(self, links: list[int]) -> Iterator[tuple[Shared, int, int, int]]:
        """The records so far that have one of these links, each with its start, end and link."""
        if not links:
            return
        columns, shared = np.concatenate(self._batches, axis=1), list(self.shared)
        for which, start_ns, end_ns, link in columns[:, np.isin(columns[3], links)].T.tolist():
            yield shared[which], start_ns, end_ns, link

    def take_columns(self) -> NDArray[np.int64]:
        columns, self._batches = np.concatenate(self._batches, axis=1), []
        return columns
