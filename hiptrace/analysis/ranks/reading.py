"""Takes the communication out of a trace of any length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, split
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.selection import LATEST_NS, Selection
from hiptrace.analysis.ranks.exchanges import communication_events
from hiptrace.analysis.ranks.exposure import compute_events, compute_times, exposed_ns, sampled_gpus
from hiptrace.analysis.stats.gathering import is_long, with_ranges
from hiptrace.trace.model import Progress, Trace
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Place, Source


@dataclass(frozen=True)
class Communication:
    trace: Trace
    """The collectives and their work alone. The arrays have one entry for each of its events."""
    is_selected: Mask
    exposed_ns: Ints
    sampled_gpus: set[int]


def communication_in(source: Source, selection: Selection, progress: Progress) -> Communication:
    if not is_long(source):
        trace = source.load(progress=progress)
        reader = _Reader(trace, selection)
        reader.add(trace, Piece(np.arange(len(trace.events)), trace.events), {})
        return reader.result()
    reader = _Reader(source.catalog, with_ranges(source, selection))
    # A selected kernel's partners, and the compute beside it, may lie just outside the window.
    places = sorted(source.places(source.widened(selection.window)), key=lambda place: place.start_ns)
    for piece, next_ns in zip(source.pieces(places, progress), _next_starts(source, places), strict=True):
        reader.add(piece.as_trace(source.catalog), piece, next_ns)
    return reader.result()


def _next_starts(source: Source, places: Sequence[Place]) -> list[dict[int, int]]:
    """For each place and each GPU of its file: when the next place with work on that GPU begins."""
    gpus_of_process: dict[int, set[int]] = {}
    for device, gpu in zip(source.catalog.devices, source.catalog.gpu_of_devices(), strict=True):
        gpus_of_process.setdefault(device.process, set()).add(gpu)
    found, next_ns = [], dict[int, int]()
    for place in reversed(places):
        gpus = [gpu for process in place.member.processes for gpu in gpus_of_process.get(process, ())]
        found.append({gpu: next_ns.get(gpu, LATEST_NS) for gpu in gpus})
        next_ns |= dict.fromkeys(gpus, place.start_ns)
    return found[::-1]


class _Reader:
    """Keeps a GPU's compute only for as long as communication may yet turn out to run beside it."""

    def __init__(self, catalog: Trace, selection: Selection) -> None:
        self._catalog, self._selection = catalog, selection
        self._pieces: list[Piece] = []
        self._is_selected = [np.empty(0, bool)]
        self._exposed_ns: list[Ints] = []
        self._unsettled: dict[int, list[tuple[int, Ints]]] = {}
        """By GPU: pieces and their rows, beside which a later piece may have compute."""
        self._compute: dict[int, Union] = {}
        self._sampled_gpus: set[int] = set()

    def add(self, trace: Trace, piece: Piece, next_ns: dict[int, int]) -> None:
        rows = np.flatnonzero(communication_events(trace))
        self._pieces.append(piece[rows])
        self._is_selected.append(self._selection.mask(trace)[rows])
        self._exposed_ns.append(np.zeros(len(rows), np.int64))
        if not len(rows) and not next_ns:
            return
        is_compute, gpu_of_op = compute_events(trace), trace.gpu_of_ops()
        self._sampled_gpus |= sampled_gpus(trace, is_compute)
        for gpu, times in compute_times(trace, is_compute, gpu_of_op).items():
            known = self._compute.get(gpu, times)
            self._compute[gpu] = times if known is times else _joined(known, times)
        kept = np.arange(len(rows))
        for gpu, part in split(gpu_of_op[trace.events.op[rows]]).items():
            self._unsettled.setdefault(gpu, []).append((len(self._pieces) - 1, kept[part]))
        for gpu, time_ns in next_ns.items():
            self._settle(gpu, time_ns)

    def result(self) -> Communication:
        for gpu in list(self._unsettled):
            self._settle(gpu, LATEST_NS)
        return Communication(
            Piece.join(self._pieces).as_trace(self._catalog),
            np.concatenate(self._is_selected),
            np.concatenate([np.empty(0, np.int64), *self._exposed_ns]),
            self._sampled_gpus,
        )

    def _settle(self, gpu: int, until_ns: int) -> None:
        needed_from_ns, unsettled = until_ns, []
        for index, rows in self._unsettled.get(gpu, ()):
            events = self._pieces[index].events
            start_ns = events.gpu_start_ns[rows]
            end_ns = np.maximum(events.gpu_end_ns[rows], start_ns)
            self._exposed_ns[index][rows] = exposed_ns(
                self._compute, np.full(len(rows), gpu), start_ns, end_ns
            )
            if (goes_on := end_ns > until_ns).any():
                unsettled.append((index, rows[goes_on]))
                needed_from_ns = min(needed_from_ns, int(start_ns[goes_on].min()))
        self._unsettled[gpu] = unsettled
        if gpu in self._compute:
            self._compute[gpu] = self._compute[gpu].clip(needed_from_ns, LATEST_NS)


def _joined(first: Union, second: Union) -> Union:
    return union(np.append(first.start_ns, second.start_ns), np.append(first.end_ns, second.end_ns))
