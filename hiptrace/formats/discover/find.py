"""Decides which files the user means by the files and folders that were named."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hiptrace.formats.core.detect import Format, Input, detect, explained
from hiptrace.formats.core.unread import UnreadFormatError
from hiptrace.trace.catalog import Note
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.trace_file import TraceFile

_DEEPEST_SUBFOLDER = 3
_SNAPSHOT = re.compile(r"\.snapshot-\d+(?=\.hiptrace$)")
_NAMED_LIKE_A_TRACE = (".hiptrace", ".json.gz", ".rpd", "_trace.csv")
_ROCPROF_EXTRAS = ("_stats.csv", "agent_info.csv", "counter_collection.csv", "hsa_api_trace.csv")


@dataclass
class Found:
    inputs: list[Input] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    """What was left out."""


def find(paths: Sequence[Path]) -> Found:
    found = Found()
    # A shell pattern over rocprofv3's output brings its other tables along.
    for path in [path for path in paths if not path.name.endswith(_ROCPROF_EXTRAS)] or paths:
        with explained(path):
            found.inputs += _search(path, found.notes) if path.is_dir() else [detect(path)]
    if not found.inputs:
        raise HiptraceError("No trace was named. Name a trace file, or a folder that has some.")
    distinct: dict[tuple[int, int], Input] = {}
    for each in found.inputs:
        status = each.path.stat()
        distinct.setdefault((status.st_dev, status.st_ino), each)
    found.inputs = list(distinct.values())
    _leave_out_exports(found)
    return found


def _search(folder: Path, notes: list[Note]) -> list[Input]:
    """The traces nearest to the top: rocprofv3 keeps its files in a subfolder for each host."""
    folders = [folder]
    unread: list[UnreadFormatError] = []
    for _ in range(_DEEPEST_SUBFOLDER + 1):
        entries = sorted(path for each in folders for path in each.glob("[!.]*"))
        inputs = []
        for path in filter(Path.is_file, entries):
            try:
                inputs.append(detect(path))
            except HiptraceError as error:
                unread += [error] if isinstance(error, UnreadFormatError) else []
                if path.name.endswith(_NAMED_LIKE_A_TRACE):
                    notes.append(Note(f"Left out: {error}"))
        if inputs := [each for each in inputs if each.is_certain]:
            return _without_snapshots(inputs, notes)
        folders = list(filter(Path.is_dir, entries))
    cure = str(unread[0]) if unread else "Name a trace file, or a folder that has some."
    raise HiptraceError(f"{folder} holds no trace. {cure}")


def _without_snapshots(inputs: list[Input], notes: list[Note]) -> list[Input]:
    """Those that lie beside their flight recording would count its events twice."""
    paths = {each.path for each in inputs}

    def is_snapshot(path: Path) -> bool:
        original = path.with_name(_SNAPSHOT.sub("", path.name))
        return original != path and original in paths

    kept = [each for each in inputs if not is_snapshot(each.path)]
    if len(kept) < len(inputs):
        notes.append(Note("Snapshots beside their recording are left out. Name one to open it."))
    return kept


def _leave_out_exports(found: Found) -> None:
    """An export is many times the size of its trace, so it is known by its header, before it is read."""
    natives = [each for each in found.inputs if each.format == Format.NATIVE and not each.is_gzipped]
    exports = [each for each in found.inputs if each.format == Format.OWN_JSON]
    if not natives or not exports:
        return
    from hiptrace.formats.chrome.own_json import read_catalog

    origins, pids = zip(*map(_origin_and_pids, natives), strict=True)
    for export in exports:
        trace = read_catalog(export)
        if trace.origin_unix_ns in origins and {each.pid for each in trace.processes} <= set().union(*pids):
            found.inputs.remove(export)
            original = natives[origins.index(trace.origin_unix_ns)]
            found.notes.append(
                Note(f"{export.path.name} is left out: it is an export of {original.path.name}.")
            )


def _origin_and_pids(native: Input) -> tuple[int | None, set[int]]:
    try:
        catalog = TraceFile(native.path).catalog
    except HiptraceError:
        return None, set()  # The reader reports it.
    return catalog.origin_unix_ns, {process.pid for process in catalog.processes}
