"""Events whose return or result is still to come."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import is_gpu_work


class Kept(NamedTuple):
    """What is needed to close some events, as one array a field."""

    kind: Ints
    name: Ints
    device: Ints
    stream: Ints
    ticket: Ints
    id: Ints
    start_ns: Ints
    end_ns: Ints
    estimate_ns: Ints
    """The duration that a provisional result gave it, or NONE."""

    @property
    def is_work(self) -> Mask:
        return is_gpu_work(self.kind)

    def where(self, chosen: NDArray[Any]) -> Kept:
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Kept(*(column.take(places) for column in self))


def places_of(tickets: NDArray[Any], known: Ints) -> tuple[NDArray[Any], Mask]:
    """Where those of the tickets that are among the known, sorted ones stand, and which those are."""
    tickets = tickets.astype(np.int64)
    places = np.searchsorted(known, tickets)
    is_found = (places < len(known)) & (np.append(known, 0)[places] == tickets)
    return places[is_found], is_found


class OpenEvents:
    def __init__(self) -> None:
        self.kept = Kept(*np.empty((len(Kept._fields), 0), np.int64))
        """In order of ticket."""

    def add(self, events: Kept) -> None:
        self.kept = Kept(*map(np.concatenate, zip(self.kept, events, strict=True)))

    def find(self, tickets: NDArray[Any]) -> tuple[NDArray[Any], Mask]:
        """Where those of the tickets that are open stand, and which those are."""
        return places_of(tickets, self.kept.ticket)

    def match(self, tickets: NDArray[Any], *, is_work: bool) -> tuple[Mask, NDArray[Any]]:
        """Which open events of that sort have one of the tickets, and for each the place of its ticket."""
        places, is_found = self.find(tickets)
        source = np.full(len(self.kept.ticket), NONE)
        source[places] = np.flatnonzero(is_found)
        is_matched = (source != NONE) & (self.kept.is_work == is_work)
        return is_matched, source[is_matched]

    def close(self, tickets: NDArray[Any], *, is_work: bool) -> tuple[Kept, NDArray[Any]]:
        """Takes out the events that match."""
        is_closed, source = self.match(tickets, is_work=is_work)
        closed, self.kept = self.kept.where(is_closed), self.kept.where(~is_closed)
        return closed, source
