"""Holds a trace's ranges while its other events pass by, to learn where each can be drawn."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import Ints, distinct, split
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS
from hiptrace.analysis.stats.ranges import project_ranges
from hiptrace.formats.export.chrome_levels import nesting_levels
from hiptrace.trace.model import Events, Status, Trace
from hiptrace.trace.piece import Piece


class Ranges:
    def __init__(self, catalog: Trace, ranges: Piece, track_of_op: Ints) -> None:
        self.piece = ranges
        self._catalog, self._track_of_op = catalog, track_of_op
        events = ranges.events
        self._track, self._start_ns = track_of_op[events.op], events.call_start_ns
        self._end_ns = np.where(events.status == Status.UNFINISHED, LATEST_NS, events.call_end_ns)
        self._cuts_a_call = np.zeros(len(ranges), bool)
        self._projections = [np.empty((4, 0), np.int64)]

    def add_calls(self, calls: Piece) -> None:
        """Those on level 0. A range that another thread stops can end in the middle of one."""
        if not len(self.piece):
            return
        for track, part in split(self._track_of_op[calls.events.op]).items():
            own = calls.events[part]
            order = np.lexsort((own.call_end_ns, own.call_start_ns))
            start_ns, end_ns = (
                np.append(EARLIEST_NS, ns[order]) for ns in (own.call_start_ns, own.call_end_ns)
            )
            near = self._near(own)
            near = near[self._track[near] == track]
            from_ns, to_ns = self._start_ns[near], self._end_ns[near]
            at_start, at_end = (np.searchsorted(start_ns, ns) - 1 for ns in (from_ns, to_ns))
            leaves = (from_ns < end_ns[at_start]) & (end_ns[at_start] < to_ns)
            enters = (from_ns < start_ns[at_end]) & (to_ns < end_ns[at_end])
            self._cuts_a_call[near] |= leaves | enters

    def add_work(self, work: Piece) -> None:
        """Timed work with a call of its own. A replay stands for what is inside it."""
        if not len(self.piece):
            return
        for stream, part in split(self._catalog.ops["stream"][work.events.op]).items():
            own = work[part]
            if len(near := self._near(own.events)):
                found = project_ranges(Piece.join([self.piece[near], own]).as_trace(self._catalog))
                columns = [
                    near[found.row],
                    np.full(len(found.row), stream),
                    found.gpu_start_ns,
                    found.gpu_end_ns,
                ]
                self._projections.append(np.array(columns)[:, found.timed > 0])

    def levels(self) -> Ints:
        """Level 0 is shared with the thread's calls."""
        return nesting_levels(self._track, self._start_ns, self._end_ns, self._cuts_a_call)

    def projections(self) -> tuple[Ints, Ints, Ints, Ints]:
        """For each range and stream that it launched work on: its position, the stream, start and end."""
        position, stream, start_ns, end_ns = np.concatenate(self._projections, axis=1)
        firsts, which = distinct(position, stream)
        earliest_ns, latest_ns = start_ns[firsts], end_ns[firsts]
        np.minimum.at(earliest_ns, which, start_ns)
        np.maximum.at(latest_ns, which, end_ns)
        return position[firsts], stream[firsts], earliest_ns, latest_ns

    def _near(self, calls: Events) -> Ints:
        first_ns, last_ns = calls.call_start_ns.min(), calls.call_end_ns.max()
        return np.flatnonzero((self._start_ns <= last_ns) & (self._end_ns >= first_ns))
