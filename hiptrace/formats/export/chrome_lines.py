"""Formats many JSON events at once, each from a beginning that it shares with others and its own numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_BATCH_BYTES = 1 << 21
_OWN_BYTES = 80


def line(event: dict[str, Any]) -> bytes:
    return b",\n" + msgspec.json.encode(event)


def beginning(fields: dict[str, Any], args: dict[str, Any] | None = None) -> bytes:
    """An event whose object, or whose args, is left open for more keys."""
    return line(fields)[:-1] if args is None else line(fields | {"args": args})[:-2]


def digits(numbers: NDArray[Any]) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def microseconds(times_ns: NDArray[np.int64]) -> pa.Array:
    """Exact, so that slices which touch do not come to overlap."""
    return pa.array(times_ns).view(pa.decimal64(18, 3)).cast(pa.string())


def optional(key: str, values: Callable[[], pa.Array], is_present: NDArray[np.bool_]) -> pa.Array | str:
    if not is_present.any():
        return ""
    return pc.if_else(is_present, pc.binary_join_element_wise(f',"{key}":', values(), ""), "")


class Lines:
    def __init__(self, begin: Callable[..., bytes]) -> None:
        """begin is given one number from each key column."""
        self._begin = functools.cache(begin)

    def format(self, keys: Sequence[Any], *rest: pa.Array | str) -> Iterator[pa.Buffer]:
        """Keys are columns of numbers from 0 up. A line is its beginning, then one of each of the rest."""
        if not len(keys[0]):
            return
        sizes = [int(column.max()) + 1 for column in keys]
        distinct, which = np.unique(np.ravel_multi_index(keys, sizes), return_inverse=True)
        texts = list(map(self._begin, *(column.tolist() for column in np.unravel_index(distinct, sizes))))
        beginnings, choice = pa.array(texts, pa.string()), pa.array(which)
        line_bytes = np.take([len(text) for text in texts], which).mean() + _OWN_BYTES
        step = max(int(_BATCH_BYTES / line_bytes), 1)
        for first in range(0, len(which), step):
            parts = [part if isinstance(part, str) else part.slice(first, step) for part in rest]
            lines = pc.binary_join_element_wise(beginnings.take(choice.slice(first, step)), *parts, "")
            yield lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
