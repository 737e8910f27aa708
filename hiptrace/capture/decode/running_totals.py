"""Running totals of a recording, for the live table and for a summary that must not wait for a long file."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import sum_by
from hiptrace.analysis.core.intervals import union
from hiptrace.analysis.core.moments import Moments
from hiptrace.analysis.core.sampling import Sample
from hiptrace.analysis.stats.figures import Inside, KernelStats, figures, kernel_rows, missing_events
from hiptrace.analysis.stats.summary import Accounts
from hiptrace.trace.catalog import NONE, Catalog
from hiptrace.trace.model import Kind, Status, blank_ops


class RunningTotals:
    """It keeps only the ops of kernels and replays, since a program can make millions of others."""

    def __init__(self) -> None:
        self._place_of_op = np.empty(0, np.int32)
        self._op_count = self._kept_count = 0
        self._ops = blank_ops(0)
        self._counts = np.zeros((0, len(Status)), np.int64)
        self._timed = Moments.empty(0)
        self._seen_inside: Counter[tuple[int, int]] = Counter()
        self.in_flight: dict[int, None] = {}
        """The names of the kernels that were first in line on a stream when their process was let go."""
        self.watches_busy = False
        self._recent: dict[int, list[tuple[NDArray[Any], NDArray[Any]]]] = defaultdict(list)

    def add_ops(self, ops: NDArray[np.void]) -> None:
        is_kept = np.isin(ops["kind"], (Kind.KERNEL, Kind.REPLAY))
        first, self._op_count = self._op_count, self._op_count + len(ops)
        first_kept, self._kept_count = self._kept_count, self._kept_count + int(is_kept.sum())
        self._place_of_op = _with_room(self._place_of_op, self._op_count)
        self._place_of_op[first : self._op_count] = np.where(
            is_kept, first_kept + np.cumsum(is_kept) - 1, NONE
        )
        if self._kept_count > len(self._ops):
            self._ops, self._counts = (
                _with_room(each, self._kept_count) for each in (self._ops, self._counts)
            )
            self._timed = self._timed.grouped(np.arange(len(self._timed.count)), len(self._ops))
        self._ops[first_kept : self._kept_count] = ops[is_kept]

    def add_events(self, op: NDArray[Any], status: NDArray[Any]) -> None:
        self._count(op, status, 1)

    def add_inside(self, replay_op: NDArray[Any], op: NDArray[Any]) -> None:
        keys = self._place_of_op[replay_op].astype(np.int64) << 32 | self._place_of_op[op]
        keys, counts = np.unique(keys[keys >= 0], return_counts=True)
        pairs = zip((keys >> 32).tolist(), (keys & 0xFFFFFFFF).tolist(), strict=True)
        self._seen_inside.update(dict(zip(pairs, counts.tolist(), strict=True)))

    def add_results(
        self,
        op: NDArray[Any],
        status: NDArray[Any],
        duration_ns: NDArray[Any],
        was: Status = Status.UNFINISHED,
    ) -> None:
        """Of events that have been counted under another status."""
        self._count(op, np.full(len(op), was), -1)
        self._count(op, status, 1)
        place = self._place_of_op[op]
        is_timed = (place != NONE) & (status == Status.TIMED.value)
        self._timed.add(place[is_timed], duration_ns[is_timed])

    def _count(self, op: NDArray[Any], status: NDArray[Any], step: int) -> None:
        cell = self._place_of_op[op].astype(np.int64) * len(Status) + status
        np.add.at(self._counts.reshape(-1), cell[cell >= 0], step)

    @property
    def has_launches(self) -> bool:
        """Of kernels or of graphs."""
        return bool(self._kept_count)

    def add_work(self, devices: NDArray[Any], start_ns: NDArray[Any], end_ns: NDArray[Any]) -> None:
        for device in np.unique(devices).tolist() if self.watches_busy else []:
            self._recent[device].append((start_ns[devices == device], end_ns[devices == device]))

    def busy_shares(self, from_ns: int, to_ns: int) -> dict[int, float]:
        """By device. Work that ended before from_ns is forgotten."""
        shares = {}
        for device, parts in self._recent.items():
            busy = union(*map(np.concatenate, zip(*parts, strict=True))).clip(from_ns, 2**62)
            parts[:] = [(busy.start_ns, busy.end_ns)]
            shares[device] = busy.clip(from_ns, to_ns).total_ns / max(to_ns - from_ns, 1)
        return shares

    def accounts(self, catalog: Catalog) -> Accounts:
        by_status = self._counts[self._ops["kind"] == Kind.KERNEL].sum(axis=0)
        return Accounts.of(by_status.tolist(), sum(hole.dropped_launches for hole in catalog.holes))

    def kernels(self, catalog: Catalog) -> list[KernelStats]:
        """As kernel_stats gives them, less the percentiles."""
        names, group_of_op = np.unique(self._ops["name"], return_inverse=True)
        is_kernel = self._ops["kind"] == Kind.KERNEL
        counts = self._counts * is_kernel[:, np.newaxis]
        calls, missing = sum_by(group_of_op, counts.sum(axis=1), len(names)), None
        if self._counts[:, Status.SAMPLED_OUT].any():
            rows = [(*pair, seen) for pair, seen in self._seen_inside.items()]
            replay_op, op, seen = np.array(rows, np.int64).reshape(-1, 3).T
            inside = Inside(replay_op, op, group_of_op[op], seen)
            missing = missing_events(
                Sample(self._ops, self._timed), group_of_op, counts, inside, self._counts, calls
            )
        # Replays go to a group of their own, which has no calls and so no row.
        timed = self._timed.grouped(np.where(is_kernel, group_of_op, len(names)), len(names) + 1)
        timed.total_ns[-1] = 0
        used, columns = figures(np.append(calls, 0), timed, missing)
        return kernel_rows(catalog, names[used], columns)


def _with_room(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """Spare rows are zeros."""
    return (
        rows if count <= len(rows) else np.concatenate([rows, np.zeros((count, *rows.shape[1:]), rows.dtype)])
    )
