"""Writes our own format: a slice of a trace, several joined, or another tool's."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hiptrace.analysis.core.selection import EVERYTHING
from hiptrace.analysis.stats.totals import STORED, WHILE_READING, Totals
from hiptrace.formats.export.feed import Feed
from hiptrace.trace.catalog import NONE, Rows
from hiptrace.trace.model import Events, Progress, Trace, has_text
from hiptrace.trace.piece import Piece, pieces_of
from hiptrace.trace.writer import TraceWriter

_MERGED_AT_ONCE = 8
# Files that share a GPU are written one after another, so their busy time is kept for long.
_LIMITS = dataclasses.replace(WHILE_READING, durations=STORED.durations)


def write_trace(trace: Trace, path: Path) -> None:
    """Stores a whole trace, replacing path."""
    with path.open("w+b") as file:
        write_pieces(trace, pieces_of(trace), file.fileno())


def write_native(feed: Feed, fd: int, progress: Progress) -> None:
    write_pieces(feed.catalog, (feed.segments if feed.window == EVERYTHING else feed.sliced)(progress), fd)


def write_pieces(catalog: Trace, pieces: Iterable[Piece], fd: int) -> None:
    """Each becomes a segment."""
    stored, writer = _without_texts(catalog), TraceWriter(os.dup(fd), catalog.origin_unix_ns)
    totals, end_id = [Totals.of(stored)], 0
    try:
        writer.restate_catalog(stored)
        for piece in filter(len, pieces):
            writer.begin(end_id, 0)
            writer.write_piece(piece, stored.ops, lambda name: catalog.names[name].full, next_id=end_id)
            end_id = max(end_id, int(piece.ids.max()) + 1)
            writer.seal(piece, stored.ops, end_id, handed_on=np.empty(0, np.int64))
            totals.append(Totals.of_piece(stored, piece))
            if len(totals) > _MERGED_AT_ONCE:
                totals = [Totals.merge(totals, _LIMITS)]
        writer.write_checkpoint(stored, Totals.merge(totals, _LIMITS).packed())
        writer.finish()
    finally:
        writer.close()


def _without_texts(catalog: Trace) -> Trace:
    """Names that only ranges and marks have go with their segments. Such ops keep their old name indexes."""
    ops, is_text = catalog.ops.copy(), has_text(catalog.ops["kind"])
    is_kept = np.ones(len(catalog.names) + 1, bool)
    is_kept[ops["name"][is_text]] = False
    for used in (ops["name"][~is_text], ops["api"], ops["error"], [row.name for row in catalog.resources]):
        is_kept[used] = True
    moved = np.append(np.cumsum(is_kept[:-1]) - 1, NONE)
    name = ops["name"]
    ops["name"] = np.where(is_text, name, moved[name])
    ops["api"], ops["error"] = moved[ops["api"]], moved[ops["error"]]
    return dataclasses.replace(
        catalog,
        ops=ops,
        events=Events.blank(0),
        names=Rows(catalog.names[index] for index in np.flatnonzero(is_kept[:-1]).tolist()),
        resources=Rows(dataclasses.replace(row, name=int(moved[row.name])) for row in catalog.resources),
    )
