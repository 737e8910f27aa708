"""Rules for a host that leaves the GPU idle. What is at stake is the gaps that the fault caused."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hiptrace.analysis.advice.facts import (
    NO_GAP,
    REPEATED,
    SLOWED_BY_TRACING,
    Facts,
    Finding,
    in_runs,
    largest,
)
from hiptrace.analysis.advice.readers import Remedy
from hiptrace.analysis.core.columns import Ints, gather, ops_of, pick
from hiptrace.analysis.core.units import count, duration, percent
from hiptrace.analysis.idle.blame import LAUNCH_LATENCY_NS
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.idle.samples import host_activities, sampled_time
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status

_TINY_NS = 25_000
_MOST_WORK_A_WAIT = 3
_PYTORCH_WAITS = (
    ".item(), .cpu(), .tolist(), printing a tensor, testing one in an if and indexing by a mask all wait, as "
    "does .to(device) without non_blocking=True. Keep values on the GPU, and read them once in many steps."
)


def tiny_kernels(facts: Facts) -> Iterator[Finding]:
    direct = facts.is_kernel & (gather(facts.trace.events.parent, facts.work.row) == NONE)
    is_paced = facts.caused_by(Cause.LAUNCHING)
    is_paced |= facts.caused_by(Cause.DISPATCH) & (facts.idle_ns < LAUNCH_LATENCY_NS)
    continues = direct & (is_paced | (facts.cause == NO_GAP))
    is_paced[1:] &= direct[:-1] & (facts.duration_ns[:-1] < _TINY_NS)
    position = np.flatnonzero(is_paced & in_runs(continues, REPEATED))
    if len(position) < REPEATED:
        return
    idle_ns, tiny = gather(facts.idle_ns, position), position - 1
    worst = tiny[next(largest(gather(facts.trace.ops["name"] + 1, gather(facts.work.op, tiny)), idle_ns))]
    example = int(worst[len(worst) // 2])
    name = facts.text(facts.op_at(facts.work.row[example])["name"])
    yield facts.finding(
        "tiny-kernels",
        position,
        idle_ns.sum(),
        title="Runs of tiny kernels leave the GPU waiting for launches",
        evidence=f"{count(len(tiny), 'kernel')} ran for {duration(gather(facts.duration_ns, tiny).mean())} "
        f"on average, each followed by {duration(idle_ns.mean())} of idling. The most follows {name}. "
        + SLOWED_BY_TRACING,
        remedy=Remedy(
            "Fuse these kernels, or capture the sequence once and replay it with hipGraphLaunch.",
            'Let torch.compile fuse these operators, and replay them as a graph with mode="reduce-overhead". '
            "A larger batch, and an optimiser with fused=True, give each launch more work.",
        ),
        example=example,
        upper_bound=True,
    )


def _waits(facts: Facts, *, per_launch: bool) -> Iterator[tuple[Ints, int, int, str]]:
    """For each place that waits again and again: its gaps' positions, their sum, one call, and evidence."""
    position = np.flatnonzero(facts.caused_by(Cause.WAIT) | facts.follows_a_read_back)
    position = pick(position, (np.diff(position, prepend=0) <= _MOST_WORK_A_WAIT) == per_launch)
    waits, idle_ns = gather(facts.blamed_row, position), gather(facts.idle_ns, position)
    for own in facts.by_call_site(gather(facts.trace.events.op, waits), idle_ns):
        if len(own) >= facts.repeated:
            row, stake_ns = int(waits[own[len(own) // 2]]), int(idle_ns[own].sum())
            evidence = (
                f"{count(len(own), 'call')} of {facts.text(facts.op_at(row)['api'])} each emptied the queue, "
                f"and the GPU then idled for {duration(stake_ns / len(own))} on average."
            )
            yield position[own], stake_ns, row, evidence


def wait_per_launch(facts: Facts) -> Iterator[Finding]:
    for position, stake_ns, row, evidence in _waits(facts, per_launch=True):
        yield facts.finding(
            "wait-per-launch",
            position,
            stake_ns,
            title="The host waits after every launch",
            evidence=evidence,
            remedy=Remedy(
                "Wait once, where the host reads a result. Work on one stream already runs in order.",
                _PYTORCH_WAITS + " Unset HIP_LAUNCH_BLOCKING or CUDA_LAUNCH_BLOCKING if it is set.",
            ),
            row=row,
        )


def wait_per_step(facts: Facts) -> Iterator[Finding]:
    for position, stake_ns, row, evidence in _waits(facts, per_launch=False):
        yield facts.finding(
            "wait-per-step",
            position,
            stake_ns,
            title="The GPU runs dry at a wait in every step",
            evidence=evidence,
            remedy=Remedy(
                "Queue the next step first, and then wait on an event for the result of this one.",
                _PYTORCH_WAITS,
            ),
            row=row,
        )


def _repeated_gaps(facts: Facts, cause: Cause) -> Iterator[tuple[Ints, int, int]]:
    """For each place that causes gaps again and again: their positions, their sum, and one call."""
    position = np.flatnonzero(facts.caused_by(cause))
    calls, idle_ns = facts.blamed_row[position], facts.idle_ns[position]
    for own in facts.by_call_site(facts.trace.events.op[calls], idle_ns):
        if len(own) >= facts.repeated:
            yield position[own], int(idle_ns[own].sum()), int(calls[own[len(own) // 2]])


def _idled(position: Ints, stake_ns: int) -> str:
    return (
        f"The GPU idled {count(len(position), 'time')}, for {duration(stake_ns / len(position))} on average"
    )


def allocation_in_loop(facts: Facts) -> Iterator[Finding]:
    if facts.op_counts[ops_of(facts.trace, Kind.FREE), Status.DONE].sum() < facts.repeated:
        return
    for position, stake_ns, row in _repeated_gaps(facts, Cause.ALLOCATION):
        yield facts.finding(
            "allocation-in-loop",
            position,
            stake_ns,
            title="Memory is allocated and freed in the steady loop",
            evidence=f"{_idled(position, stake_ns)}, around {facts.text(facts.op_at(row)['api'])}. "
            "A free also waits for the GPU.",
            remedy=Remedy(
                "Allocate once before the loop and reuse the buffer, or use hipMallocAsync and hipFreeAsync.",
                "PyTorch's cache should serve these. Take torch.cuda.empty_cache() out of the loop. If sizes "
                "vary or memory is nearly full, set PYTORCH_ALLOC_CONF=expandable_segments:True.",
            ),
            row=row,
        )


def setup_in_loop(facts: Facts) -> Iterator[Finding]:
    for position, stake_ns, row in _repeated_gaps(facts, Cause.RUNTIME_CALL):
        # Shorter gaps are those of a loop that is bound by launches, which tiny-kernels speaks of.
        if stake_ns >= _TINY_NS * len(position):
            call = facts.text(facts.op_at(row)["api"])
            yield facts.finding(
                "setup-in-loop",
                position,
                stake_ns,
                title=f"The steady loop keeps calling {call}",
                evidence=f"{_idled(position, stake_ns)}, in runtime calls of which {call} took longest.",
                remedy=Remedy(
                    "Make streams, events and graphs once, and reuse them. A graph can be updated.",
                    "Make each torch.cuda.Stream, Event and CUDAGraph once, and query the device outside the "
                    "loop.",
                ),
                row=row,
            )


def host_functions(facts: Facts) -> Iterator[Finding]:
    for position, stake_ns, row in _repeated_gaps(facts, Cause.HOST_FUNCTION):
        yield facts.finding(
            "host-functions",
            position,
            stake_ns,
            title="Host functions hold up the stream",
            evidence=f"{_idled(position, stake_ns)}, while the runtime ran a host function or callback.",
            remedy="Run it on a stream of its own that waits for an event, or let it only wake a thread.",
            row=row,
        )


def host_work(facts: Facts) -> Iterator[Finding]:
    position = np.flatnonzero(facts.caused_by(Cause.HOST_WORK))
    calls, idle_ns = facts.blamed_row[position], facts.idle_ns[position]
    trace, end_ns = facts.trace, facts.work.start_ns[position]
    start_ns = end_ns - idle_ns
    for own in facts.by_call_site(trace.events.op[calls], idle_ns):
        if len(own) >= facts.repeated:
            longest = own[idle_ns[own].argmax()]
            seen = host_activities(trace, sampled_time(trace, start_ns[own], end_ns[own], calls[own]))
            told = [f"{percent(each.total_ns / idle_ns[own].sum())} in {each.name}" for each in seen[:3]]
            yield facts.finding(
                "host-work",
                position[own],
                int(idle_ns[own].sum()),
                title="The GPU idles while the host runs its own code",
                evidence=f"{count(len(own), 'gap')} of {duration(idle_ns[own].mean())} on average, and "
                f"{duration(idle_ns[longest])} at most, passed outside the runtime before a call of "
                f"{facts.text(facts.op_at(calls[longest])['api'])}."
                + (f" Samples put {'; '.join(told)}." if told else ""),
                remedy=Remedy(
                    "Queue the GPU's next work before the host starts on its own, or "
                    + (
                        "move that code to a worker that runs ahead."
                        if seen
                        else "find the slow host code with a CPU profiler."
                    ),
                    "If that is loading or preparing data, do it in a DataLoader with num_workers and "
                    "pin_memory=True. Move other Python out of the step, or let torch.compile take it over.",
                ),
                origin=trace.ops[seen[0].op] if seen else None,
                example=int(position[longest]),
                row=int(calls[longest]),
                upper_bound=True,
            )
