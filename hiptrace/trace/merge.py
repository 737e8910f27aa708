"""Joins traces into one timeline, aligned by wall clock."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Hole, reference_fields
from hiptrace.trace.model import OP_REFERENCES, Events, Trace


def merge(traces: Sequence[Trace]) -> Trace:
    """A trace with no wall-clock origin keeps its own times."""
    if len(traces) == 1:
        return traces[0]
    origin_unix_ns = min((trace.origin_unix_ns for trace in traces if trace.origin_unix_ns), default=0)
    whole = Trace(origin_unix_ns=origin_unix_ns, events=Events.zeros(sum(len(t.events) for t in traces)))
    ops, first_op, first_row = [whole.ops], 0, 0
    for trace in traces:
        placement = Placement(whole, trace, is_growing=False)
        ops.append(placement.catch_up())
        part = whole.events[first_row : first_row + len(trace.events)]
        for name, values in trace.events.columns().items():
            offset = placement.shift_ns if name.endswith("_ns") else first_op if name == "op" else 0
            np.add(values, offset, out=getattr(part, name))
        part.parent[part.parent != NONE] += first_row
        first_op += len(trace.ops)
        first_row += len(part)
    whole.ops = np.concatenate(ops)
    return whole


class Placement:
    """Where the catalog and the ops of one part are in the whole."""

    def __init__(self, whole: Trace, part: Trace, *, is_growing: bool) -> None:
        self._whole, self._part = whole, part
        self.shift_ns = part.origin_unix_ns - whole.origin_unix_ns if part.origin_unix_ns else 0
        # A site of a growing part may yet be resolved, so it cannot share a row.
        self._shared = {"names", "resources", "notes"} | (set() if is_growing else {"sites"})
        self._indexes: dict[str, list[int]] = {table: [] for table in ROW_TYPES}
        self._seen: dict[str, list[Any]] = {table: [] for table in ROW_TYPES}
        self._op_count = 0

    def catch_up(self) -> NDArray[np.void]:
        """Carries over new and amended catalog rows, and returns the new ops in the whole's terms."""
        for table in ROW_TYPES:
            self._catch_up_on(table)
        ops = self._part.ops[self._op_count :].copy()
        self._op_count += len(ops)
        for column in OP_REFERENCES if len(ops) else []:
            ops[column] = np.array([*self._indexes[REFERENCES[column]], NONE])[ops[column]]
        return ops

    def _catch_up_on(self, table: str) -> None:
        rows, source = getattr(self._whole, table), getattr(self._part, table)
        indexes, seen, references = self._indexes[table], self._seen[table], reference_fields(table)
        for index in range(len(seen) if table in self._shared else 0, len(source)):
            row = source[index]
            if index < len(seen) and row is seen[index]:
                continue
            fields = {name: self._moved(name, getattr(row, name)) for name in references}
            if isinstance(row, Hole):
                fields |= {"start_ns": row.start_ns + self.shift_ns, "end_ns": row.end_ns + self.shift_ns}
            new = dataclasses.replace(row, **fields) if fields else row
            if index < len(seen):
                rows[indexes[index]], seen[index] = new, row
            else:
                indexes.append(rows.intern(new) if table in self._shared else rows.add(new))
                seen.append(row)

    def _moved(self, field: str, index: int) -> int:
        return NONE if index == NONE else self._indexes[REFERENCES[field]][index]
