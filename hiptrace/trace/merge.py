"""Joins traces into one timeline, aligned by wall clock."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Hole, reference_fields
from hiptrace.trace.model import OP_REFERENCES, Events, Trace

_SHARED_TABLES = ("names", "sites", "resources", "notes")


def merge(traces: Sequence[Trace]) -> Trace:
    """A trace with no wall-clock origin keeps its own times."""
    if len(traces) == 1:
        return traces[0]
    origin_unix_ns = min((trace.origin_unix_ns for trace in traces if trace.origin_unix_ns), default=0)
    whole = Trace(origin_unix_ns=origin_unix_ns, events=Events.zeros(sum(len(t.events) for t in traces)))
    ops, first_op, first_row = [whole.ops], 0, 0
    for trace in traces:
        shift_ns = trace.origin_unix_ns - origin_unix_ns if trace.origin_unix_ns else 0
        moved = _add_catalog(whole, trace, shift_ns)
        ops.append(trace.ops.copy())
        for column in OP_REFERENCES:
            ops[-1][column] = moved[REFERENCES[column]][trace.ops[column]]
        part = whole.events[first_row : first_row + len(trace.events)]
        for name, values in trace.events.columns().items():
            offset = shift_ns if name.endswith("_ns") else first_op if name == "op" else 0
            np.add(values, offset, out=getattr(part, name))
        part.parent[part.parent != NONE] += first_row
        first_op += len(trace.ops)
        first_row += len(part)
    whole.ops = np.concatenate(ops)
    return whole


def _add_catalog(whole: Trace, trace: Trace, shift_ns: int) -> dict[str, NDArray[Any]]:
    """Returns each table's new indexes, followed by NONE so that NONE maps to itself."""
    moved: dict[str, NDArray[Any]] = {}
    for table in ROW_TYPES:
        rows, references, indexes = getattr(whole, table), reference_fields(table), []
        for row in getattr(trace, table):
            fields = {name: int(moved[REFERENCES[name]][getattr(row, name)]) for name in references}
            if isinstance(row, Hole):
                fields |= {"start_ns": row.start_ns + shift_ns, "end_ns": row.end_ns + shift_ns}
            new = dataclasses.replace(row, **fields) if fields else row
            indexes.append(rows.intern(new) if table in _SHARED_TABLES else rows.add(new))
        moved[table] = np.array([*indexes, NONE])
    return moved
