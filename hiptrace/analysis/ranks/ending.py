"""Finds where each process stands at the end of a trace."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    events_of,
    gpu_work,
    host_call_ops,
    launcher_of,
    ops_of,
    rows_by,
    rows_of,
    split,
)
from hiptrace.analysis.core.naming import name_of, process_label
from hiptrace.analysis.core.selection import EARLIEST_NS
from hiptrace.analysis.ranks.exchanges import Exchanges, communication_events, exchanges_of
from hiptrace.analysis.ranks.lines import line_at
from hiptrace.analysis.ranks.naming import job_ranks
from hiptrace.analysis.ranks.operations import Operation, numbered, operations_of
from hiptrace.analysis.ranks.standing import Deed, Entry, Lane, Membership, Standing
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Place, Source

_KEPT_CALLS = 64
"""On each side of a channel's first unfinished call."""
_LAST_SEGMENTS = 3
_LAST_EVENTS = 5000


def last_piece(source: Source) -> Piece:
    """Enough of files of any length to tell where their processes stand."""
    places = [
        Place(member, each) for member in source.members for each in member.file.segments[-_LAST_SEGMENTS:]
    ]
    kept = []
    for piece in source.pieces(places):
        is_kept = communication_events(piece.as_trace(source.catalog))
        is_kept |= piece.events.status == Status.UNFINISHED.value
        is_kept[-_LAST_EVENTS:] = True
        kept.append(piece[np.flatnonzero(is_kept)])
    return Piece.join(kept)


def standings_in(trace: Trace, now_ns: int | None = None) -> list[Standing]:
    """Of the processes that communicate. Give the time now if the trace is still being recorded."""
    exchanges, events = exchanges_of(trace), trace.events
    process_of_call = trace.ops["process"][exchanges.calls.op]
    members = {*np.unique(process_of_call).tolist(), *(each.process for each in trace.communicators)} - {NONE}
    if not members:
        return []
    work = np.flatnonzero(gpu_work(trace))
    work_of = rows_by(trace, trace.ops["process"], work)
    progress_ns = {process: _progress_ns(trace, rows) for process, rows in work_of.items()}
    is_open = events_of(trace, host_call_ops(trace), Status.UNFINISHED) & events.is_open()
    open_of = rows_by(trace, trace.ops["process"], np.flatnonzero(is_open))
    ends_still_ns = _last_moment_ns(trace) - max(progress_ns.values(), default=0)

    lanes, calls_of = _Lanes(trace, exchanges), split(process_of_call)
    ranks, found = job_ranks(trace), []
    memberships: dict[int, list[Membership]] = {}
    for each in trace.communicators:
        memberships.setdefault(each.process, []).append(
            Membership(each.key, each.size, each.rank, each.label)
        )
    hole_ends_ns = {each.process: each.end_ns for each in sorted(trace.holes, key=lambda each: each.end_ns)}
    # One stretch of a long trace may have nothing of a process.
    present = set(trace.ops["process"][np.flatnonzero(np.bincount(events.op))].tolist())
    all_calls, duration_ns = np.arange(len(process_of_call)), exchanges.duration_ns
    for process in sorted(members):
        calls = all_calls[calls_of.get(process, slice(0))]
        last_call_ns = int(lanes.called_ns[calls].max(initial=0))
        standing = Standing(
            host=trace.processes[process].host,
            pid=trace.processes[process].pid,
            rank=ranks[process],
            label=process_label(trace, process),
            memberships=memberships.get(process, []),
            lanes=lanes.of(calls),
            last_work=_latest(trace, work_of.get(process)),
            open_call=_latest(trace, open_of.get(process)),
            still_ns=ends_still_ns if now_ns is None else now_ns - progress_ns.get(process, 0),
            longest_ns=int(duration_ns[exchanges.calls.exchange[calls]].max(initial=0)),
            has_hole=process not in present or hole_ends_ns.get(process, EARLIEST_NS) >= last_call_ns,
        )
        found.append(standing)
    return found


def _progress_ns(trace: Trace, work: Ints) -> int:
    events = trace.events
    timed = work[events.status[work] == Status.TIMED.value]
    return int(
        max(events.call_start_ns[launcher_of(trace, work)].max(), events.gpu_end_ns[timed].max(initial=0))
    )


