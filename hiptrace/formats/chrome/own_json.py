"""The `hiptrace` key of our JSON export, which holds the catalog and the ops, and reading such a file back.

Each slice names its op, so the reader needs nothing else from it but its times, status and links.
"""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hiptrace.formats.chrome.events import to_ns
from hiptrace.formats.chrome.stream import EventStream
from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.records import Reading
from hiptrace.trace.catalog import NONE, ROW_TYPES, Note, Rows
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import (
    LATEST_NS,
    OP_COLUMNS,
    Events,
    Method,
    Progress,
    Status,
    Trace,
    ops_from,
)
from hiptrace.trace.validation import check_indexes, check_ops, check_rows

_VERSION = 3
_STATUSES = {None: NONE} | {status.name.lower(): status.value for status in Status}
_METHODS = {None: NONE} | {method.name.lower(): method.value for method in Method}


class _Args(msgspec.Struct, gc=False):
    op: int = NONE
    correlation: int = 0
    parent: int = 0
    event: int = 0
    """The link by which a collective names this work, where that has no call to be named by."""
    sequence: int = 0
    status: str | None = None
    """On the one slice that stands for the event: its call's or, with no call, its GPU work's."""
    timing: str | None = None
    """On GPU slices."""


class _Event(msgspec.Struct, gc=False):
    ts: float = 0
    dur: float = 0
    args: _Args | None = None


def encode_catalog(trace: Trace) -> bytes:
    tables = {table: list(getattr(trace, table)) for table in ROW_TYPES}
    ops = {column: trace.ops[column].tolist() for column in OP_COLUMNS}
    return msgspec.json.encode({"version": _VERSION, **tables, "ops": ops})


def read_catalog(source: Input) -> Trace:
    """The trace with no events."""
    with source.open_text() as (file, _):
        return _decode_catalog(source, EventStream(file, _Event).keys)


def read_own_json(source: Input, progress: Progress) -> Reading:
    with source.open_text() as (file, share):
        stream = EventStream(file, _Event)
        trace = _decode_catalog(source, stream.keys)
        parts = []
        for batch in stream.batches():
            parts.append(_columns(batch))
            progress(share())
    columns = map(np.concatenate, zip(*parts, strict=True))
    op, status, method, link, parent, own_link, sequence, start_ns, duration_ns = columns
    del parts
    check_indexes(op, 0, len(trace.ops))
    if (start_ns == -LATEST_NS).any() or (duration_ns == -LATEST_NS).any():
        raise ValueError("an event's ts or dur is too large to be in microseconds")
    has_call = (trace.ops["thread"] != NONE)[op]
    is_event, is_work = status != NONE, method != NONE
    events = trace.events = Events.blank(int(is_event.sum()))
    events.op[:], events.status[:] = op[is_event], status[is_event]
    row = np.cumsum(is_event, dtype=np.int32) - 1
    calls = np.flatnonzero(is_event & has_call)
    events.sequence[:] = sequence[is_event]
    own_link[calls] = link[calls]
    named = np.flatnonzero(is_event & (own_link != 0))
    named = named[np.argsort(own_link[named], kind="stable")]
    events.call_start_ns[row[calls]] = start_ns[calls]
    events.call_end_ns[row[calls]] = start_ns[calls] + duration_ns[calls]

    def rows_of(links: NDArray[Any]) -> NDArray[Any]:
        known = np.append(own_link[named], np.uint32(2**32 - 1))
        found = np.searchsorted(known, links)
        rows = np.append(row[named], np.int32(NONE))
        linked: NDArray[Any] = np.where(known[found] == links, rows[found], NONE)
        return linked

    events.parent[:] = rows_of(np.where(has_call, parent, link)[is_event])
    rows = np.where(is_event[is_work], row[is_work], rows_of(link[is_work]))
    work, rows = np.flatnonzero(is_work)[rows != NONE], rows[rows != NONE]
    events.method[rows], events.gpu_start_ns[rows] = method[work], start_ns[work]
    events.gpu_end_ns[rows] = start_ns[work] + duration_ns[work]
    # The file was cut or filtered, and lost their GPU slices.
    lost = events.status == Status.TIMED
    lost[rows] = False
    events.status[lost] = Status.UNTIMED
    trace.notes.extend(Note(f"{source.path.name} {fault}") for fault in stream.faults())
    return Reading(trace)


def _columns(batch: list[_Event]) -> list[NDArray[Any]]:
    events = [event for event in batch if event.args and event.args.op != NONE]
    args = [event.args for event in events if event.args]
    return [
        np.array([each.op for each in args], np.int32),
        np.array([_STATUSES[each.status] for each in args], np.int8),
        np.array([_METHODS[each.timing] for each in args], np.int8),
        np.array([each.correlation for each in args], np.uint32),
        np.array([each.parent for each in args], np.uint32),
        np.array([each.event for each in args], np.uint32),
        np.array([each.sequence for each in args], np.uint32),
        to_ns([event.ts for event in events]),
        to_ns([event.dur for event in events]),
    ]


def _decode_catalog(source: Input, keys: dict[str, msgspec.Raw]) -> Trace:
    own = msgspec.json.decode(keys["hiptrace"], type=dict[str, msgspec.Raw])
    if msgspec.json.decode(own["version"], type=int) > _VERSION:
        raise HiptraceError(f"{source.path} was written by a newer hiptrace. Upgrade hiptrace to open it.")
    trace = Trace(origin_unix_ns=msgspec.json.decode(keys["baseTimeNanoseconds"], type=int))
    for table, row_type in ROW_TYPES.items():
        rows = msgspec.json.decode(own.get(table, b"[]"), type=list[row_type])  # type: ignore[valid-type]
        setattr(trace, table, Rows(rows))
        check_rows(trace, table, rows)
    ops = msgspec.json.decode(own["ops"], type=dict[str, list[int | bool]])
    trace.ops = ops_from(ops)
    check_ops(trace, trace.ops)
    return trace
