"""The communication in a trace: each call of a collective, and the GPU work that carried it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    GPU_KINDS,
    Ints,
    Mask,
    communication_ops,
    events_of,
    ops_of,
    rows_of,
)
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace

_ISSUED = [status for status in Status if status != Status.FAILED]


@dataclass(frozen=True)
class Calls:
    """One entry for each collective, send or receive, and for each communication kernel that has none."""

    row: Ints
    op: NDArray[np.int32]
    exchange: Ints


@dataclass(frozen=True)
class Exchanges:
    """One entry for each piece of work that communicates. A kernel that carries a whole group is one.

    A call whose own work was not seen, as inside some replays, is an exchange by itself and has no time.
    """

    calls: Calls
    row: Ints
    """The work or, failing that, the replay or the call."""
    device: Ints
    status: NDArray[np.uint8]
    start_ns: Ints
    end_ns: Ints

    def __len__(self) -> int:
        return len(self.row)

    def first_call_row(self, exchange: int) -> int:
        return int(self.calls.row[self.calls.exchange == exchange][0])

    @property
    def is_timed(self) -> Mask:
        is_timed: Mask = self.status == Status.TIMED.value
        return is_timed

    @property
    def duration_ns(self) -> Ints:
        return np.where(self.is_timed, self.end_ns - self.start_ns, 0)


def communication_events(trace: Trace) -> Mask:
    """All that exchanges_of reads."""
    is_collective = events_of(trace, ops_of(trace, Kind.COLLECTIVE))
    parents = trace.events.parent[is_collective]
    is_needed = is_collective | events_of(trace, communication_ops(trace))
    is_needed[parents[parents != NONE]] = True
    return is_needed


def exchanges_of(trace: Trace) -> Exchanges:
    events = trace.events
    collectives = rows_of(trace, ops_of(trace, Kind.COLLECTIVE), *_ISSUED)
    parent = events.parent[collectives]
    parent_op = events.op[parent]
    has_parent = (parent != NONE) & ops_of(trace, *GPU_KINDS)[parent_op]
    has_work = has_parent & ~ops_of(trace, Kind.REPLAY)[parent_op]

    is_bare = events_of(trace, communication_ops(trace), *_ISSUED)
    is_bare[parent[has_work]] = False
    kernels = np.flatnonzero(is_bare)

    call_row = np.append(collectives, kernels)
    own_row = np.append(np.where(has_work, parent, collectives), kernels)
    _, firsts, exchange = np.unique(own_row, return_index=True, return_inverse=True)
    row = np.append(np.where(has_parent, parent, collectives), kernels)[firsts]
    status = _statuses(
        events.status[row], is_own_work=np.append(has_work, np.ones_like(kernels, bool))[firsts]
    )
    start_ns = events.gpu_start_ns[row]
    return Exchanges(
        Calls(call_row, events.op[call_row], exchange),
        row,
        trace.ops["device"][events.op[row]].astype(np.int64),
        status,
        start_ns,
        np.maximum(events.gpu_end_ns[row], start_ns),
    )


def _statuses(status: NDArray[Any], *, is_own_work: Mask) -> NDArray[np.uint8]:
    """Neither a replay's time nor a call's is that of the collective in it."""
    is_untimed = ~is_own_work & np.isin(status, (Status.TIMED, Status.DONE))
    return np.where(is_untimed, np.uint8(Status.UNTIMED), status)
