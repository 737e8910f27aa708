"""Results of the analysis as Arrow tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hiptrace.analysis.core.naming import gpu_label, memory_label
from hiptrace.analysis.idle.gaps import Cause, find_gaps
from hiptrace.analysis.stats.figures import Stats
from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.trace.model import Trace

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


def stats_table(trace: Trace, row_type: type[Stats], rows: Sequence[Stats]) -> pa.Table:
    columns = {
        name: pa.array([getattr(row, name) for row in rows], _ARROW_TYPES[(*get_args(hint), hint)[0]])
        for name, hint in get_type_hints(row_type).items()
        if name != "name_index"
    }
    return pa.table(columns | {"modelled": pa.repeat(trace.modelled, len(rows))})


def gap_table(trace: Trace) -> pa.Table:
    gaps = find_gaps(trace)
    start_ns, end_ns, cause, next_row, blamed_row = (
        _joined([getattr(each, name) for each in gaps.values()])
        for name in ("start_ns", "end_ns", "cause", "next_row", "blamed_row")
    )
    return pa.table(
        {
            "device": _repeated([gpu_label(trace, gpu) for gpu in gaps], [*map(len, gaps.values())]),
            "start_ns": start_ns,
            "end_ns": end_ns,
            "duration_ns": end_ns - start_ns,
            "cause": pa.DictionaryArray.from_arrays(
                cause.astype(np.int8), [each.name.lower() for each in Cause]
            ),
            "next_event": next_row,
            "blamed_event": blamed_row,
            "modelled": pa.repeat(trace.modelled, len(cause)),
        }
    )


def memory_table(trace: Trace) -> pa.Table:
    tracks = memory_tracks(trace)
    counts = [len(track.time_ns) for track in tracks.values()]
    return pa.table(
        {
            "where": _repeated([memory_label(trace, device) for device in tracks], counts),
            "time_ns": _joined([track.time_ns for track in tracks.values()]),
            "bytes_in_use": _joined([track.bytes_in_use for track in tracks.values()]),
        }
    )


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(parts or [np.empty(0, np.int64)])


def _repeated(labels: list[str], counts: list[int]) -> pa.Array:
    return pa.array(labels, pa.string()).dictionary_encode().take(np.repeat(np.arange(len(labels)), counts))
