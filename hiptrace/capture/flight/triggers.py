"""Watches the events of a recording for the conditions of --save-when."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import SHAPE_COLUMNS, Ints, split
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.units import duration
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.options import Rule
from hiptrace.trace.catalog import Trigger
from hiptrace.trace.model import Kind, Method, Status, is_gpu_work
from hiptrace.trace.piece import Piece

_KINDS = {"range": Kind.RANGE, "kernel": Kind.KERNEL, "wait": Kind.WAIT}
_FEWEST_FOR_USUAL = 20
# The system's scheduler alone makes short things take many times their usual length.
_LEAST_EXCESS_NS = 1_000_000
_MOST_SORTS = 1 << 16
_DIGITS = re.compile(r"\d+")


class _Watch:
    """One rule about lengths. Events are of one sort if they differ only in a range's numbers."""

    def __init__(self, builder: TraceBuilder, rule: Rule) -> None:
        self._builder, self.rule = builder, rule
        self._sorts: dict[Any, int] = {}
        self._count, self._log_sum = np.zeros(_MOST_SORTS + 1, np.int64), np.zeros(_MOST_SORTS + 1)
        self._sort_of_op, self._op_generation = np.empty(0, np.int32), builder.op_generation

    def name(self, op: Any) -> str:
        builder = self._builder
        return (
            builder.texts[op["name"]]
            if op["kind"] == Kind.RANGE
            else name_of(builder.catalog, op["name"]).short
        )

    def sorts(self, piece: Piece) -> NDArray[np.int32]:
        """Of each event, or -1 where the rule is not about it."""
        if self._op_generation != self._builder.op_generation:
            self._sort_of_op, self._op_generation = np.empty(0, np.int32), self._builder.op_generation
        if len(new := self._builder.catalog.ops[len(self._sort_of_op) :]):
            sorts = np.full(len(new), -1, np.int32)
            chosen = np.flatnonzero(new["kind"] == _KINDS[self.rule.subject])
            sorts[chosen] = [self._sort(op) for op in new[chosen]]
            self._sort_of_op = np.append(self._sort_of_op, sorts)
        return self._sort_of_op[piece.events.op]

    def _sort(self, op: Any) -> int:
        name = self.name(op)
        if self.rule.pattern and not self.rule.pattern.search(name):
            return -1
        if op["kind"] == Kind.RANGE:
            key: Any = _DIGITS.sub("", name)
        else:
            key = (name, *(int(op[column]) for column in ("site", *SHAPE_COLUMNS)))
        if key not in self._sorts and len(self._sorts) == _MOST_SORTS:
            return _MOST_SORTS
        return self._sorts.setdefault(key, len(self._sorts))

    def limits_ns(self, sort: NDArray[Any], length_ns: Ints) -> NDArray[Any]:
        """Learns from these. The usual length is the geometric mean, which a few stalls hardly move."""
        if self.rule.longest_ns is not None:
            return np.full(len(sort), self.rule.longest_ns)
        earlier = self._count[sort]
        for each, part in split(sort[young := np.flatnonzero(earlier < _FEWEST_FOR_USUAL)]).items():
            earlier[young[part]] = self._count[each] + np.arange(len(young[part]))
        np.add.at(self._count, sort, 1)
        np.add.at(self._log_sum, sort, np.log1p(length_ns))
        usual_ns = np.expm1(self._log_sum[sort] / self._count[sort])
        limit_ns = np.maximum(usual_ns * (self.rule.times_usual or 0), usual_ns + _LEAST_EXCESS_NS)
        is_judged = (earlier >= _FEWEST_FOR_USUAL) & (sort != _MOST_SORTS)
        limits_ns: NDArray[Any] = np.where(is_judged, limit_ns, np.inf)
        return limits_ns


