"""The table of `stats --by collective`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask, distinct, split, sum_by
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.ranks.exchanges import Exchanges, exchanges_of
from hiptrace.analysis.ranks.lateness import excesses, race_of
from hiptrace.analysis.ranks.loads import loads_of
from hiptrace.analysis.ranks.matching import Waits, waits_of
from hiptrace.analysis.ranks.naming import job_ranks
from hiptrace.analysis.ranks.reading import communication_in
from hiptrace.analysis.stats.figures import Stats, records
from hiptrace.analysis.stats.tally import Table, Tally
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Progress, Trace, blank_ops
from hiptrace.trace.source import Source


@dataclass(slots=True, kw_only=True)
class CollectiveStats(Stats):
    """Calls and times are summed over the ranks. A kernel that carries a group is one call."""

    bytes: int
    """Of one call. It is 0 where unknown."""
    bus_bytes_per_s: float | None
    """Over the transfer time or, where no call was matched, over the whole time."""
    exposed_ns: int | None
    """Of the timed calls. It is None where the compute beside them was only sampled."""
    waiting_ns: int | None
    """With transfer_ns, the time of the matched calls."""
    transfer_ns: int | None
    last_rank: int | None
    """The one that was waited for longest."""
    last_rank_doing: str | None
    data_type: str = ""
    communicator: str = ""
    matched: int = 0
    """The calls that were found on all the recorded ranks of their communicator."""
    last_rank_share: float | None = None
    """Of the waiting."""


def collective_stats(source: Source, selection: Selection, progress: Progress) -> list[CollectiveStats]:
    communication = communication_in(source, selection, progress)
    trace = communication.trace
    exchanges = exchanges_of(trace)
    chosen = np.flatnonzero(communication.is_selected[exchanges.row])
    if not len(chosen):
        return []
    waits, loads = waits_of(trace, exchanges), loads_of(trace, exchanges)
    firsts, group = distinct(loads.label[chosen], loads.bytes[chosen])

    def summed(values: NDArray[Any], where: Mask) -> list[Any]:
        sums: list[Any] = sum_by(group, np.where(where, values, 0)[chosen], len(firsts)).tolist()
        return sums

    is_timed, is_matched, ones = exchanges.is_timed, waits.is_matched, np.ones(len(exchanges), np.int64)
    gpu = np.array([*trace.gpu_of_devices(), NONE])[exchanges.device]
    sampled = summed(ones, np.isin(gpu, list(communication.sampled_gpus)))
    exposed_ns = summed(communication.exposed_ns[exchanges.row], is_timed)
    matched, waiting_ns = summed(ones, is_matched), summed(waits.waiting_ns, is_matched)
    transfer_ns = summed(exchanges.duration_ns - waits.waiting_ns, is_matched)
    timed_ns = summed(exchanges.duration_ns, is_timed)
    matched_bytes, timed_bytes = summed(loads.bus_bytes, is_matched), summed(loads.bus_bytes, is_timed)
    culprits = _culprits(source, trace, exchanges, waits, chosen, group)

    table, rows = _figures(trace, exchanges.row[chosen], exchanges.status[chosen], group), []
    for index, fields in zip(table.examples["name"].tolist(), records(table.columns), strict=True):
        example = chosen[firsts[index]]
        name, data_type, communicator = loads.labels[loads.label[example]]
        moved, in_ns = (matched_bytes, transfer_ns) if matched[index] else (timed_bytes, timed_ns)
        rank, doing, share = culprits.get(index, (None, None, None))
        rows.append(
            CollectiveStats(
                name=name,
                data_type=data_type,
                communicator=communicator,
                bytes=int(loads.bytes[example]),
                bus_bytes_per_s=moved[index] / in_ns[index] * 1e9
                if moved[index] > 0 < in_ns[index]
                else None,
                exposed_ns=None if sampled[index] else exposed_ns[index],
                matched=matched[index],
                waiting_ns=waiting_ns[index] if matched[index] else None,
                transfer_ns=transfer_ns[index] if matched[index] else None,
                last_rank=rank,
                last_rank_doing=doing,
                last_rank_share=share,
                **fields,
            )
        )
    return rows


def _figures(trace: Trace, rows: Ints, status: NDArray[np.uint8], group: Ints) -> Table:
    """A tally counts by op, so each group is given one of its own, with its number as the name."""
    ops = blank_ops(int(group.max()) + 1)
    ops["name"] = np.arange(len(ops))
    no_parent = np.full(len(rows), NONE, np.int32)
    events = replace(trace.events[rows], op=group.astype(np.int32), status=status, parent=no_parent)
    tally = Tally.of_work(Trace(ops=ops, events=events), np.ones(len(rows), bool), ("name",))
    return tally.by(tally.keys["name"])


def _culprits(
    source: Source, trace: Trace, exchanges: Exchanges, waits: Waits, chosen: Ints, group: Ints
) -> dict[int, tuple[int | None, str | None, float]]:
    """By group: the rank that was waited for longest, what it was doing, and its share of the waiting."""
    has_waited = waits.waiting_ns[chosen] > 0
    all_waiters = chosen[has_waited]
    rank_of, found, races = [*job_ranks(trace), NONE], {}, []
    for index, part in split(group[has_waited]).items():
        waiters = all_waiters[part]
        last_device = exchanges.device[waits.last[waiters]]
        caused_ns = np.bincount(last_device, waits.waiting_ns[waiters])
        rank = rank_of[trace.devices[caused_ns.argmax()].process]
        found[index] = None if rank == NONE else rank, float(caused_ns.max() / caused_ns.sum())
        races.append(race_of(exchanges, waits, waiters[last_device == caused_ns.argmax()]))
    return {
        index: (rank, activities[0].text if activities else None, share)
        for (index, (rank, share)), activities in zip(found.items(), excesses(source, races), strict=True)
    }