def _last_moment_ns(trace: Trace) -> int:
    """The recording went on at least until then. A recorder notes the clock while nothing else happens."""
    return max([int(trace.events.call_end_ns.max(initial=0)), *(each.time_ns for each in trace.clocks)])


def _deed(trace: Trace, row: int) -> Deed:
    return Deed(name_of(trace, trace.ops["name"][trace.events.op[row]]).short, line_at(trace, row), row)


def _latest(trace: Trace, rows: Ints | None) -> Deed | None:
    if rows is None:
        return None
    called_ns = trace.events.call_start_ns[launcher_of(trace, rows)]
    return _deed(trace, int(rows[called_ns == called_ns.max()][-1]))


class _Lanes:
    def __init__(self, trace: Trace, exchanges: Exchanges) -> None:
        self._trace, self._exchanges, self._calls = trace, exchanges, exchanges.calls
        self._operations, self._operation = operations_of(trace, self._calls.op)
        self._lane = numbered([(each.channel, each.communicator.rank) for each in self._operations])[1]
        self._sites: dict[int, str] = {}
        events = trace.events
        self.called_ns = events.call_start_ns[launcher_of(trace, self._calls.row)]
        self._is_open: Mask = exchanges.status[self._calls.exchange] == Status.UNFINISHED.value
        # A finished copy's record can be stuck behind a kernel that hangs, so copies are left out.
        running = rows_of(trace, ops_of(trace, Kind.KERNEL, Kind.REPLAY), Status.UNFINISHED)
        running = running[np.argsort(events.call_start_ns[launcher_of(trace, running)], kind="stable")]
        self._running = rows_by(trace, trace.ops["device"], running)
        self._call_of_work = np.full(len(exchanges), NONE)
        self._call_of_work[self._calls.exchange] = self._calls.row

    def of(self, calls: Ints) -> list[Lane]:
        sequence = self._trace.events.sequence[self._calls.row[calls]]
        calls = calls[np.lexsort((sequence, self.called_ns[calls]))]
        return [self._lane_of(calls[part]) for part in split(self._lane[self._operation[calls]]).values()]

    def _lane_of(self, calls: Ints) -> Lane:
        # Work whose result was lost stays unfinished, but holds up nothing if later work has finished.
        timed = np.flatnonzero(self._exchanges.status[self._calls.exchange[calls]] == Status.TIMED.value)
        settled = int(timed.max(initial=-1)) + 1
        stuck = np.flatnonzero(self._is_open[calls[settled:]]) + settled
        first = int(stuck[0]) if len(stuck) else len(calls)
        kept = range(max(first - _KEPT_CALLS, 0), min(first + _KEPT_CALLS, len(calls)))
        example: Operation = self._operations[self._operation[calls[0]]]
        return Lane(
            example.channel,
            example.communicator.rank,
            [self._entry(int(calls[place]), is_finished=place < first) for place in kept],
            self._blocker(int(calls[first])) if len(stuck) else None,
        )

    def _entry(self, call: int, *, is_finished: bool) -> Entry:
        row, op = int(self._calls.row[call]), int(self._calls.op[call])
        operation = self._operations[self._operation[call]]
        if op not in self._sites:
            self._sites[op] = line_at(self._trace, row)
        return Entry(
            operation.name,
            self._sites[op],
            row,
            int(self._trace.events.sequence[row]),
            operation.bytes,
            operation.data_type,
            operation.terms,
            is_finished,
        )

    def _blocker(self, call: int) -> Deed | None:
        trace, exchange = self._trace, self._calls.exchange[call]
        running = self._running.get(int(self._exchanges.device[exchange]))
        if running is None:
            return None
        oldest, own = launcher_of(trace, np.array([running[0], self._exchanges.row[exchange]]))
        if trace.events.call_start_ns[oldest] >= trace.events.call_start_ns[own]:
            return None
        carried = self._call_of_work[self._exchanges.row == running[0]]
        return _deed(trace, int(carried[0] if len(carried) else running[0]))