class Triggers:
    def __init__(self, builder: TraceBuilder, rules: Sequence[Rule], fire: Callable[[Trigger], None]) -> None:
        self._builder, self._fire = builder, fire
        self._watches = [_Watch(builder, rule) for rule in rules if rule.subject != "stall"]
        self._stall_ns = min(
            (rule.longest_ns or 0 for rule in rules if rule.subject == "stall"), default=None
        )
        self._progress_ns: int | None = None
        """When GPU work last ended. None before any has, and while a stall that has been told lasts."""
        self._told_ids: set[int] = set()
        """Of events that were too long while still open."""

    def see_ended(self, piece: Piece) -> None:
        events = piece.events
        if self._stall_ns and len(piece):
            self._see_progress(piece, self._stall_ns)
        for watch in self._watches:
            sort, on_gpu = watch.sorts(piece), watch.rule.subject == "kernel"
            is_known = (events.status == Status.TIMED) & (events.method != Method.AT_MOST) if on_gpu else True
            own = piece[rows := np.flatnonzero((sort >= 0) & is_known)]
            times = own.events
            start_ns, end_ns = (
                (times.gpu_start_ns, times.gpu_end_ns) if on_gpu else (times.call_start_ns, times.call_end_ns)
            )
            limit_ns = watch.limits_ns(sort[rows], end_ns - start_ns)
            over = np.flatnonzero((end_ns - start_ns > limit_ns) & ~np.isin(own.ids, list(self._told_ids)))
            if len(over):
                worst = over[(end_ns - start_ns)[over].argmax()]
                length_ns = end_ns[worst] - start_ns[worst]
                took = f"took {duration(length_ns)}, over its limit of {duration(limit_ns[worst])}"
                self._tell(watch, times.op[worst], took, int(start_ns[worst]), int(end_ns[worst]))

    def look_at_clock(self, seen_until_ns: int) -> None:
        """All that the processes did before that time has been decoded."""
        if (
            self._stall_ns
            and self._progress_ns is not None
            and seen_until_ns - self._progress_ns > self._stall_ns
        ):
            self._tell_stall(self._progress_ns, seen_until_ns)
            self._progress_ns = None
        watches = [each for each in self._watches if each.rule.longest_ns and each.rule.subject != "kernel"]
        if not watches:
            return
        opened = self._builder.open_events()
        self._told_ids &= set(opened.ids.tolist()) if self._told_ids else set()
        for watch in watches:
            start_ns = opened.events.call_start_ns
            is_over = (watch.sorts(opened) >= 0) & (seen_until_ns - start_ns > (watch.rule.longest_ns or 0))
            for row in np.flatnonzero(is_over & ~np.isin(opened.ids, list(self._told_ids))):
                self._told_ids.add(int(opened.ids[row]))
                lasted = f"had not ended after {duration(seen_until_ns - start_ns[row])}"
                self._tell(watch, opened.events.op[row], lasted, int(start_ns[row]), seen_until_ns)

    def _see_progress(self, piece: Piece, stall_ns: int) -> None:
        events = piece.events[is_gpu_work(self._builder.catalog.ops["kind"][piece.events.op])]
        end_ns = np.sort(np.maximum(events.gpu_end_ns, events.call_end_ns))
        if self._progress_ns is not None:
            end_ns = np.append(self._progress_ns, end_ns[end_ns > self._progress_ns])
        for gap in np.flatnonzero(np.diff(end_ns) > stall_ns):
            self._tell_stall(int(end_ns[gap]), int(end_ns[gap + 1]))
        if len(end_ns):
            self._progress_ns = int(end_ns[-1])

    def _tell_stall(self, start_ns: int, end_ns: int) -> None:
        self._fire(Trigger(f"No GPU work ended for {duration(end_ns - start_ns)}", start_ns, end_ns))

    def _tell(self, watch: _Watch, op: int, what: str, start_ns: int, end_ns: int) -> None:
        name = watch.name(self._builder.catalog.ops[op])
        self._fire(Trigger(f"The {watch.rule.subject} {name} {what}", start_ns, end_ns))
