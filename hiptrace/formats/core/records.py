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
from hiptrace.trace.model import Direction, HostMemory, Kind, Trace

Shape = tuple[int, int, int]
NO_SHAPE: Shape = (0, 0, 0)
NO_LINK = 0
LINK_LIMIT = 2**44
"""Links are below this, which leaves room for their scope."""
NO_ADDRESS = 0
NULL_ADDRESS = -1
"""Of a free that was given a null pointer."""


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
    """CALL for any runtime call, RANGE, MARK or COLLECTIVE; ALLOC and FREE for a framework's allocator."""
    is_open: bool = False
    grid: Shape = NO_SHAPE
    """As it was passed, which for some calls is in work-items."""
    block: Shape = NO_SHAPE
    shared_bytes: int = 0
    bytes: int = 0
    direction: Direction = Direction.UNKNOWN
    device: Hashable = None
    """Of an allocation, where the file tells."""
    frame: Site | None = None
    """Of a range that is also a frame of the calls made inside it."""
    stack: tuple[Site, ...] = ()
    exchange: Exchange | None = None
    scope: Hashable = None
    """A link holds only between records of one scope, since each process counts its own from 1."""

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
    """None for that of its call or, with no call, the main one of its scope."""
    grid: Shape = NO_SHAPE
    block: Shape = NO_SHAPE
    grid_is_as_passed: bool = False
    shared_bytes: int = 0
    bytes: int = 0
    direction: Direction = Direction.UNKNOWN
    host_memory: HostMemory = HostMemory.UNKNOWN
    resources: Resources | None = None
    scope: Hashable = None


class Sync(NamedTuple):
    """What a file adds about a call that waits, or that records an event."""

    link: int
    device: Hashable
    stream: int | str | None
    """That waits, is waited for or is recorded on."""
    record_link: int = NO_LINK
    """That of the call which recorded the awaited event."""
    scope: Hashable = None


@dataclass
class Reading:
    trace: Trace
    uptime_ns: int | None = None
    """For a file with no wall clock: the time, on its machine's own clock, from which the trace counts."""


def in_blocks(work_items: Shape, block: Shape) -> Shape:
    x, y, z = (-(-items // size) if size else 0 for items, size in zip(work_items, block, strict=True))
    return x, y, z


def direction_in(text: str) -> Direction:
    """Reads HtoD, H2D, HOST_TO_DEVICE and CopyHostToDevice. A peer or an array is on a device."""
    ends = re.search(r"(?i)(host|device)_?to_?(host|device)", text)
    if not (ends := ends or re.search("([HDPA])(?:to|2)([HDPA])", text)):
        return Direction.UNKNOWN
    return Direction["_TO_".join("HOST" if end[0] in "Hh" else "DEVICE" for end in ends.groups())]


def direction_numbered(copy_kind: object) -> Direction:
    """From a hipMemcpyKind."""
    return direction_in({"0": "HtoH", "1": "HtoD", "2": "DtoH", "3": "DtoD"}.get(str(copy_kind), ""))


def host_memory_in(text: str) -> HostMemory:
    found = (each for each in (HostMemory.PAGEABLE, HostMemory.PINNED) if each.name in text.upper())
    return next(found, HostMemory.UNKNOWN)


def operation_kind(text: str) -> Kind | None:
    """From ROCm's name for a type of GPU operation. None for a packet that does no work."""
    if re.fullmatch(r"(?i)(Internal)?Marker|Barrier|<barrier packet>", text):
        return None
    if re.fullmatch(r"Fill(Buffer|Image)?|Memset", text):
        return Kind.FILL
    is_copy = re.fullmatch(r"Copy\w+To\w+|Memcpy|MEMORY_COPY\w*|async-copy.*", text)
    return Kind.COPY if is_copy else Kind.KERNEL


def address_in(text: object) -> int:
    """From a pointer as C or C++ prints it."""
    if digits := re.search(r"0x([0-9a-fA-F]{1,16})", str(text)):
        return int(digits[1], 16) % 2**63 or NULL_ADDRESS
    return NULL_ADDRESS if str(text) in ("0", "(nil)", "(null)", "nullptr") else NO_ADDRESS


class Columns(NamedTuple):
    which: NDArray[np.int64]
    """An index into what the records share."""
    start_ns: NDArray[np.int64]
    end_ns: NDArray[np.int64]
    links: NDArray[np.int64]
    addresses: NDArray[np.int64]

    def only(self, chosen: NDArray[np.bool_]) -> Columns:
        return Columns(*(column[chosen] for column in self))


class Records[Shared: (Call, Work)]:
    """Takes records in batches, and describes each distinct one only once."""

    def __init__(self) -> None:
        self.shared: list[Shared] = []
        """Once all records are in, a reader may replace these by what it has learnt since."""
        self._indexes: dict[Shared, int] = {}
        self._describers: dict[object, Callable[[Any], int]] = {}
        self._batches = [np.empty((len(Columns._fields), 0), np.int64)]

    def extend[Key](
        self,
        keys: Iterable[Key],
        describe: Callable[[Key], Shared | None],
        start_ns: ArrayLike,
        end_ns: ArrayLike,
        links: ArrayLike = NO_LINK,
        addresses: ArrayLike = NO_ADDRESS,
    ) -> None:
        """A record that is described as None is left out."""
        if describe not in self._describers:
            self._describers[describe] = functools.cache(lambda key: self.index(describe(key)))
        which = np.fromiter(map(self._describers[describe], keys), np.int64)
        batch = np.array(np.broadcast_arrays(which, start_ns, end_ns, links, addresses), np.int64)
        self._batches.append(batch[:, which != NONE])

    def add(
        self, records: Iterable[Shared], start_ns: ArrayLike, end_ns: ArrayLike, links: ArrayLike = NO_LINK
    ) -> None:
        self.extend(records, _itself, start_ns, end_ns, links)

    def index(self, record: Shared | None) -> int:
        if record is None:
            return NONE
        index = self._indexes.setdefault(record, len(self.shared))
        if index == len(self.shared):
            self.shared.append(record)
        return index

    def with_links(self, links: list[int]) -> Iterator[tuple[Shared, int, int, int]]:
        """The records so far that have one of these links, each with its start, end and link."""
        if links:
            columns = np.concatenate(self._batches, axis=1)
            for which, start_ns, end_ns, link, _ in columns[:, np.isin(columns[3], links)].T.tolist():
                yield self.shared[which], start_ns, end_ns, link

    def take_columns(self) -> Columns:
        columns, self._batches = np.concatenate(self._batches, axis=1), []
        return Columns(*columns)


def _itself[Record](record: Record) -> Record:
    return record
