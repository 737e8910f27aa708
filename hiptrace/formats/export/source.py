"""What an export reads: a catalog, and events that come in pieces so that they are never all in memory."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import launcher_of
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.formats.core.detect import Format
from hiptrace.formats.core.progress import part_of
from hiptrace.formats.discover.find import find
from hiptrace.formats.discover.load import few_of, load_found
from hiptrace.formats.discover.repeats import may_be_the_same
from hiptrace.formats.export.piece_reader import PieceReader
from hiptrace.trace.catalog import NONE, REFERENCES, ROW_TYPES, Rows, reference_fields
from hiptrace.trace.merge import merge
from hiptrace.trace.model import OP_REFERENCES, Events, Progress, Trace

PIECE_ROWS = 1 << 16


@dataclass(frozen=True)
class Piece:
    rows: NDArray[np.int64]
    """Of the whole trace, as the parents are."""
    events: Events

    def __getitem__(self, chosen: NDArray[Any] | slice) -> Piece:
        return Piece(self.rows[chosen], self.events[chosen])

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def join(cls, pieces: Sequence[Piece]) -> Piece:
        pieces = [cls(np.empty(0, np.int64), Events.blank(0)), *pieces]
        columns = zip(*(piece.events.columns().values() for piece in pieces), strict=True)
        return cls(np.concatenate([piece.rows for piece in pieces]), Events(*map(np.concatenate, columns)))

    def as_trace(self, catalog: Trace) -> Trace:
        """For the analysis, which takes a parent as a position. One outside the piece becomes NONE."""
        parent = self.events.parent.copy()
        if len(children := np.flatnonzero(parent != NONE)):
            order = np.argsort(self.rows, kind="stable")
            found = order.take(np.searchsorted(self.rows, parent[children], sorter=order), mode="clip")
            parent[children] = np.where(self.rows[found] == parent[children], found, NONE)
        return dataclasses.replace(catalog, events=dataclasses.replace(self.events, parent=parent))

    def within(self, catalog: Trace, window: Selection) -> Piece:
        return self if window == EVERYTHING else self[window.mask(self.as_trace(catalog))]


@dataclass(frozen=True)
class _Stretch:
    """The events of one file."""

    count: int
    processes: range
    pieces: Callable[[], Iterator[Piece]]


@dataclass(frozen=True)
class Source:
    catalog: Trace
    """With its ops, and no events."""
    _stretches: list[_Stretch]

    @classmethod
    def of(cls, trace: Trace) -> Source:
        stretch = _Stretch(len(trace.events), range(len(trace.processes)), partial(_in_launch_order, trace))
        return cls(dataclasses.replace(trace, events=Events.blank(0)), [stretch])

    @classmethod
    def open(cls, paths: Sequence[Path], progress: Progress) -> Source:
        """Our own files are read as their pieces are asked for. Others are loaded whole."""
        found = find(paths)
        if any(each.format != Format.NATIVE or each.is_gzipped for each in found.inputs):
            return cls.of(load_found(found, progress))
        share = 1 / len(found.inputs)
        readers = [
            PieceReader(each.path, part_of(progress, n * share, share)) for n, each in enumerate(found.inputs)
        ]
        owned = sorted(
            ((process, n) for n, each in enumerate(readers) for process in each.trace.processes),
            key=lambda pair: pair[0].pid,
        )
        for _, alike in itertools.groupby(owned, lambda pair: pair[0].pid):
            if any(a[1] != b[1] and may_be_the_same(a[0], b[0]) for a, b in itertools.combinations(alike, 2)):
                return cls.of(
                    load_found(found, progress)
                )  # Only their events can tell if one repeats another.
        catalog = merge([reader.trace for reader in readers])
        catalog.notes.extend(few_of(found.notes))
        stretches, first_row, first_op, first_process = [], 0, 0, 0
        for reader in readers:
            origin_ns, end_process = reader.trace.origin_unix_ns, first_process + len(reader.trace.processes)
            shift_ns = origin_ns - catalog.origin_unix_ns if origin_ns else 0
            pieces = partial(_as_merged, reader, first_row, first_op, shift_ns)
            stretches.append(_Stretch(reader.count, range(first_process, end_process), pieces))
            first_row, first_op = first_row + reader.count, first_op + len(reader.trace.ops)
            first_process = end_process
        return cls(catalog, stretches)

    def pieces(self, progress: Progress) -> Iterator[Piece]:
        done, total = 0, sum(stretch.count for stretch in self._stretches)
        for stretch in self._stretches:
            for piece in stretch.pieces():
                yield piece
                done += len(piece)
                progress(done / max(total, 1))

    def only(self, processes: list[int]) -> Source:
        """These processes alone, with nothing in the catalog that belongs to the others."""
        catalog, new_ops = _narrowed(self.catalog, processes)

        def pieces(stretch: _Stretch) -> Iterator[Piece]:
            for piece in stretch.pieces():
                part = piece[new_ops[piece.events.op] != NONE]
                part.events.op = new_ops[part.events.op]
                yield part

        wanted = [each for each in self._stretches if any(process in each.processes for process in processes)]
        return Source(catalog, [dataclasses.replace(each, pieces=partial(pieces, each)) for each in wanted])


def _in_launch_order(trace: Trace) -> Iterator[Piece]:
    """A recording is in this order, and the JSON's lanes count on it being roughly so."""
    events = trace.events
    launcher = launcher_of(trace, np.arange(len(events)))
    has_call = trace.column("thread")[launcher] != NONE
    order = np.argsort(np.where(has_call, events.call_start_ns[launcher], events.gpu_start_ns), kind="stable")
    for first in range(0, len(order), PIECE_ROWS):
        rows = order[first : first + PIECE_ROWS]
        yield Piece(rows, events[rows])


def _as_merged(reader: PieceReader, first_row: int, first_op: int, shift_ns: int) -> Iterator[Piece]:
    for rows, events in reader.pieces():
        events.op += first_op
        events.parent[events.parent != NONE] += first_row
        for name, column in events.columns().items():
            if name.endswith("_ns"):
                column += shift_ns
        whole = Piece(np.arange(rows.start, rows.stop) + first_row, events)
        yield from (whole[first : first + PIECE_ROWS] for first in range(0, len(whole), PIECE_ROWS))


def _narrowed(trace: Trace, processes: list[int]) -> tuple[Trace, NDArray[np.int32]]:
    """Also returns each op's new index, or NONE."""
    is_kept = np.isin(trace.ops["process"], processes)
    part = Trace(origin_unix_ns=trace.origin_unix_ns, ops=trace.ops[is_kept])
    used = {
        "processes": set(processes),
        "names": {name for column in ("name", "api", "error") for name in part.ops[column].tolist()},
        "sites": set(part.ops["site"].tolist()),
    }
    moved: dict[str, dict[int, int]] = {}
    for table in ROW_TYPES:
        rows: Rows[Any] = getattr(part, table)
        references, moved[table] = reference_fields(table), {NONE: NONE}
        for index, row in enumerate(getattr(trace, table)):
            if table not in used or index in used[table]:
                fields = {name: moved[REFERENCES[name]].get(getattr(row, name)) for name in references}
                if None not in fields.values():
                    moved[table][index] = rows.add(dataclasses.replace(row, **fields))
    for column in OP_REFERENCES:
        part.ops[column] = [moved[REFERENCES[column]].get(index, NONE) for index in part.ops[column].tolist()]
    return part, np.where(is_kept, np.cumsum(is_kept) - 1, NONE).astype(np.int32)
