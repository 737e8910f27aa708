"""Rules for streams that hold each other up."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hiptrace.analysis.advice.facts import REPEATED, Facts, Finding
from hiptrace.analysis.core.units import count
from hiptrace.analysis.idle.causes import Cause


def null_stream(facts: Facts) -> Iterator[Finding]:
    streams, stream = facts.trace.streams, facts.trace.ops["stream"]
    is_null = facts.where(np.array([*(each.is_null for each in streams), False])[stream])
    is_blocking = facts.where(
        np.array([*(each.blocking and not each.is_null for each in streams), False])[stream]
    )
    positions, stake_ns, switch_count = [], 0, 0
    for part in facts.work.devices.values() if is_null.any() and is_blocking.any() else ():
        position = np.flatnonzero(is_null[part] | is_blocking[part]) + part.start
        switches = np.flatnonzero(np.diff(is_null[position]))
        if len(switches) < REPEATED:
            continue
        held = position[switches + 1]
        position = position[switches[0] : switches[-1] + 2]
        alone_ns, own = facts.alone_ns(position), is_null[position]
        stake_ns += min(alone_ns[own].sum(), facts.duration_ns[position[~own]].sum())
        stake_ns += facts.idle_ns[held[facts.cause[held] == Cause.OTHER_STREAM.value]].sum()
        positions.append(position[own])
        switch_count += len(switches)
    if positions:
        position = np.concatenate(positions)
        example = int(position[len(position) // 2])
        name = facts.text(facts.op_at(facts.work.row[example])["name"])
        yield facts.finding(
            "null-stream",
            position,
            stake_ns,
            title="The null stream keeps other streams from running side by side",
            evidence=f"Work passed between the null stream and blocking streams "
            f"{count(switch_count, 'time')}, and each had to wait for the other. {name} is on "
            "the null stream.",
            remedy="Give that work a stream of its own, or create the streams with hipStreamNonBlocking, and "
            "order what must be ordered with events.",
            upper_bound=True,
        )
