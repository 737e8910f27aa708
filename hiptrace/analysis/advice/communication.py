"""Rules about what ranks do together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from hiptrace.analysis.advice.facts import REPEATED, Facts, Finding, largest
from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import Ints, Mask, distinct, ops_of, sum_by
from hiptrace.analysis.core.naming import process_label
from hiptrace.analysis.core.units import bandwidth, count, duration, percent, size
from hiptrace.analysis.ranks.ending import standings_in
from hiptrace.analysis.ranks.exchanges import Exchanges, exchanges_of
from hiptrace.analysis.ranks.exposure import (
    compute_events,
    compute_times,
    exposed_by_gpu,
    exposed_ns,
    sampled_gpus,
)
from hiptrace.analysis.ranks.hang_text import account_of
from hiptrace.analysis.ranks.hangs import Hang, hangs_among
from hiptrace.analysis.ranks.lateness import Activity, excesses, race_of
from hiptrace.analysis.ranks.loads import Loads, loads_of
from hiptrace.analysis.ranks.matching import Waits, waits_of
from hiptrace.analysis.ranks.naming import job_ranks, ranks_label
from hiptrace.analysis.ranks.operations import numbered
from hiptrace.analysis.ranks.stragglers import Straggler, stragglers_in
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace
from hiptrace.trace.source import Source

_STRAGGLING_SHARE = 0.1
_SMALL_BYTES = 1 << 20
"""A collective of less is bound by latency rather than by bandwidth."""
_MOST_TOLD = 3


@dataclass(frozen=True)
class _Meetings:
    """What two rules both need."""

    exchanges: Exchanges
    waits: Waits
    stragglers: list[Straggler]


_meetings: WeakKeyDictionary[Facts, _Meetings] = WeakKeyDictionary()


def _meetings_of(facts: Facts) -> _Meetings:
    if facts not in _meetings:
        trace = facts.trace
        waits, slow = waits_of(trace, exchanges := exchanges_of(trace)), []
        if waits.is_matched.any():
            compute = compute_times(trace, compute_events(trace), trace.ops["device"])
            slow = list(stragglers_in(exchanges, waits, compute))
        _meetings[facts] = _Meetings(exchanges, waits, slow)
    return _meetings[facts]


def _positions(facts: Facts, rows: Ints) -> Ints:
    is_chosen = np.zeros(len(facts.trace.events), bool)
    is_chosen[rows] = True
    return np.flatnonzero(is_chosen[facts.work.row])


def _position_of(facts: Facts, row: int) -> int:
    return int(np.argmax(facts.work.row == row))


def exposed_communication(facts: Facts) -> Iterator[Finding]:
    trace, meetings = facts.trace, _meetings_of(facts)
    exchanges, waits = meetings.exchanges, meetings.waits
    if len(exchanges) < REPEATED:
        return
    loads, is_compute = loads_of(trace, exchanges), compute_events(trace)
    gpu = facts.gpu_of_op[trace.events.op[exchanges.row]]
    is_sampled: Mask = np.isin(gpu, list(sampled_gpus(trace, is_compute)))
    leaves_the_gpu: Mask = loads.bus_bytes != 0
    chosen: Ints = np.flatnonzero(exchanges.is_timed & leaves_the_gpu & ~is_sampled)
    device: Ints = exchanges.device[chosen]
    if np.bincount(device + 1).max(initial=0) < REPEATED:
        return
    compute, gpu = compute_times(trace, is_compute, facts.gpu_of_op), gpu[chosen]
    arrival_ns, end_ns = exchanges.start_ns[chosen], exchanges.end_ns[chosen]
    transfer_from_ns = arrival_ns + waits.waiting_ns[chosen]
    is_held_up = np.isin(device, [each for slow in meetings.stragglers for each in slow.team])
    start_ns = np.where(is_held_up, transfer_from_ns, arrival_ns)
    by_gpu = exposed_by_gpu(compute, gpu, start_ns, end_ns)
    if not (stake_ns := sum(by_gpu.values())):
        return

    each_ns = exposed_ns(compute, gpu, start_ns, end_ns)
    name_of_label = numbered([each.name for each in loads.labels])[1]
    worst = list(largest(name_of_label[loads.label[chosen]], each_ns))[:_MOST_TOLD]
    shares = [int(each_ns[own].sum()) / int(each_ns.sum()) for own in worst]
    told = [
        f"{percent(share)} is in {_described(exchanges, waits, loads, chosen[own])}"
        for own, share in zip(worst, shares, strict=True)
    ]
    if meetings.stragglers:
        waiting = "Waiting for the slow rank is not counted."
    elif waits.is_matched[chosen].any():
        moving_ns = sum(exposed_by_gpu(compute, gpu, transfer_from_ns, end_ns).values())
        waiting = f"{percent(1 - moving_ns / stake_ns)} is waiting for ranks, of which none is steadily last."
    else:
        waiting = "Some may be waiting for other ranks, which only the traces of all ranks can show."

    costliest: Ints = chosen[worst[0]]
    example = int(costliest[each_ns[worst[0]].argmax()])
    call = facts.op_at(exchanges.first_call_row(example))
    span_ns = int(facts.span_ns[list(by_gpu)].sum())
    yield facts.finding(
        "exposed-communication",
        _positions(facts, exchanges.row[chosen]),
        stake_ns,
        title="The GPU communicates with no compute beside it",
        evidence=f"{duration(stake_ns / len(by_gpu))} of {duration(span_ns / len(by_gpu))}"
        f"{' on each GPU' if len(by_gpu) > 1 else ''} is communication alone. "
        f"Of that, {'; '.join(told)}. {waiting}",
        remedy=_overlap_remedy(
            loads.labels[loads.label[example]].name,
            is_small=0 < float(loads.bytes[costliest].mean()) < _SMALL_BYTES,
            is_pytorch=facts.is_pytorch(call),
        ),
        example=_position_of(facts, int(exchanges.row[example])),
        origin=call,
        upper_bound=True,
    )


def _described(exchanges: Exchanges, waits: Waits, loads: Loads, own: Ints) -> str:
    """Some exchanges of one name."""
    details = [count(len(own), "call")]
    if loads.bytes[own].all():
        details[0] += f" of {size(loads.bytes[own].mean())} on average"
    moving_ns = (exchanges.duration_ns[own] - waits.waiting_ns[own]).sum()
    if (moved := loads.bus_bytes[own].sum()) > 0 < moving_ns:
        details.append(f"bus bandwidth {bandwidth(moved / moving_ns * 1e9)}")
    return f"{loads.labels[loads.label[own[0]]].name} ({', '.join(details)})"


def _overlap_remedy(name: str, *, is_small: bool, is_pytorch: bool) -> str:
    if not is_pytorch:
        joining = "Join small collectives into one buffer, or between ncclGroupStart and ncclGroupEnd. "
        return (joining if is_small else "") + (
            "Start each collective on a stream of its own as soon as its input is ready, and wait for it "
            "only where its result is needed. A narrower data type leaves less to hide."
        )
    own_calls = "Pass async_op=True to your own collectives, and call wait() only where the result is needed."
    if is_small:
        return f"Join the small tensors into one collective, as DDP does up to bucket_cap_mb. {own_calls}"
    if "AllGather" in name or "ReduceScatter" in name:
        return (
            "With FSDP, prefetch the next layer (forward_prefetch and backward_prefetch, or FSDP2's "
            "set_modules_to_forward_prefetch), reduce in bfloat16, or set reshard_after_forward=False. "
            + own_calls
        )
    if "AllReduce" in name:
        return (
            "With DDP, tune bucket_cap_mb so that reducing starts early in the backward pass, accumulate "
            "gradients under no_sync(), or send less with a hook such as bf16_compress_hook. " + own_calls
        )
    return own_calls


def straggler(facts: Facts) -> Iterator[Finding]:
    meetings = _meetings_of(facts)
    for slow in sorted(meetings.stragglers, key=lambda each: each.own_ns - each.usual_ns)[:_MOST_TOLD]:
        yield _late_rank(facts, meetings, slow)
    if not meetings.waits.is_matched.any():
        yield from _longest_computing_rank(facts)


def _late_rank(facts: Facts, meetings: _Meetings, slow: Straggler) -> Finding:
    trace, exchanges, waits = facts.trace, meetings.exchanges, meetings.waits
    [activities] = excesses(Source.of(trace), [race_of(exchanges, waits, slow.waiters)])
    told = [
        f"{duration(each.excess_ns)} to {each.text}"
        for each in activities[:_MOST_TOLD]
        if each.excess_ns * 10 >= activities[0].excess_ns
    ]
    rank_of = job_ranks(trace)
    others = {rank_of[trace.devices[each].process] for each in slow.companions} - {NONE}
    longest = int(slow.waiters[waits.waiting_ns[slow.waiters].argmax()])
    example = int(exchanges.row[int(waits.last[longest])])
    position = _positions(facts, exchanges.row[exchanges.device == slow.device])
    origin = facts.op_at(activities[0].row if activities else example)
    return facts.finding(
        "straggler",
        position,
        slow.usual_ns - slow.own_ns,
        title=_holds_up(trace, trace.devices[slow.device].process, len(slow.team)),
        evidence=f"It came last to {slow.last_count:,} of {count(slow.count, 'collective')}. With no compute "
        f"beside it, it waited {duration(slow.own_ns)}, against a median of {duration(slow.usual_ns)} for "
        "the others."
        + (f" On its way it lost {'; '.join(told)}." if told else "")
        + (f" Also late: {ranks_label(others)}." if others else ""),
        remedy=_lateness_remedy(activities, is_pytorch=facts.is_pytorch(origin)),
        example=_position_of(facts, example),
        row=activities[0].row if activities else None,
        upper_bound=bool(slow.companions),
    )


def _holds_up(trace: Trace, process: int, rank_count: int) -> str:
    rank, label = job_ranks(trace)[process], process_label(trace, process)
    is_unnamed = rank != NONE and trace.processes[process].rank == NONE
    return (
        f"{f'Rank {rank}, {label},' if is_unnamed else label} holds up {count(rank_count - 1, 'other rank')}"
    )


def _lateness_remedy(activities: list[Activity], *, is_pytorch: bool) -> str:
    if not activities:
        return "Even out the work. If it is even, check that rank's GPU clocks, CPU binding and input."
    if activities[0].is_on_gpu:
        return (
            "Even out the ranks' work, such as their sizes of input. If it is even, check that GPU's clocks, "
            "its temperature, and whether another process uses it."
        )
    loader = ", as DataLoader's num_workers does for loading" if is_pytorch else ""
    return (
        f"Move that host work off the thread that launches{loader}, or share it among the ranks. If all "
        "ranks run it, check this one's CPU binding and storage."
    )


def _longest_computing_rank(facts: Facts) -> Iterator[Finding]:
    """For ranks whose meetings are not in the trace, as with MPI on the host."""
    trace, ops = facts.trace, facts.trace.ops
    if len(trace.processes) < 2:
        return
    is_compute = ops_of(trace, Kind.KERNEL, Kind.REPLAY) & ~facts.op_is_collective
    time_ns = facts.op_timed_ns * facts.op_weight * is_compute

    # Ranks of one job are the processes that have its most common heaviest kernel.
    firsts, kernel = distinct(ops["process"], ops["name"])
    kernel_ns = np.bincount(kernel, time_ns)
    firsts = firsts[np.argsort(kernel_ns)[np.count_nonzero(kernel_ns == 0) :]]
    heaviest = dict(zip(ops["process"][firsts].tolist(), ops["name"][firsts].tolist(), strict=True))
    if not heaviest:
        return
    name = Counter(heaviest.values()).most_common(1)[0][0]
    ranks = np.unique(ops["process"][firsts][ops["name"][firsts] == name])
    if len(ranks) < 2:
        return

    computing_ns = sum_by(ops["process"], time_ns, len(trace.processes) + 1)[ranks]
    slowest = computing_ns.argmax()
    usual_ns = np.median(np.delete(computing_ns, slowest))
    stake_ns = computing_ns[slowest] - usual_ns
    if stake_ns > _STRAGGLING_SHARE * usual_ns:
        yield facts.finding(
            "straggler",
            np.flatnonzero(facts.where((ops["process"] == ranks[slowest]) & (ops["name"] == name))),
            stake_ns,
            title=_holds_up(trace, ranks[slowest], len(ranks)),
            evidence=f"It spent {duration(computing_ns[slowest])} in kernels, against a median of "
            f"{duration(usual_ns)} for the others.",
            remedy=_lateness_remedy([], is_pytorch=False),
        )


def hung_collective(facts: Facts) -> Iterator[Finding]:
    trace = facts.trace
    if not (trace.events.status == Status.UNFINISHED.value).any():
        return
    for hang in hangs_among(standings_in(trace)):
        title, sentences, subject = account_of(hang)
        events, stuck_row = trace.events, hang.entry.row
        yield Finding(
            rule="hung-collective",
            title=title,
            stake_ns=max(hang.still_ns, 0),
            share=hang.still_ns / max(hang.still_ns + int(facts.span_ns.max()), 1),
            upper_bound=False,
            evidence=" ".join(sentences),
            site=subject.site,
            callers=stacks.callers_of(trace, facts.op_at(subject.row)),
            remedy=_hang_remedy(hang, is_pytorch=facts.is_pytorch(facts.op_at(subject.row))),
            start_ns=int(events.call_start_ns[stuck_row]),
            end_ns=int(events.call_end_ns[stuck_row]) + max(hang.still_ns, 0),
            row=subject.row,
            is_fatal=True,
        )


def _hang_remedy(hang: Hang, *, is_pytorch: bool) -> str:
    if hang.differing or hang.absent:
        return (
            "Every rank must call the same collectives, in the same order and with the same sizes. Look for "
            "a branch, an early exit or a count of iterations that depends on the rank or on its data."
            + (" DDP's join() covers inputs of uneven length." if is_pytorch else "")
        )
    if hang.held:
        return "Find out why that earlier work does not end. `hiptrace dump` shows where each rank stands."
    if hang.unrecorded:
        return "Record the other ranks too, or run `hiptrace dump` on their nodes."
    return "No rank is missing, so suspect a link or a GPU. Run again with NCCL_DEBUG=INFO, and read dmesg."


RULES = (exposed_communication, straggler, hung_collective)
