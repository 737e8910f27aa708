"""Finds the rank that the others keep waiting for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Floats, Ints, Mask, split, sum_by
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
    team: list[int]
    """The devices that depend on it through any chain of collectives, and itself."""
    companions: list[int]
    """Others that are at least half as late."""
    waiters: Ints
    """The exchanges that waited for it."""
    own_ns: int
    usual_ns: int
    """How long it waited with no compute beside that, and the other ranks' median."""
    last_count: int
    """In how many of its collectives it came last."""
    count: int


def stragglers_in(exchanges: Exchanges, waits: Waits, compute: dict[int, Union]) -> Iterator[Straggler]:
    """At most one for each team. Compute is by device: a wait that it hides costs nothing."""
    counted = np.flatnonzero(_is_counted(waits))
    device, last = exchanges.device[counted], waits.last[counted]
    size = len(exchanges)
    mean_ns = sum_by(last, waits.waiting_ns[counted], size) / np.bincount(last, minlength=size).clip(min=1)
    for part in split(_teams(device, exchanges.device[last])[device]).values():
        if found := _straggler_of(counted[part], exchanges, waits, compute, mean_ns):
            yield found


def _is_counted(waits: Waits) -> Mask:
    """Ranks start up at their own pace, so in a loop their first meeting is left out."""
    has_met = waits.previous != NONE
    return has_met if has_met.sum() >= _MANY * (waits.is_matched & ~has_met).sum() else waits.is_matched


def _teams(device: Ints, other: Ints) -> Ints:
    """For each device, the first of those that it is linked to by these pairs."""
    count = int(max(device.max(initial=0), other.max(initial=0))) + 1
    device, other = np.divmod(np.unique(device * count + other), count)
    team = np.arange(count)
    while (team[device] != team[other]).any():
        np.minimum.at(team, device, team[other])
        np.minimum.at(team, other, team[device])
    return team


def _straggler_of(
    counted: Ints, exchanges: Exchanges, waits: Waits, compute: dict[int, Union], mean_ns: Floats
) -> Straggler | None:
    """The rank that waits least. One that a slow rank makes late for a third has waited itself."""
    device, start_ns = exchanges.device[counted], exchanges.start_ns[counted]
    waited = exposed_by_gpu(compute, device, start_ns, start_ns + waits.waiting_ns[counted])
    if len(waited) < 2:
        return None
    slowest = min(waited, key=waited.__getitem__)
    usual_ns = round(np.median([each for other, each in waited.items() if other != slowest]))
    lateness_ns, own = usual_ns - waited[slowest], counted[device == slowest]
    waiters = counted[(exchanges.device[waits.last[counted]] == slowest) & (waits.waiting_ns[counted] > 0)]
    late = [other for other, each in waited.items() if 2 * (usual_ns - each) >= lateness_ns]
    last_count = int(np.count_nonzero(waits.last[own] == own))
    # Some rank always waits least, so it must be by more than chance explains.
    less_ns = mean_ns[waits.last[own]] - waits.waiting_ns[own]
    is_steady = less_ns.sum() > _CLEAR_DEVIATIONS * np.linalg.norm(less_ns)
    is_telling = len(own) >= _MANY or (last_count == len(own) and late == [slowest])
    is_far_behind = is_telling and lateness_ns >= _CLEAR_SHARE * usual_ns
    if lateness_ns <= 0 or not len(waiters) or not (is_steady or is_far_behind):
        return None
    return Straggler(
        device=slowest,
        team=list(waited),
        companions=[other for other in late if other != slowest],
        waiters=waiters,
        own_ns=waited[slowest],
        usual_ns=usual_ns,
        last_count=last_count,
        count=len(own),
    )
