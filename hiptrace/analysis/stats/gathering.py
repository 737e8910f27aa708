"""Takes the totals of a trace of any length: from memory, from what its files store, or piece by piece."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hiptrace.analysis.core.selection import EARLIEST_NS, EVERYTHING, LATEST_NS, Selection
from hiptrace.analysis.stats.tally import Tally
from hiptrace.analysis.stats.totals import WHILE_READING, Totals
from hiptrace.analysis.stats.usage import GpuUse, is_complete
from hiptrace.trace.catalog import Note, Rows
from hiptrace.trace.model import Progress, Status, Trace, no_progress
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Member, Place, Source
from hiptrace.trace.trace_file import DAMAGE

LONG_EVENTS = 1_500_000
"""More than these are not loaded at once for a table, nor read at all where stored totals will do."""
LOADED_EVENTS = 12_000_000
"""More than these are not loaded at once to follow the work in its order."""
STRETCH_EVENTS = 4_000_000
_MERGED_AT_ONCE, _STORED_MERGED_AT_ONCE = 8, 64


def is_long(source: Source) -> bool:
    """A file of format 1 is one segment, which can only be read whole."""
    has_segments = any(len(each.file.segments) > 1 for each in source.members) or len(source.members) > 1
    return _is_trimmed(source) or (has_segments and source.event_count() > LONG_EVENTS)


def totals_of(
    trace: Trace | Source, selection: Selection, progress: Progress = no_progress
) -> tuple[Trace, Totals]:
    """With the catalog that they refer to."""
    if isinstance(trace, Trace) or not is_long(trace):
        loaded = trace if isinstance(trace, Trace) else trace.load(progress=progress)
        return loaded, Totals.of(loaded, selection)
    if selection == EVERYTHING:
        # Stored totals cannot tell how much of two files' time on one GPU overlaps, so those files are read.
        must_read = _shares_a_gpu(trace) and not _is_trimmed(trace)
        whole = (
            _of_places(trace, trace.places(), EVERYTHING, progress) if must_read else outline(trace, progress)
        )
        notes = Rows(trace.catalog.notes)
        if _is_trimmed(trace):
            notes.append(Note("These totals are of the whole run."))
        return replace(trace.catalog, notes=notes), whole
    whole, selection = outline(trace), with_ranges(trace, selection)
    part = _of_places(trace, trace.places(selection.window), selection, progress)
    kept_from_ns = {process: each.kept_from_ns for each in trace.members for process in each.processes}
    gpus = {}
    for gpu, use in whole.gpus.items():
        seen = part.gpus.get(gpu, GpuUse())
        # What a flight recorder has dropped is not idle time.
        known_from_ns = max(
            (kept_from_ns.get(each, 0) for each in trace.catalog.processes_on(gpu)), default=0
        )
        first_ns = max(use.first_ns, min(known_from_ns, seen.first_ns)) if known_from_ns else use.first_ns
        gpus[gpu] = replace(use, first_ns=first_ns, busy=seen.busy, kernels=seen.kernels)
    return trace.catalog, replace(part, gpus=gpus, memory=whole.memory)


def since_launches(source: Source, selection: Selection) -> Selection:
    """Work in a window can have been launched long before it, in a range that has ended since."""
    # A segment with unfinished events overlaps every later window, which would then read all the trace.
    starts_ns = [each.start_ns for each in source.places(selection.window) if each.end_ns < LATEST_NS]
    return replace(selection, from_ns=min([selection.window[0], *starts_ns]))


def with_ranges(source: Source, selection: Selection) -> Selection:
    """A range is stored where it ends, so the pieces before that must be told of it."""
    if selection.under is None or selection.range_times is not None or not is_long(source):
        return selection
    pieces = source.pieces(source.places(source.widened(since_launches(source, selection).window)))
    ranges = Piece.join([each[selection.range_ops(source.catalog)[each.events.op]] for each in pieces])
    return replace(selection, range_times=selection.times_in_ranges(ranges.as_trace(source.catalog)))


def _is_trimmed(source: Source) -> bool:
    """Whether its totals count events that it no longer has."""
    return any(each.file.lacks_its_start and each.file.totals for each in source.members)


def tally_of(
    source: Source, selection: Selection, count: Callable[[Trace, Selection], Tally], progress: Progress
) -> tuple[Trace, Tally]:
    if not is_long(source):
        loaded = source.load(progress=progress)
        return loaded, count(loaded, selection)
    selection = with_ranges(source, selection)
    parts = [count(source.catalog, selection)]
    for piece in source.pieces(source.places(selection.window), progress):
        parts.append(count(piece.as_trace(source.catalog), selection))
        if len(parts) > _MERGED_AT_ONCE:
            parts = [Tally.merge(parts, WHILE_READING.durations)]
    return source.catalog, Tally.merge(parts, WHILE_READING.durations)


def load_around(source: Source, selection: Selection, progress: Progress) -> Trace:
    """With some of what lies outside the window, where its gaps and ranges may begin or end."""
    return source.load(source.widened(selection.window) if is_long(source) else EVERYTHING.window, progress)


def _last_work(catalog: Trace, piece: Piece) -> Piece:
    """On each GPU, so that no gap is lost between two stretches."""
    gpu, end_ns = catalog.gpu_of_ops()[piece.events.op] + 1, piece.events.gpu_end_ns
    last_ns = np.zeros(len(catalog.devices) + 1, np.int64)
    np.maximum.at(last_ns, gpu, end_ns)
    return piece[np.flatnonzero((end_ns == last_ns[gpu]) & (piece.events.status == Status.TIMED))]


def stretches(
    source: Source,
    selection: Selection,
    progress: Progress,
    carried: Callable[[Trace, Piece], Piece] = _last_work,
) -> Iterator[tuple[Trace, Piece | None]]:
    """The trace as one or, if it is too long for that, as several in order of time, each with its ids.

    Each begins with what is carried over from the one before.
    """
    if not source.members or source.event_count(selection.window) <= LOADED_EVENTS:
        yield load_around(source, selection, progress), None
        return
    places = sorted(source.places(source.widened(selection.window)), key=lambda place: place.start_ns)
    held: list[Piece] = []
    for done, piece in enumerate(source.pieces(places, progress), 1):
        held.append(piece)
        if sum(map(len, held)) >= STRETCH_EVENTS or done == len(places):
            joined = Piece.join(held)
            yield joined.as_trace(source.catalog), joined
            held = [carried(source.catalog, joined)]


def _shares_a_gpu(source: Source) -> bool:
    """Whether two of its files use one."""
    member_of = {process: index for index, each in enumerate(source.members) for process in each.processes}
    gpus = source.catalog.gpu_of_devices()
    users = {
        (gpu, member_of.get(device.process)) for device, gpu in zip(source.catalog.devices, gpus, strict=True)
    }
    return len(users) > len(set(gpus))


def outline(source: Source, progress: Progress = no_progress) -> Totals:
    """The totals of files by the quickest way. On a GPU that two share, busy time is a lower bound."""
    gpu_of_devices = source.catalog.gpu_of_devices()
    settled_ns = EARLIEST_NS if _shares_a_gpu(source) else LATEST_NS
    parts: list[Totals] = []
    for done, member in enumerate(source.members):
        stored = _stored(member, gpu_of_devices)
        rest = [
            Place(member, each)
            for each in member.file.segments[member.file.summed_segments if stored else 0 :]
        ]

        def report(share: float, done: int = done) -> None:
            progress((done + share) / len(source.members))

        parts.append(stored if stored and not rest else _of_places(source, rest, EVERYTHING, report, stored))
        if len(parts) > _STORED_MERGED_AT_ONCE or not stored:
            parts = [Totals.merge(parts, WHILE_READING, settled_ns=settled_ns)]
        report(1)
    return Totals.merge(parts, WHILE_READING)


def _stored(member: Member, gpu_of_devices: Sequence[int]) -> Totals | None:
    if member.file.totals is None:
        return None
    fd = member.open()
    try:
        totals = Totals.unpacked(member.file.totals.read(fd)["packed"][0].as_py())
        return totals.placed(member.placement, gpu_of_devices, member.first_id)
    except DAMAGE:
        return None  # The events tell the same.
    finally:
        os.close(fd)


def _of_places(
    source: Source,
    places: list[Place],
    selection: Selection,
    progress: Progress,
    earlier: Totals | None = None,
) -> Totals:
    places = sorted(places, key=lambda place: place.start_ns)
    parts = [earlier or Totals.of(source.catalog, selection)]
    for done, piece in enumerate(source.pieces(places, progress), 1):
        parts.append(Totals.of_piece(source.catalog, piece, selection))
        if len(parts) > _MERGED_AT_ONCE and done < len(places):
            parts = [Totals.merge(parts, WHILE_READING, settled_ns=places[done].start_ns)]
    return Totals.merge(parts, WHILE_READING)


def is_all_timed(source: Source) -> bool:
    """Whether all work was recorded and timed."""
    return outline(source).is_complete(source.catalog) if is_long(source) else is_complete(source.load())
