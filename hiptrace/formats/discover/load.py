"""Opens files and folders, in any format, as one trace."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from hiptrace.formats.core.detect import Format, Input, detect
from hiptrace.formats.discover.find import Found, find
from hiptrace.formats.discover.readers import read_runs
from hiptrace.formats.discover.repeats import Part, may_be_the_same, without_repeats
from hiptrace.trace.catalog import Note, Process
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.source import Source
from hiptrace.trace.trace_file import TraceFile

_MOST_NOTES_OF_FILES = 4
_FIGURE = re.compile(r"\d[\d,.]*( \w*B\b)?|s\b|`.*`")
"""What differs between notes that are alike: numbers with their units, plurals and quotations."""


def is_native(path: Path) -> bool:
    """Whether a TraceReader can read it, and so follow it while it grows."""
    try:
        found = detect(path)
    except HiptraceError:
        return False
    return found.format == Format.NATIVE and not found.is_gzipped


def trace_files(paths: Sequence[Path]) -> list[Path]:
    """The files that load would read."""
    return [each.path for each in find(paths).inputs]


def load(paths: Sequence[Path], progress: Progress = no_progress) -> Trace:
    return open_source(paths, progress).load(progress=progress)


def open_source(paths: Sequence[Path], progress: Progress = no_progress) -> Source:
    """Our own files are read when their events are asked for. Others are loaded whole."""
    found = find(paths)
    if all(each.format == Format.NATIVE and not each.is_gzipped for each in found.inputs):
        files = [TraceFile(each.path) for each in found.inputs]
        if not _may_repeat(files):
            return Source.of_files(files, _few_of(found.notes))
    return Source(_load_found(found, progress))


def _may_repeat(files: Sequence[TraceFile]) -> bool:
    """Whether two have one process. Only their events can then tell if one repeats the other."""
    owners: defaultdict[int, list[tuple[Process, TraceFile]]] = defaultdict(list)
    for file in files:
        for process in file.catalog.processes:
            if any(
                other is not file and may_be_the_same(process, theirs)
                for theirs, other in owners[process.pid]
            ):
                return True
            owners[process.pid].append((process, file))
    return False


def _load_found(found: Found, progress: Progress) -> Trace:
    parts = read_runs(_groups(found.inputs), progress)
    notes = list(found.notes)
    parts = without_repeats(parts, notes)
    notes = _few_of(notes) + _align_without_wall_clock(parts)
    notes += _fold_notes(parts)
    trace = merge([part.trace for part in parts])
    trace.notes.extend(notes)
    return trace


def _few_of(notes: list[Note]) -> list[Note]:
    """A cluster's folder would otherwise fill the summary with a line for each rank."""
    if len(notes) <= _MOST_NOTES_OF_FILES:
        return notes
    shown = sorted(notes, key=lambda note: "twice" not in note.text)[: _MOST_NOTES_OF_FILES - 1]
    return [*shown, Note(f"{len(notes) - len(shown)} more files are left out or overlap.")]


def _fold_notes(parts: list[Part]) -> list[Note]:
    """Takes out the notes that many files have alike, and returns one for each such set."""
    alike: defaultdict[str, list[tuple[Part, Note]]] = defaultdict(list)
    for part in parts:
        for note in part.trace.notes:
            if note.text.startswith(name := part.source.path.name):
                alike[_FIGURE.sub("", note.text.removeprefix(name))].append((part, note))
    folded = []
    for found in alike.values():
        if len(found) > _MOST_NOTES_OF_FILES:
            for part, note in found:
                part.trace.notes.remove(note)
            folded.append(Note(f"{found[0][1].text} {len(found) - 1} more files have a note like this."))
    return folded


def _groups(inputs: list[Input]) -> list[list[Input]]:
    groups: defaultdict[Hashable, list[Input]] = defaultdict(list)
    for each in inputs:
        groups[each.run].append(each)
    return list(groups.values())


def _align_without_wall_clock(parts: list[Part]) -> list[Note]:
    """Files from one machine share its uptime. Where they do not name it, their folder stands for it."""
    machines: defaultdict[Hashable, list[tuple[int, Trace]]] = defaultdict(list)
    for part in parts:
        if part.uptime_ns is not None and part.trace.processes:
            host = part.trace.processes[0].host
            machines[host or part.source.path.resolve().parent].append((part.uptime_ns, part.trace))
    for traces in machines.values():
        first_ns = min(uptime_ns for uptime_ns, _ in traces)
        for uptime_ns, trace in traces:
            for name, column in trace.events.columns().items():
                if name.endswith("_ns") and uptime_ns != first_ns:
                    column += uptime_ns - first_ns
    if len(machines) + any(part.uptime_ns is None for part in parts) > 1:
        return [
            Note("Some files have no wall clock, so they start at 0 and are not aligned with the others.")
        ]
    return []
