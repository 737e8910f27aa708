"""Columns of integers as Arrow arrays. A long one is split into its bytes, which then compress far better."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# In a shorter column, the names of the planes would cost more than they save.
_SPLIT_FROM_ROWS = 1024


def to_batch(columns: dict[str, NDArray[Any]]) -> pa.RecordBatch:
    arrays: dict[str, NDArray[Any]] = {}
    for name, values in columns.items():
        if len(values) < _SPLIT_FROM_ROWS or values.itemsize == 1:
            arrays[name] = values
            continue
        wide = values.astype(np.int64, copy=False)
        zigzag = (wide << 1 ^ wide >> 63).view(np.uint64)
        # The first of a column of steps is often the only large one. Its high planes are next to free.
        used = max(-(-int(zigzag.max()).bit_length() // 8), 1)
        arrays |= {f"{name}.{plane}": zigzag.view(np.uint8)[plane::8] for plane in range(used)}
    return pa.RecordBatch.from_arrays(list(map(_arrow, arrays.values())), list(arrays))


def joined(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With the split columns put together, which is work that another thread can do ahead."""
    for name in (each.removesuffix(".0") for each in batch.schema.names if each.endswith(".0")):
        batch = batch.append_column(name, _arrow(column(batch, name)))
    return batch


def has_column(batch: pa.RecordBatch, name: str) -> bool:
    return name in batch.schema.names or f"{name}.0" in batch.schema.names


def column(batch: pa.RecordBatch, name: str) -> NDArray[Any]:
    """Its type may be narrower than the one written."""
    # Array.to_numpy would import pandas where it is installed.
    if name in (names := batch.schema.names):
        return np.from_dlpack(batch[name])
    count = next(plane for plane in range(1, 9) if f"{name}.{plane}" not in names or plane == 8)
    planes = [np.from_dlpack(batch[f"{name}.{plane}"]) for plane in range(count)]
    first = int.from_bytes(bytes(plane[0] for plane in planes), "little")
    # Narrow integers are several times quicker, and often only the first value needs the high planes.
    while len(planes) > 1 and not planes[-1][1:].any():
        planes.pop()
    width = 1 << (len(planes) - 1).bit_length()
    zigzag = planes[-1].astype(f"u{width}")
    for plane in reversed(planes[:-1]):
        zigzag <<= 8
        zigzag |= plane
    signs = np.negative((zigzag & 1).view(f"i{width}"))
    zigzag >>= 1
    values: NDArray[Any] = zigzag.view(f"i{width}") ^ signs
    if len(planes) < count:
        values = values.astype(np.int64)
        values[0] = first >> 1 ^ -(first & 1)
    return values


def _arrow(values: NDArray[Any]) -> pa.Array:
    # pa.array would import pandas too, which takes longer than a short recording.
    plain = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    return pa.Array.from_buffers(pa.from_numpy_dtype(plain.dtype), len(plain), [None, pa.py_buffer(plain)])
