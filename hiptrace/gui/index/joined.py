"""Several growing traces as one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Hole, reference_fields
from hiptrace.trace.model import OP_REFERENCES, Events, Trace
from hiptrace.trace.reader import Change

_AMENDABLE = ("processes", "threads", "devices", "streams", "sites", "holes")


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
            places = self._places.setdefault(id(part), _Places())
            shift_ns = part.origin_unix_ns - self.trace.origin_unix_ns if part.origin_unix_ns else 0
            self._add_catalog(part, places, shift_ns)
            new = slice(change.new_rows.start, change.new_rows.stop)
            if new.stop >= len(places.rows):
                places.rows = np.concatenate(
                    [places.rows[: new.start], np.full(new.stop + 1, NONE, np.int32)]
                )
            places.rows[new] = np.arange(end, end + len(change.new_rows))
            end += len(change.new_rows)
            for rows in (new, change.amended_rows):
                self._copy(part.events[rows], places.rows[rows], places, shift_ns)
            amended.append(places.rows[change.amended_rows].astype(np.int64))
        self.trace.events = self._room[:count]
        return Change(range(first, count), np.concatenate(amended))

    def _copy(self, events: Events, rows: NDArray[Any], places: _Places, shift_ns: int) -> None:
        events = dataclasses.replace(events, op=places.ops[events.op], parent=places.rows[events.parent])
        for name, values in events.columns().items():
            getattr(self._room, name)[rows] = values + shift_ns if name.endswith("_ns") else values

    def _add_catalog(self, part: Trace, places: _Places, shift_ns: int) -> None:
        for table in ROW_TYPES:
            rows, moved, seen = getattr(self.trace, table), places.tables[table], places.seen[table]
            source = getattr(part, table)
            for index in range(0 if table in _AMENDABLE else len(seen), len(source)):
                row = source[index]
                if index < len(seen) and row is seen[index]:
                    continue
                fields = {name: places.of(name, getattr(row, name)) for name in reference_fields(table)}
                if isinstance(row, Hole):
                    fields |= {"start_ns": row.start_ns + shift_ns, "end_ns": row.end_ns + shift_ns}
                new = dataclasses.replace(row, **fields)
                if index < len(seen):
                    rows[moved[index]], seen[index] = new, row
                else:
                    moved.append(rows.add(new) if table in _AMENDABLE else rows.intern(new))
                    seen.append(row)
        ops = part.ops[len(places.ops) :].copy()
        if len(ops):
            for column in OP_REFERENCES:
                ops[column] = [places.of(column, index) for index in ops[column].tolist()]
            places.ops = np.concatenate([places.ops, len(self.trace.ops) + np.arange(len(ops))])
            self.trace.ops = np.concatenate([self.trace.ops, ops])


class _Places:
    """Where the rows of one part are in the whole."""

    def __init__(self) -> None:
        self.tables: dict[str, list[int]] = {table: [] for table in ROW_TYPES}
        self.seen: dict[str, list[Any]] = {table: [] for table in ROW_TYPES}
        self.ops: NDArray[Any] = np.empty(0, np.int64)
        self.rows: NDArray[Any] = np.full(1, NONE, np.int32)
        """It ends in NONE, so that NONE maps to itself."""

    def of(self, field: str, index: int) -> int:
        return NONE if index == NONE else self.tables[REFERENCES[field]][index]
