"""What must hold of tables that come from a file, whatever its format. Each check raises ValueError."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Catalog, reference_fields
from hiptrace.trace.model import OP_REFERENCES, Direction, HostMemory, Kind

_TYPES: dict[str, set[type]] = {"str": {str}, "bytes": {bytes}}


def check_indexes(indexes: NDArray[Any] | Sequence[int], lowest: int, count: int) -> None:
    if len(indexes) and (np.min(indexes) < lowest or np.max(indexes) >= count):
        raise ValueError("it refers to an entry that it lacks")


def check_types(table: str, columns: Mapping[str, Sequence[Any]]) -> None:
    for each in dataclasses.fields(ROW_TYPES[table]):
        if not set(map(type, columns.get(each.name, []))) <= _TYPES.get(str(each.type), {int, bool}):
            raise ValueError(f"its {table} have a {each.name} of the wrong type")


def check_rows(catalog: Catalog, table: str, rows: Sequence[Any]) -> None:
    for each in dataclasses.fields(ROW_TYPES[table]):
        # Times are shifted and subtracted, and resources go to 32-bit columns.
        limit = 2**31 if table == "resources" else 2**62 if each.name.endswith("_ns") else 2**63
        if each.type == "int" and any(abs(getattr(row, each.name)) >= limit for row in rows):
            raise ValueError(f"one of its {table} has a {each.name} that is out of range")
    for name in reference_fields(table):
        check_indexes([getattr(row, name) for row in rows], NONE, len(getattr(catalog, REFERENCES[name])))
    if table == "stacks":
        if any(len(stack.packed_frames) % 4 for stack in rows):
            raise ValueError("one of its stacks is cut short")
        frames = np.frombuffer(b"".join(stack.packed_frames for stack in rows), "<i4")
        check_indexes(frames, 0, len(catalog.sites))


def check_ops(catalog: Catalog, ops: NDArray[np.void]) -> None:
    for name, choices in (("kind", Kind), ("direction", Direction), ("host_memory", HostMemory)):
        check_indexes(ops[name], 0, len(choices))
    for name in OP_REFERENCES:
        check_indexes(ops[name], NONE, len(getattr(catalog, REFERENCES[name])))
