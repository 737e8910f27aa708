"""Holds a trace's ranges while its other events pass by, to learn where each can be drawn."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.columns import Ints, distinct, host_call_ops, split
from hiptrace.analysis.selection import EARLIEST_NS, LATEST_NS
from hiptrace.formats.lanes import nesting_levels
from hiptrace.formats.source import Piece
from hiptrace.trace.model import Status, Trace


class Ranges:
    def __init__(self, catalog: Trace, ranges: Piece, track_of_op: Ints) -> None:
        self.piece = ranges
        self._catalog, self._track_of_op, self._is_call = catalog, track_of_op, host_call_ops(catalog)
        events = ranges.events
        self._track, self._start_ns = track_of_op[events.op], events.call_start_ns
        self._end_ns = np.where(events.status == Status.UNFINISHED, LATEST_NS, events.call_end_ns)
        self._cuts_a_call = np.zeros(len(ranges), bool)
        self._projections = [np.empty((4, 0), np.int64)]

    def add(self, piece: Piece) -> None:
        if not len(self.piece) or not len(calls := piece[self._is_call[piece.events.op]]):
            return
        first_ns, last_ns = calls.events.call_start_ns.min(), calls.events.call_end_ns.max()
        near = np.flatnonzero((self._start_ns <= last_ns) & (self._end_ns >= first_ns))
        if len(near):
            self._find_cuts(near, calls)
            self._project(near, piece)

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

    def _find_cuts(self, near: Ints, calls: Piece) -> None:
        """A range that another thread stops can end in the middle of a call."""
        calls_of = split(self._track_of_op[calls.events.op])
        for track, part in split(self._track[near]).items():
            if track in calls_of:
                own, rows = calls.events[calls_of[track]], near[part]
                order = np.argsort(own.call_start_ns, kind="stable")
                start_ns, end_ns = (
                    np.append(EARLIEST_NS, each[order]) for each in (own.call_start_ns, own.call_end_ns)
                )
                range_start_ns, range_end_ns = self._start_ns[rows], self._end_ns[rows]
                at_start, at_end = (
                    np.searchsorted(start_ns, each) - 1 for each in (range_start_ns, range_end_ns)
                )
                leaves = (range_start_ns < end_ns[at_start]) & (end_ns[at_start] < range_end_ns)
                enters = (range_start_ns < start_ns[at_end]) & (range_end_ns < end_ns[at_end])
                self._cuts_a_call[rows] |= leaves | enters

    def _project(self, near: Ints, piece: Piece) -> None:
        pass
