"""Running totals of a recording, for the live table and for a summary that must not wait for a long file."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.intervals import union
from hiptrace.analysis.stats import KernelStats
from hiptrace.analysis.summary import Accounts
from hiptrace.trace.catalog import Catalog
from hiptrace.trace.model import Status

_CALLS, _TIMED, _TOTAL_NS, _NEGATED_MIN_NS, _MAX_NS = range(5)
_EMPTY = np.array([[0], [0], [0], [-(2**62)], [0]])


class Tally:
    def __init__(self) -> None:
        self._by_status = np.zeros(len(Status), np.int64)
        self._by_name = _EMPTY[:, :0]
        self.replays = 0
        self.in_flight: dict[int, None] = {}
        """The names of the kernels that were first in line on a stream when their process was let go."""
        self.watches_busy = False
        self._recent: dict[int, list[tuple[NDArray[Any], NDArray[Any]]]] = defaultdict(list)

    def add_launches(self, names: NDArray[Any], statuses: NDArray[Any]) -> None:
        counts = np.bincount(names, minlength=self._by_name.shape[1])
        missing = len(counts) - self._by_name.shape[1]
        self._by_name = np.concatenate([self._by_name, _EMPTY.repeat(missing, axis=1)], axis=1)
        self._by_name[_CALLS] += counts
        self._by_status += np.bincount(statuses, minlength=len(Status))

    def add_results(self, names: NDArray[Any], statuses: NDArray[Any], duration_ns: NDArray[Any]) -> None:
        """Of launches that were added as unfinished."""
        self._by_status[Status.UNFINISHED] -= len(names)
        self._by_status += np.bincount(statuses, minlength=len(Status))
        is_timed = statuses == Status.TIMED.value
        names, duration_ns = names[is_timed], duration_ns[is_timed]
        np.add.at(self._by_name[_TIMED], names, 1)
        np.add.at(self._by_name[_TOTAL_NS], names, duration_ns)
        np.maximum.at(self._by_name[_NEGATED_MIN_NS], names, -duration_ns)
        np.maximum.at(self._by_name[_MAX_NS], names, duration_ns)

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
        return Accounts.of(self._by_status.tolist(), sum(hole.dropped_launches for hole in catalog.holes))

    def kernels(self, catalog: Catalog) -> list[KernelStats]:
        """Largest total first. Totals are of the timed launches alone."""
        used = np.flatnonzero(self._by_name[_CALLS])
        used = used[np.argsort(-self._by_name[_TOTAL_NS, used], kind="stable")]
        whole_ns = max(int(self._by_name[_TOTAL_NS].sum()), 1)
        rows = []
        for index, figures in zip(used.tolist(), self._by_name[:, used].T.tolist(), strict=True):
            name, (calls, timed, total_ns, negated_min_ns, max_ns) = catalog.names[index], figures
            row = KernelStats(
                name=name.short, full_name=name.full, mangled=name.mangled, calls=calls, timed=timed,
                total_ns=total_ns, share=total_ns / whole_ns,
            )  # fmt: skip
            if timed:
                row.mean_ns, row.min_ns, row.max_ns = total_ns / timed, -negated_min_ns, max_ns
            rows.append(row)
        return rows
