"""Finds the rank that the others keep waiting for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, sum_by
from hiptrace.analysis.core.intervals import Union
from hiptrace.analysis.ranks.exchanges import Exchanges
from hiptrace.analysis.ranks.exposure import exposed_by_gpu
from hiptrace.analysis.ranks.matching import Waits
from hiptrace.trace.catalog import NONE

_MANY = 10
_CLEAR_SHARE, _CLEAR_DEVIATIONS = 0.5, 4


@dataclass(frozen=True)
class Straggler:
    device: int
    companions: list[int]
    """Other devices that are at least half as late."""
    waiters: Ints
    """The exchanges that waited for it."""
    own_ns: int
    usual_ns: int
    """How long it waited with no compute beside that, and the other ranks' median."""
    last_count: int
    """In how many of its collectives it came last."""
    count: int
    rank_count: int


def straggler_in(exchanges: Exchanges, waits: Waits, compute: dict[int, Union]) -> Straggler | None:
    """The rank that waits least. One that a slow rank makes late for a third has waited itself.

    Compute is by device. A wait that compute hides costs nothing, and does not count.
    """
    counted = np.flatnonzero(_is_counted(waits))
    device, start_ns = exchanges.device[counted], exchanges.start_ns[counted]
    waited = exposed_by_gpu(compute, device, start_ns, start_ns + waits.waiting_ns[counted])
    if len(waited) < 2:
        return None
    slowest = min(waited, key=waited.__getitem__)
    usual_ns = round(np.median([each for other, each in waited.items() if other != slowest]))
    lateness_ns = usual_ns - waited[slowest]
    own = counted[device == slowest]
    is_last = waits.last[own] == own
    waiters = counted[(exchanges.device[waits.last[counted]] == slowest) & (waits.waiting_ns[counted] > 0)]
    is_clear = lateness_ns >= _CLEAR_SHARE * usual_ns or _is_steadily_late(waits, counted, own)
    if lateness_ns <= 0 or not len(waiters) or not is_clear:
        return None
    companions = [
        other for other, each in waited.items() if other != slowest and 2 * (usual_ns - each) >= lateness_ns
    ]
    return Straggler(
        slowest, companions, waiters, waited[slowest], usual_ns, int(is_last.sum()), len(own), len(waited)
    )


def _is_counted(waits: Waits) -> Mask:
    """Ranks start up at their own pace, so in a loop their first meeting is left out."""
    has_met = waits.previous != NONE
    return has_met if has_met.sum() >= _MANY * (waits.is_matched & ~has_met).sum() else waits.is_matched


def _is_steadily_late(waits: Waits, counted: Ints, own: Ints) -> bool:
    """Whether it waits less than the mean of its collectives by more than chance explains."""
    last, size = waits.last[counted], len(waits.last)
    totals_ns, counts = sum_by(last, waits.waiting_ns[counted], size), np.bincount(last, minlength=size)
    ahead_ns = totals_ns[waits.last[own]] / counts[waits.last[own]] - waits.waiting_ns[own]
    return bool(ahead_ns.sum() > _CLEAR_DEVIATIONS * np.sqrt(np.square(ahead_ns).sum()))
