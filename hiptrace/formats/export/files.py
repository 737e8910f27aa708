"""Writes a trace in the format that its suffix names. A file appears whole or not at all."""

from __future__ import annotations

import itertools
import os
import secrets
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from isal import igzip

from hiptrace.analysis.core.columns import launch_order
from hiptrace.analysis.core.selection import Selection
from hiptrace.formats.core.progress import part_of
from hiptrace.formats.export.feed import Feed
from hiptrace.trace.catalog import NONE, Process
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.files import create_draft
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Source

SUFFIXES = (".json", ".json.gz", ".csv", ".parquet", ".hiptrace")
_OPENING_SHARE = 0.02
_RANK = "{rank}"


def export(
    trace: Trace | Source,
    path: Path,
    *,
    progress: Progress = no_progress,
    start_ns: int | None = None,
    end_ns: int | None = None,
    force: bool = False,
) -> list[Path]:
    """Returns the files written: path, or one for each rank where path holds "{rank}"."""
    check_target(path, force=force)
    source = Source.of(trace)
    if path.name.lower().endswith(".hiptrace") and not source.members:
        # Ids that count up within a segment need not be stored.
        whole = source.catalog
        order = launch_order(whole)
        source = Source(Piece(order, whole.events[order]).as_trace(whole))
    feed = Feed.of(source, Selection(start_ns, end_ns), part_of(progress, 0, _OPENING_SHARE))
    progress = part_of(progress, _OPENING_SHARE, 1 - _OPENING_SHARE)
    ranks = _ranks(feed.catalog.processes) if _RANK in str(path) else {NONE: []}
    targets = {rank: Path(str(path).replace(_RANK, str(rank))) for rank in ranks}
    for target in targets.values():
        check_target(target, force=force)
    drafts: dict[Path, Path] = {}
    try:
        for index, (rank, target) in enumerate(targets.items()):
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.resolve().with_name(f".hiptrace-{secrets.token_hex(8)}.part")
            with os.fdopen(create_draft(drafts[target], target), "wb") as file:
                part = feed if rank == NONE else feed.only(ranks[rank])
                share = part_of(progress, index / len(ranks), 1 / len(ranks))
                _write(part, rank, target.name.lower(), file, share)
        for target in drafts:
            check_target(target, force=force)  # Again, since writing can take minutes.
        for target, draft in drafts.items():
            draft.replace(target.resolve())
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise HiptraceError(f"Cannot write {target}: {cause}. Choose another place.") from error
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
    return list(drafts)


def check_target(path: Path, *, force: bool) -> None:
    """Refuses at once what export would refuse."""
    if not path.name.lower().endswith(SUFFIXES):
        raise HiptraceError(f"The name {path} tells no format. End it in one of {', '.join(SUFFIXES)}.")
    if os.path.lexists(path) and not force:
        raise HiptraceError(f"{path} exists. Choose another name, or add --force to replace it.")
    if os.path.lexists(path) and path.exists() and not path.is_file():
        raise HiptraceError(f"{path} is a folder, a pipe or a device. Name a file.")


def _ranks(processes: Sequence[Process]) -> dict[int, list[int]]:
    """A process with no rank gets the next free number."""
    spare = itertools.count(max((process.rank for process in processes), default=NONE) + 1)
    ranks: defaultdict[int, list[int]] = defaultdict(list)
    for index, process in enumerate(processes):
        ranks[next(spare) if process.rank == NONE else process.rank].append(index)
    return dict(sorted(ranks.items())) or {0: []}


def _write(feed: Feed, rank: int, name: str, file: BinaryIO, progress: Progress) -> None:
    if name.endswith(".hiptrace"):
        from hiptrace.formats.export.write_native import write_native

        write_native(feed, file.fileno(), progress)
        return
    if name.endswith((".csv", ".parquet")):
        from hiptrace.formats.export.write_tables import write_kernel_csv, write_parquet

        (write_kernel_csv if name.endswith(".csv") else write_parquet)(
            feed.catalog, feed.pieces(progress), file
        )
        return
    from hiptrace.formats.export.write_chrome import write_chrome

    if name.endswith(".gz"):
        file = igzip.IGzipFile("", "wb", 1, file)  # type: ignore[no-untyped-call, assignment]
    with file:
        write_chrome(feed, rank, file, progress)
