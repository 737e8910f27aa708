"""What an export reads: a catalog, and events that come in pieces so that they are never all in memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core import units
from hiptrace.analysis.core.columns import launch_order
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Note, Rows, Stack, reference_fields
from hiptrace.trace.model import OP_REFERENCES, Events, Kind, Progress, Trace, is_gpu_work
from hiptrace.trace.piece import Piece, pieces_of
from hiptrace.trace.source import Source

PIECE_ROWS = 1 << 16


@dataclass(frozen=True)
class _Stretch:
    """Events that are read together."""

    count: int
    processes: range
    pieces: Callable[[], Iterator[Piece]]


@dataclass(frozen=True)
class Feed:
    catalog: Trace
    """With its ops, and no events."""
    window: Selection
    _stretches: list[_Stretch]

    @classmethod
    def of(cls, source: Source, window: Selection, progress: Progress) -> Feed:
        """Of our own files, only the segments that reach into the window are read."""
        trace, places = source.catalog, source.places(window.window)
        for done, place in enumerate(places, 1):
            place.member.read(place.segment, ops_only=True)
            progress(done / len(places))
        stretches = [
            _Stretch(place.segment.events, place.member.processes, partial(source.pieces, [place]))
            for place in places
        ]
        if len(trace.events):
            pieces = partial(pieces_of, trace, launch_order(trace))
            stretches.append(_Stretch(len(trace.events), range(len(trace.processes)), pieces))
        return cls(
            _as_of_window(dataclasses.replace(trace, events=Events.blank(0)), window), window, stretches
        )

    def segments(self, progress: Progress) -> Iterator[Piece]:
        """They may hold events outside the window."""
        done, total = 0, sum(stretch.count for stretch in self._stretches)
        for stretch in self._stretches:
            for piece in stretch.pieces():
                yield piece
                done += len(piece)
                progress(min(done / max(total, 1), 1))

    def pieces(self, progress: Progress) -> Iterator[Piece]:
        """The events in the window, few enough at a time to be turned into text."""
        for segment in self.segments(progress):
            chosen = self.within(segment)
            yield from (chosen[first : first + PIECE_ROWS] for first in range(0, len(chosen), PIECE_ROWS))

    def sliced(self, progress: Progress) -> Iterator[Piece]:
        """What overlaps the window, with all the work of its replays and the allocations live in it."""
        ops, (from_ns, to_ns) = self.catalog.ops, self.window.window
        live, seen = Piece.join([]), np.empty(0, np.int64)
        for segment in self.segments(progress):
            if segment.allocations:
                segment = Piece.join([segment.allocations[~np.isin(segment.allocations.ids, seen)], segment])
            events, kind = segment.events, ops["kind"][segment.events.op]
            is_kept = self._in_window(segment)
            is_kept |= is_gpu_work(kind) & np.isin(events.parent, segment.ids[is_kept])
            is_early_free = (kind == Kind.FREE) & (events.call_start_ns < from_ns)
            is_live = (kind == Kind.ALLOC) & (events.call_start_ns < to_ns)
            is_kept |= is_live & ~np.isin(segment.ids, events.parent[is_early_free])
            is_kept |= is_early_free & np.isin(events.parent, live.ids)
            seen = np.append(seen, segment.ids[kind == Kind.ALLOC])
            piece = dataclasses.replace(segment[is_kept], allocations=live)
            yield piece
            live = piece.live_allocations(ops)

    def within(self, piece: Piece) -> Piece:
        return piece if self.window == EVERYTHING else piece[self._in_window(piece)]

    def _in_window(self, piece: Piece) -> NDArray[np.bool_]:
        """Work brings along the collectives that it carried, as it does its launch."""
        is_kept = self.window.mask(piece.as_trace(self.catalog))
        rows = np.flatnonzero(self.catalog.ops["kind"][piece.events.op] == Kind.COLLECTIVE)
        is_kept[rows] |= np.isin(piece.events.parent[rows], piece.ids[is_kept])
        return is_kept

    def only(self, processes: list[int]) -> Feed:
        """These processes alone, with nothing in the catalog that belongs to the others."""
        catalog, new_ops = _narrowed(self.catalog, processes)

        def narrowed(piece: Piece) -> Piece:
            part = piece[new_ops[piece.events.op] != NONE]
            part.events.op = new_ops[part.events.op]
            return dataclasses.replace(part, allocations=part.allocations and narrowed(part.allocations))

        def pieces(stretch: _Stretch) -> Iterator[Piece]:
            return map(narrowed, stretch.pieces())

        wanted = [each for each in self._stretches if any(process in each.processes for process in processes)]
        return Feed(
            catalog, self.window, [dataclasses.replace(each, pieces=partial(pieces, each)) for each in wanted]
        )


def _as_of_window(catalog: Trace, window: Selection) -> Trace:
    if window == EVERYTHING:
        return catalog
    from_ns, to_ns = window.window
    end = "its end" if window.to_ns is None else units.duration(to_ns)
    note = Note(f"This is the part of a trace from {units.duration(window.from_ns or 0)} to {end}.")
    holes = Rows(hole for hole in catalog.holes if hole.start_ns < to_ns and hole.end_ns >= from_ns)
    triggers = Rows(each for each in catalog.triggers if each.start_ns < to_ns and each.end_ns >= from_ns)
    return dataclasses.replace(catalog, holes=holes, triggers=triggers, notes=Rows([*catalog.notes, note]))


def _narrowed(trace: Trace, processes: list[int]) -> tuple[Trace, NDArray[np.int32]]:
    """Also returns each op's new index, or NONE."""
    is_kept = np.isin(trace.ops["process"], processes)
    part = Trace(origin_unix_ns=trace.origin_unix_ns, ops=trace.ops[is_kept])
    stacks = set(part.ops["stack"].tolist())
    used = {
        "processes": set(processes),
        "names": {name for column in ("name", "api", "error") for name in part.ops[column].tolist()},
        "sites": set(part.ops["site"].tolist()).union(
            *(trace.stacks[each].frames for each in stacks - {NONE})
        ),
        "stacks": stacks,
    }
    moved: dict[str, dict[int, int]] = {}
    for table in ROW_TYPES:
        rows: Rows[Any] = getattr(part, table)
        references, moved[table] = reference_fields(table), {NONE: NONE}
        for index, row in enumerate(getattr(trace, table)):
            if table not in used or index in used[table]:
                fields = {name: moved[REFERENCES[name]].get(getattr(row, name)) for name in references}
                if table == "stacks":
                    row = Stack.of(map(moved["sites"].__getitem__, row.frames), row.site)
                if None not in fields.values():
                    moved[table][index] = rows.add(dataclasses.replace(row, **fields))
    for column in OP_REFERENCES:
        part.ops[column] = [moved[REFERENCES[column]].get(index, NONE) for index in part.ops[column].tolist()]
    return part, np.where(is_kept, np.cumsum(is_kept) - 1, NONE).astype(np.int32)
