"""Rules for streams and ranks that hold each other up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from hiptrace.analysis.advice.facts import REPEATED, Facts, Finding
from hiptrace.analysis.core.columns import distinct, ops_of, sum_by
from hiptrace.analysis.core.naming import process_label
from hiptrace.analysis.core.units import count, duration
from hiptrace.analysis.idle.causes import Cause
from hiptrace.trace.model import Kind

_STRAGGLING_SHARE = 0.1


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


def straggler(facts: Facts) -> Iterator[Finding]:
    trace, ops = facts.trace, facts.trace.ops
    if len(trace.processes) < 2:
        return
    time_ns = facts.op_timed_ns * facts.op_weight * ops_of(trace, Kind.KERNEL, Kind.REPLAY)
    own_ns, collective_ns = time_ns * ~facts.op_is_collective, time_ns * facts.op_is_collective

    # Ranks of one job are the processes that have its most common heaviest kernel.
    firsts, kernel = distinct(ops["process"], ops["name"])
    kernel_ns = np.bincount(kernel, own_ns)
    firsts = firsts[np.argsort(kernel_ns)[np.count_nonzero(kernel_ns == 0) :]]
    heaviest = dict(zip(ops["process"][firsts].tolist(), ops["name"][firsts].tolist(), strict=True))
    if not heaviest:
        return
    name = Counter(heaviest.values()).most_common(1)[0][0]
    ranks = np.unique(ops["process"][firsts][ops["name"][firsts] == name])
    if len(ranks) < 2:
        return

    computing_ns, waiting_ns = (
        sum_by(ops["process"], each, len(trace.processes) + 1)[ranks] for each in (own_ns, collective_ns)
    )
    # Whatever makes a rank late, on its GPU or its host, the others wait for it inside their collectives.
    by_collectives = waiting_ns.all()
    lateness_ns = -waiting_ns if by_collectives else computing_ns
    slowest = lateness_ns.argmax()
    usual_ns = np.median(np.delete(lateness_ns, slowest))
    stake_ns = lateness_ns[slowest] - usual_ns
    if stake_ns <= _STRAGGLING_SHARE * abs(usual_ns):
        return
    position = np.flatnonzero(facts.where((ops["process"] == ranks[slowest]) & (ops["name"] == name)))
    yield facts.finding(
        "straggler",
        position,
        stake_ns,
        title=f"{process_label(trace, ranks[slowest])} holds up {count(len(ranks) - 1, 'other rank')}",
        evidence=f"It spent {duration(abs(lateness_ns[slowest]))} in "
        f"{'collectives, which it reaches last' if by_collectives else 'kernels'}, "
        f"against a median of {duration(abs(usual_ns))} for the others.",
        remedy="Even out the work. If it is even, check that rank's GPU clocks, CPU binding and input.",
    )
