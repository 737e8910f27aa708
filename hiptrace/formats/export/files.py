"""Writes a trace in the format that its suffix names. A file appears whole or not at all."""

from __future__ import annotations

import itertools
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
    with drafts_of(list(targets.values()), force=force) as open_draft:
        for index, (rank, target) in enumerate(targets.items()):
            with open_draft(target) as file:
                part = feed if rank == NONE else feed.only(ranks[rank])
                share = part_of(progress, index / len(ranks), 1 / len(ranks))
                _write(part, rank, target.name.lower(), file, share)
    return list(targets.values())


@contextmanager
def drafts_of(targets: Sequence[Path], *, force: bool) -> Iterator[Callable[[Path], BinaryIO]]:
    """Gives a function that opens a hidden file for a target. At the end, each takes its target's place."""
    drafts: dict[Path, Path] = {}
    current = targets[0]

    def open_draft(target: Path) -> BinaryIO:
        nonlocal current
        current = target
        target.parent.mkdir(parents=True, exist_ok=True)
        drafts[target] = target.resolve().with_name(f".hiptrace-{secrets.token_hex(8)}.part")
        return os.fdopen(create_draft(drafts[target], target), "wb")

    try:
        yield open_draft
        for current in drafts:
            _check_free(current, force=force)  # Again, since writing can take minutes.
        for current, draft in drafts.items():
            draft.replace(current.resolve())
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise HiptraceError(f"Cannot write {current}: {cause}. Choose another place.") from error
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()


def check_target(
    path: Path, suffixes: tuple[str, ...] = SUFFIXES, *, force: bool, inputs: Sequence[Path] = ()
) -> None:
    """Refuses at once what export would refuse."""
    if not path.name.lower().endswith(suffixes):
        raise HiptraceError(f"The name {path} tells no format. End it in one of {', '.join(suffixes)}.")
    _check_free(path, force=force)
    if path.resolve() in {each.resolve() for each in inputs}:
        raise HiptraceError(f"{path} is also an input. Choose another name.")


def _check_free(path: Path, *, force: bool) -> None:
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
