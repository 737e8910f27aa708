"""Where a process stands among its collectives: all that is needed of it to explain a hang.

A dump carries this from each node to one reader, and must start quickly, so nothing here imports numpy.
"""

from __future__ import annotations

from dataclasses import dataclass

from hiptrace.trace.catalog import NONE


@dataclass(frozen=True)
class Channel:
    """Calls that all ranks number alike: a communicator's collectives, or what one rank sends another."""

    key: str
    size: int
    is_point_to_point: bool = False
    sender: int = NONE
    receiver: int = NONE


@dataclass(frozen=True)
class Deed:
    """A call, or a piece of work."""

    name: str
    site: str
    row: int


@dataclass(frozen=True)
class Entry(Deed):
    """A call of a collective."""

    sequence: int
    bytes: int
    data_type: str
    terms: tuple[str, int, int]
    is_finished: bool


@dataclass(frozen=True)
class Lane:
    """One rank's latest calls on a channel, in order."""

    channel: Channel
    rank: int
    """Within the communicator."""
    entries: list[Entry]
    blocker: Deed | None
    """Earlier work on its device that has not finished, and so may hold up the first unfinished entry."""


@dataclass(frozen=True)
class Membership:
    key: str
    size: int
    rank: int
    label: str


@dataclass(frozen=True)
class Standing:
    host: str
    pid: int
    rank: int
    label: str
    """For a process with no rank."""
    memberships: list[Membership]
    lanes: list[Lane]
    last_work: Deed | None
    open_call: Deed | None
    still_ns: int
    """It has launched and finished no work for at least so long."""
    longest_ns: int
    """Of its collectives that finished."""
    has_hole: bool
    """It may have made calls since its last recorded collective."""
