"""All that a summary needs of some events. The totals of segments, windows or ranks add up to the whole's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, events_of, gpu_work, ops_of
from hiptrace.analysis.core.selection import EARLIEST_NS, EVERYTHING, Selection
from hiptrace.analysis.stats.calls import tally_copies
from hiptrace.analysis.stats.figures import tally_kernels
from hiptrace.analysis.stats.memory import MemoryUse, memory_tracks
from hiptrace.analysis.stats.tally import Tally
from hiptrace.analysis.stats.usage import GpuUse, gpu_uses
from hiptrace.trace.catalog import NONE, Catalog
from hiptrace.trace.merge import Placement
from hiptrace.trace.model import Kind, Method, Status, Trace, ops_from
from hiptrace.trace.piece import Piece

_TALLIES = ("kernels", "copies", "waits", "loads", "failures", "in_graphs")


@dataclass(frozen=True)
class Limits:
    """How much detail totals keep. Beyond it percentiles are rounded, and old times are only summed."""

    durations: int
    intervals: int
    memory_changes: int


WHILE_READING = Limits(durations=1 << 21, intervals=1 << 22, memory_changes=1 << 20)
WHILE_RECORDING = Limits(durations=1 << 16, intervals=1 << 18, memory_changes=1 << 16)
STORED = Limits(durations=1 << 16, intervals=1 << 12, memory_changes=1 << 12)


@dataclass(frozen=True)
class OpenEvents:
    """Work with no result, and calls that had not returned."""

    ops: NDArray[np.void]
    start_ns: Ints
    ids: Ints


@dataclass(frozen=True)
class Totals:
    kernels: Tally
    copies: Tally
    waits: Tally
    loads: Tally
    failures: Tally
    in_graphs: Tally
    """The work inside replays, and the replays whose inside was not seen."""
    replays: int
    upper_bounds: int
    unfinished: OpenEvents
    gpus: dict[int, GpuUse]
    memory: dict[int, MemoryUse]
    """Whatever the selection."""

    @classmethod
    def of(cls, trace: Trace, selection: Selection = EVERYTHING) -> Totals:
        events, mask = trace.events, selection.mask(trace)
        # Both halves are sorts, during which numpy lets the other thread run.
        with ThreadPoolExecutor(1) as pool:
            gpus = pool.submit(gpu_uses, trace, selection)
            replays, failed = (
                events_of(trace, ops_of(trace, Kind.REPLAY)),
                events.status == Status.FAILED.value,
            )
            in_graphs = (
                mask & gpu_work(trace) & (replays | (events.parent != NONE)) if replays.any() else replays
            )
            is_listed = events_of(trace, ~ops_of(trace, Kind.RANGE, Kind.MARK), Status.UNFINISHED)
            rows = np.flatnonzero(mask & is_listed & (~replays | gpu_work(trace)))
            return cls(
                kernels=tally_kernels(trace, mask),
                copies=tally_copies(trace, mask),
                waits=Tally.of_calls(trace, mask & events_of(trace, ops_of(trace, Kind.WAIT))),
                loads=Tally.of_calls(trace, mask & events_of(trace, ops_of(trace, Kind.LOAD))),
                failures=Tally.of_calls(
                    trace, mask & failed, ("kind", "error", "api", "name", "site", "stack")
                ),
                in_graphs=Tally.of_work(trace, in_graphs, ("kind",)),
                replays=int(np.count_nonzero(mask & replays & ~failed)),
                upper_bounds=int(np.count_nonzero(mask & (events.method == Method.AT_MOST.value))),
                unfinished=OpenEvents(trace.ops[events.op[rows]], events.call_start_ns[rows], rows),
                memory={gpu: MemoryUse.of(track) for gpu, track in memory_tracks(trace).items()},
                gpus=gpus.result(),
            )

    @classmethod
    def of_piece(cls, catalog: Trace, piece: Piece, selection: Selection = EVERYTHING) -> Totals:
        totals = cls.of(piece.as_trace(catalog), selection)
        memory, earlier = totals.memory, piece.allocations
        if earlier:
            calls = piece.memory_calls(catalog.ops).as_trace(catalog)
            memory = {gpu: MemoryUse.of(track, len(earlier)) for gpu, track in memory_tracks(calls).items()}
        unfinished = replace(totals.unfinished, ids=piece.ids[totals.unfinished.ids])
        return replace(totals, unfinished=unfinished, memory=memory)

    @classmethod
    def merge(cls, parts: Sequence[Totals], limits: Limits, *, settled_ns: int = EARLIEST_NS) -> Totals:
        """No part that is merged later has work before settled_ns."""
        tallies = {
            name: Tally.merge([getattr(each, name) for each in parts], limits.durations) for name in _TALLIES
        }
        gpus = _added([part.gpus.items() for part in parts])
        memory = _added([part.memory.items() for part in parts])
        most_intervals = limits.intervals // max(len(gpus), 1)
        open_columns = zip(*(vars(part.unfinished).values() for part in parts), strict=True)
        return cls(
            **tallies,
            replays=sum(part.replays for part in parts),
            upper_bounds=sum(part.upper_bounds for part in parts),
            unfinished=OpenEvents(*map(np.concatenate, open_columns)),
            gpus={
                gpu: use.with_coverages(
                    lambda each: each.folded(most_intervals=most_intervals, before_ns=settled_ns)
                )
                for gpu, use in gpus.items()
            },
            memory={gpu: use.thinned(limits.memory_changes) for gpu, use in memory.items()},
        )

    @property
    def percentile_error(self) -> float:
        return max(tally.durations.error for tally in (self.kernels, self.copies, self.waits, self.loads))

    def is_complete(self, catalog: Catalog) -> bool:
        """Whether all work was recorded and timed."""
        return not catalog.holes and not any(use.has_unseen_work for use in self.gpus.values())

    def placed(self, placement: Placement, gpu_of_devices: Sequence[int], first_id: int) -> Totals:
        """A file's own totals, in the terms of the whole that it is a part of."""
        shift_ns, gpu_of = placement.shift_ns, [*gpu_of_devices, NONE]

        def moved[Use: (GpuUse, MemoryUse)](
            uses: dict[int, Use], shifted: Callable[[Use], Use]
        ) -> dict[int, Use]:
            return _added(
                [[(gpu_of[placement.moved("device", gpu)], shifted(use)) for gpu, use in uses.items()]]
            )

        tallies: dict[str, Any] = {
            name: replace(tally := getattr(self, name), keys=placement.moved_ops(tally.keys))
            for name in _TALLIES
        }
        opened = self.unfinished
        return replace(
            self,
            **tallies,
            unfinished=OpenEvents(
                placement.moved_ops(opened.ops), opened.start_ns + shift_ns, opened.ids + first_id
            ),
            gpus=moved(self.gpus, lambda use: use.shifted(shift_ns)),
            memory=moved(self.memory, lambda use: use.shifted(shift_ns)),
        )

    def without(self, threads: Sequence[int], streams: Sequence[int]) -> Totals:
        """Their events stay counted. Only the keys of a sample tell threads and streams apart."""
        tallies: dict[str, Any] = {}
        for name in _TALLIES:
            keys = getattr(self, name).keys.copy()
            for column, gone in (("thread", threads), ("stream", streams)):
                is_gone = np.isin(keys[column], gone)
                keys[column][is_gone] = NONE
            tallies[name] = getattr(self, name).with_keys(keys)
        return replace(self, **tallies)

    def packed(self) -> bytes:
        return msgspec.msgpack.encode(Totals.merge([self], STORED), enc_hook=_pack_array)

    @staticmethod
    def unpacked(packed: bytes) -> Totals:
        return msgspec.msgpack.decode(packed, type=Totals, dec_hook=_unpack_array)


def _added(parts: Sequence[Any]) -> dict[int, Any]:
    """Each part is pairs of a GPU and its use."""
    uses: dict[int, list[Any]] = {}
    for gpu, use in (pair for part in parts for pair in part):
        uses.setdefault(gpu, []).append(use)
    return {gpu: reduce(operator.add, each) for gpu, each in uses.items()}


def _pack_array(array: NDArray[Any]) -> Any:
    """Ops go by their columns' names, so that a later release can have more."""
    if array.dtype.names:
        return {name: _pack_array(array[name]) for name in array.dtype.names}
    stored_type = "<f8" if array.dtype.kind == "f" else "<i8"
    return stored_type, array.shape, array.astype(stored_type).tobytes()


def _unpack_array(hint: Any, packed: Any) -> NDArray[Any]:
    if isinstance(packed, dict):
        return ops_from({name: _unpack_array(hint, column) for name, column in packed.items()})
    stored_type, shape, data = packed
    array: NDArray[Any] = np.frombuffer(data, np.float64 if stored_type == "<f8" else np.int64)
    return array.reshape(shape)
