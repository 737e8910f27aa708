"""What a late rank was doing while another waited for it.

Both left their previous collective together. So whatever the late one spent more time on since then is what
made it late, even if that was long before it came.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    communication_ops,
    distinct,
    events_of,
    places_in_runs,
    sum_by,
)
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.schedule import Schedule, schedule_of
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.idle.gaps import Gaps, gaps_in
from hiptrace.analysis.idle.samples import sampled_time
from hiptrace.analysis.ranks.exchanges import Exchanges
from hiptrace.analysis.ranks.lines import line_at
from hiptrace.analysis.ranks.matching import Waits
from hiptrace.analysis.stats.gathering import is_long
from hiptrace.trace.catalog import NONE, Rows
from hiptrace.trace.model import Trace
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Place, Source

_BLAMED_ON_A_CALL = (
    *(Cause.WAIT, Cause.BLOCKING_COPY, Cause.ALLOCATION),
    *(Cause.CODE_LOADING, Cause.RUNTIME_CALL, Cause.HOST_FUNCTION),
)
_WORK, _SAMPLE = 254, 255
"""Beside the causes of idling."""


class Approach(NamedTuple):
    """The times in which a rank was on its way to some collectives."""

    device: int
    times: Union


class Race(NamedTuple):
    late: Approach
    early: Approach


@dataclass(frozen=True)
class Activity:
    text: str
    is_on_gpu: bool
    excess_ns: int
    """How much longer the late rank spent on it."""
    row: int
    """An event whose line it has."""


def race_of(exchanges: Exchanges, waits: Waits, waiters: Ints) -> Race:
    """Between the device that all these exchanges waited for, and the one that waited longest in them."""
    early_device = int(np.bincount(exchanges.device[waiters], waits.waiting_ns[waiters]).argmax())
    early = waiters[exchanges.device[waiters] == early_device]
    late = waits.last[early]

    def approach(own: Ints, first_ns: Ints) -> Approach:
        previous, end_ns = waits.previous[own], exchanges.start_ns[own]
        start_ns = np.where(previous == NONE, end_ns - first_ns, exchanges.end_ns[previous])
        return Approach(int(exchanges.device[own[0]]), union(np.minimum(start_ns, end_ns), end_ns))

    # Before the first collective, only the time of the wait itself can be told from set-up.
    return Race(approach(late, waits.waiting_ns[early]), approach(early, np.zeros_like(early)))


def excesses(source: Source, races: Sequence[Race]) -> list[list[Activity]]:
    """For each race, what the late rank spent more time on, the most first."""
    found: list[dict[str, Activity]] = [{} for _ in races]
    if races and not is_long(source):
        trace = source.load()
        _add_piece(found, races, trace, Piece(np.arange(len(trace.events)), trace.events))
    elif races:
        for piece in source.pieces(_places_of(source, races)):
            _add_piece(found, races, source.catalog, piece)
    return [
        sorted((each for each in own.values() if each.excess_ns > 0), key=lambda each: -each.excess_ns)
        for own in found
    ]


def _places_of(source: Source, races: Sequence[Race]) -> list[Place]:
    times: dict[int, list[Union]] = {}
    for device, own in (approach for race in races for approach in race):
        times.setdefault(source.catalog.devices[device].process, []).append(own)
    return [
        place
        for place in source.places()
        if any(
            len(each.clip(place.start_ns, place.end_ns))
            for process in place.member.processes
            for each in times.get(process, ())
        )
    ]


def _add_piece(found: list[dict[str, Activity]], races: Sequence[Race], catalog: Trace, piece: Piece) -> None:
    processes = {catalog.devices[approach.device].process for race in races for approach in race}
    is_involved = np.isin(catalog.ops["process"], list(processes))
    piece = piece[np.flatnonzero(events_of(replace(catalog, events=piece.events), is_involved))]
    # A rank is held up by its own work and its own idling, even on a GPU that it shares.
    timeline = _Timeline(piece.as_trace(replace(catalog, gpus=Rows())))
    for own, race in zip(found, races, strict=True):
        for approach, sign in ((race.late, 1), (race.early, -1)):
            for each in timeline.activities(approach):
                known = own.get(each.text)
                row = known.row if known and sign < 0 else int(piece.ids[each.row])
                excess_ns = (known.excess_ns if known else 0) + sign * each.excess_ns
                own[each.text] = replace(each, excess_ns=excess_ns, row=row)


class _Spans(NamedTuple):
    """Of one device, by start: its work but for communication, and its gaps."""

    start_ns: Ints
    end_ns: Ints
    reach_ns: Ints
    """The latest end so far."""
    sort: Ints
    row: Ints


class _Timeline:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._texts = trace, dict[tuple[int, int], str]()
        schedule, is_communication = schedule_of(trace), communication_ops(trace)
        self._spans = {
            device: _spans_of(trace, schedule, ~is_communication, device, gaps)
            for device, gaps in gaps_in(trace, schedule).items()
        }

    def activities(self, approach: Approach) -> list[Activity]:
        spans, times = self._spans.get(approach.device), approach.times
        if spans is None or not len(times):
            return []
        first = np.searchsorted(spans.reach_ns, times.start_ns, "right")
        counts = np.maximum(np.searchsorted(spans.start_ns, times.end_ns) - first, 0)
        window = np.repeat(np.arange(len(times)), counts)
        place = places_in_runs(first, counts)
        from_ns = np.maximum(spans.start_ns[place], times.start_ns[window])
        length_ns = np.maximum(np.minimum(spans.end_ns[place], times.end_ns[window]) - from_ns, 0)
        sort, row = spans.sort[place], spans.row[place]
        firsts, group = distinct(sort, self._trace.events.op[row])
        totals_ns = sum_by(group, length_ns, len(firsts))
        return [
            Activity(self._text(each, at), each == _WORK, total_ns, at)
            for each, at, total_ns in zip(
                sort[firsts].tolist(), row[firsts].tolist(), totals_ns.tolist(), strict=True
            )
        ]

    def _text(self, sort: int, row: int) -> str:
        key = sort, int(self._trace.events.op[row])
        if key not in self._texts:
            self._texts[key] = _described(self._trace, sort, row)
        return self._texts[key]


def _spans_of(trace: Trace, schedule: Schedule, is_listed: Mask, device: int, gaps: Gaps) -> _Spans:
    part = schedule.devices[device]
    work = np.flatnonzero(is_listed[schedule.op[part]]) + part.start
    hosts = np.flatnonzero(gaps.cause == Cause.HOST_WORK.value)
    sampled = sampled_time(trace, gaps.start_ns[hosts], gaps.end_ns[hosts], gaps.blamed_row[hosts])
    # The samples of a gap are laid end to end from its start, and the gap keeps what they leave.
    order = np.argsort(sampled.gap, kind="stable")
    gap, length_ns = hosts[sampled.gap[order]], sampled.length_ns[order]
    covered_ns = sum_by(gap, length_ns, len(gaps))
    sample_end_ns = gaps.start_ns[gap] + np.cumsum(length_ns) - (np.cumsum(covered_ns) - covered_ns)[gap]

    start_ns = np.concatenate(
        [schedule.start_ns[work], gaps.start_ns + covered_ns, sample_end_ns - length_ns]
    )
    end_ns = np.concatenate([schedule.end_ns[work], gaps.end_ns, sample_end_ns])
    sort = np.concatenate([np.full(len(work), _WORK), gaps.cause, np.full(len(gap), _SAMPLE)])
    row = np.concatenate([schedule.row[work], gaps.blamed_row, sampled.row[order]])
    order = np.argsort(start_ns, kind="stable")
    return _Spans(
        start_ns[order], end_ns[order], np.maximum.accumulate(end_ns[order]), sort[order], row[order]
    )


def _described(trace: Trace, sort: int, row: int) -> str:
    op = trace.ops[trace.events.op[row]]
    if sort == _SAMPLE:
        return f"host work in {stacks.activity_of(trace, op)}"
    line = line_at(trace, row)
    if sort == _WORK:
        what, relation = name_of(trace, op["name"]).short, "from"
    else:
        what, relation = Cause(sort).label, "at" if sort in _BLAMED_ON_A_CALL else "before"
    return f"{what} {relation} {line}" if line else what
