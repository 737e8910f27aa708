"""Several growing traces as one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE
from hiptrace.trace.merge import Placement
from hiptrace.trace.model import Events, Trace
from hiptrace.trace.reader import Change


class JoinedTrace:
    """Unlike merge(), it keeps every row where it is while the parts grow."""

    def __init__(self, origin_unix_ns: int) -> None:
        self.trace = Trace(origin_unix_ns=origin_unix_ns)
        self._room = Events.zeros(0)
        self._places: dict[int, _Places] = {}

    def add(self, changes: Sequence[tuple[Trace, Change]]) -> Change:
        first = end = len(self.trace.events)
        count = first + sum(len(change.new_rows) for _, change in changes)
        if count > len(self._room):
            self._room = Events.zeros(count * 2)
            for name, column in self.trace.events.columns().items():
                getattr(self._room, name)[:first] = column
        amended = [np.empty(0, np.int64)]
        for part, change in changes:
            if id(part) not in self._places:
                self._places[id(part)] = _Places(Placement(self.trace, part, is_growing=True))
            places = self._places[id(part)]
            if len(ops := places.catalog.catch_up()):
                places.ops = np.concatenate([places.ops, len(self.trace.ops) + np.arange(len(ops))])
                self.trace.ops = np.concatenate([self.trace.ops, ops])
            new = slice(change.new_rows.start, change.new_rows.stop)
            if new.stop >= len(places.rows):
                places.rows = np.concatenate(
                    [places.rows[: new.start], np.full(new.stop + 1, NONE, np.int32)]
                )
            places.rows[new] = np.arange(end, end + len(change.new_rows))
            end += len(change.new_rows)
            for rows in (new, change.amended_rows):
                self._copy(part.events[rows], places.rows[rows], places)
            amended.append(places.rows[change.amended_rows].astype(np.int64))
        self.trace.events = self._room[:count]
        return Change(range(first, count), np.concatenate(amended))

    def _copy(self, events: Events, rows: NDArray[Any], places: _Places) -> None:
        shift_ns = places.catalog.shift_ns
        events = dataclasses.replace(events, op=places.ops[events.op], parent=places.rows[events.parent])
        for name, values in events.columns().items():
            getattr(self._room, name)[rows] = values + shift_ns if name.endswith("_ns") else values


@dataclasses.dataclass
class _Places:
    """Where the ops and events of one part are in the whole."""

    catalog: Placement
    ops: NDArray[Any] = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    rows: NDArray[Any] = dataclasses.field(default_factory=lambda: np.full(1, NONE, np.int32))
    """It ends in NONE, so that NONE maps to itself."""
