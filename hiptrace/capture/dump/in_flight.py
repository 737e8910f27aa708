"""The work and the collectives that a process has in flight, from the trace that is being recorded of it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hiptrace.analysis.ranks.ending import last_piece, standings_in
from hiptrace.analysis.ranks.standing import Standing
from hiptrace.analysis.stats.gathering import outline
from hiptrace.analysis.stats.summary import in_flight
from hiptrace.analysis.stats.totals import OpenEvents
from hiptrace.capture import processes
from hiptrace.capture.dump.model import Dump, Process, Work
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.ring import layout
from hiptrace.capture.ring.seat import are_taken
from hiptrace.symbols.classes import COMMUNICATION, class_of
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.source import Source
from hiptrace.trace.trace_file import TraceFile


def add_from_recordings(dump: Dump) -> None:
    by_recorder: dict[int, list[Process]] = {}
    for process in (each for each in dump.processes if not each.error):
        if recorder_pid := next(_recorders_of(process.pid), None):
            by_recorder.setdefault(recorder_pid, []).append(process)
    for recorder_pid, traced in by_recorder.items():
        with contextlib.suppress(HiptraceError):  # The recording has just ended.
            if file := next(_traces_of(recorder_pid), None):
                now_unix_ns, source = time.time_ns(), Source.of_files([file])
                _add_work(source, traced)
                dump.standings += _standings(source, now_unix_ns)


def _standings(source: Source, now_unix_ns: int) -> list[Standing]:
    catalog = source.catalog
    if not catalog.communicators and not any(class_of(each.full) == COMMUNICATION for each in catalog.names):
        return []
    standings = standings_in(last_piece(source).as_trace(catalog), catalog.time_at(now_unix_ns))
    # What a job left unfinished when it was killed is no hang.
    return standings if any(processes.is_alive(each.pid) for each in standings) else []


def _add_work(source: Source, traced: Sequence[Process]) -> None:
    events, catalog = outline(source).unfinished, source.catalog
    # The last row with a pid is its present program's.
    rows = {process.pid: index for index, process in enumerate(catalog.processes)}
    for process in (each for each in traced if each.pid in rows):
        is_own = events.ops["process"] == rows[process.pid]
        own = OpenEvents(events.ops[is_own], events.start_ns[is_own], events.ids[is_own])
        process.in_flight = [
            Work(each.name, each.where, each.site, each.behind) for each in in_flight(catalog, own)
        ]


def _recorders_of(pid: int) -> Iterator[int]:
    rings = [each for each in processes.mappings_of(pid) if each.path.startswith("/memfd:hiptrace-ring")]
    for ring in rings:
        with contextlib.suppress(OSError, RefusalError), contextlib.closing(Memory.open(pid)) as memory:
            header = memory.read(ring.addresses.start, layout.HEADER.itemsize)
            seats = np.frombuffer(header, layout.HEADER)["seats"][0]
            yield from seats["pid"][are_taken(seats)].tolist()


def _traces_of(recorder_pid: int) -> Iterator[TraceFile]:
    """Among its open files are also binaries, snapshots, and the hidden copies of a flight recording."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{recorder_pid}/fd").iterdir():
            with contextlib.suppress(OSError, HiptraceError):
                path = link.readlink()
                if not path.name.startswith(".hiptrace-") and path.is_file() and link.samefile(path):
                    file = TraceFile(path)
                    if file.is_growing and not file.catalog.triggers:
                        yield file
