"""Joins traces into one timeline, aligned by wall clock."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, TIME_FIELDS, Stack, reference_fields
from hiptrace.trace.model import OP, OP_REFERENCES, Events, Trace, blank_ops

_HASH_FACTORS = np.random.default_rng().integers(2**63, size=OP.itemsize // 4, dtype=np.uint64) * 2 + 1


def op_hashes(ops: NDArray[np.void]) -> NDArray[np.uint64]:
    """Equal for equal ops. The factors are random, so that no file can be made to collide."""
    words = np.ascontiguousarray(ops)[:, np.newaxis].view(np.uint32)
    hashes: NDArray[np.uint64] = np.einsum("ij,j->i", words, _HASH_FACTORS)
    return hashes


def common_origin_ns(traces: Iterable[Trace]) -> int:
    return min((trace.origin_unix_ns for trace in traces if trace.origin_unix_ns), default=0)


def merge(traces: Sequence[Trace]) -> Trace:
    """A trace with no wall-clock origin keeps its own times."""
    if len(traces) == 1:
        return traces[0]
    whole = Whole(common_origin_ns(traces))
    events = whole.trace.events = Events.zeros(sum(len(trace.events) for trace in traces))
    first_row = 0
    for trace in traces:
        placement = Placement(whole, trace, is_growing=False)
        part = events[first_row : first_row + len(trace.events)]
        for name, values in trace.events.columns().items():
            np.add(values, placement.shift_ns if name.endswith("_ns") else 0, out=getattr(part, name))
        part.op[:] = whole.intern_ops(placement.moved_ops(trace.ops))[part.op]
        part.parent[part.parent != NONE] += first_row
        first_row += len(part)
    return whole.trace


class Whole:
    """The trace that parts are merged into."""

    def __init__(self, origin_unix_ns: int) -> None:
        self.trace = Trace(origin_unix_ns=origin_unix_ns)
        self._op_room = blank_ops(0)
        self._op_of_hash: dict[int, int] = {}

    def intern_ops(self, ops: NDArray[np.void]) -> NDArray[np.int32]:
        """The index of each op, which is added unless an equal one is there."""
        known, first = self._op_of_hash, len(self._op_of_hash)
        indexes = np.array([known.setdefault(each, len(known)) for each in op_hashes(ops).tolist()], np.int32)
        if len(known) > len(self._op_room):
            self._op_room = np.concatenate([self.trace.ops, blank_ops(len(known))])
        is_new = indexes >= first
        self._op_room[indexes[is_new]] = ops[is_new]
        self.trace.ops = self._op_room[: len(known)]
        return indexes


def moved_stacks(stacks: Iterable[Stack], new_sites: NDArray[np.int32]) -> list[Stack]:
    """new_sites ends in NONE."""
    return [
        Stack(new_sites.take(np.frombuffer(each.packed_frames, "<i4")).tobytes(), int(new_sites[each.site]))
        for each in stacks
    ]


def _is_another(table: str, old: Any, new: Any) -> bool:
    """A flight recording reuses the rows of threads and streams, whose events a live reader still has."""
    return table in ("threads", "streams") and dataclasses.replace(old, name=new.name) != new


class Placement:
    """Where the catalog of one part is in the whole."""

    def __init__(self, whole: Whole, part: Trace, *, is_growing: bool) -> None:
        self.whole, self._part = whole, part
        self.shift_ns = part.origin_unix_ns - whole.trace.origin_unix_ns if part.origin_unix_ns else 0
        # A site of a growing part may yet be resolved, so it cannot share a row.
        self._shared = {"names", "resources", "notes"} | (set() if is_growing else {"sites", "stacks"})
        self._indexes = {table: np.array([NONE], np.int32) for table in ROW_TYPES}
        """Each ends in NONE, so that NONE maps to itself."""
        self.catch_up()

    def catch_up(self) -> None:
        """Carries over the rows that are new or amended."""
        for table, indexes in self._indexes.items():
            rows, source = getattr(self.whole.trace, table), getattr(self._part, table)
            for index in (each for each in source.amended if each < len(indexes) - 1):
                [row] = self._moved_rows(table, [source[index]])
                if table in self._shared:
                    rows.rename(int(indexes[index]), row)
                elif _is_another(table, rows[indexes[index]], row):
                    indexes[index] = rows.add(row)
                else:
                    rows[indexes[index]] = row
            source.amended.clear()
            if new := self._moved_rows(table, source[len(indexes) - 1 :]):
                added = map(rows.intern if table in self._shared else rows.add, new)
                self._indexes[table] = np.concatenate([indexes[:-1], [*added, NONE]], dtype=np.int32)

    def moved(self, field: str, indexes: Any) -> Any:
        """Values of a field that refers to the catalog, in the whole's terms."""
        return self._indexes[REFERENCES[field]][indexes]

    def moved_ops(self, ops: NDArray[np.void]) -> NDArray[np.void]:
        ops = ops.copy()
        for column in OP_REFERENCES:
            ops[column] = self.moved(column, ops[column])
        return ops

    def _moved_rows(self, table: str, rows: list[Any]) -> list[Any]:
        if table == "stacks" and rows:
            sites = self._indexes["sites"]
            return rows if (sites[:-1] == np.arange(len(sites) - 1)).all() else moved_stacks(rows, sites)
        references, times = reference_fields(table) if rows else [], TIME_FIELDS.get(table, ())
        if not references and not times:
            return rows
        return [
            dataclasses.replace(
                row,
                **{name: int(self.moved(name, getattr(row, name))) for name in references},
                **{name: getattr(row, name) + self.shift_ns for name in times},
            )
            for row in rows
        ]
