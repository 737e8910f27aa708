"""Rules for copies between host and device."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hiptrace.analysis.advice.facts import REPEATED, SLOWED_BY_TRACING, Facts, Finding, in_runs
from hiptrace.analysis.advice.readers import Remedy
from hiptrace.analysis.core.columns import Ints, Mask, gather, ops_of, split
from hiptrace.analysis.core.units import bandwidth, count, duration, size
from hiptrace.analysis.idle.causes import Cause
from hiptrace.trace.model import Direction, HostMemory, Kind

_SMALL_BYTES = 64 << 10
_FULL_SPEED_BYTES = 1 << 20
_PCIE_4_BYTES_PER_NS = 25.0


def _transfer_ops(facts: Facts) -> Mask:
    on_one_side = np.isin(facts.trace.ops["direction"], (Direction.DEVICE_TO_DEVICE, Direction.HOST_TO_HOST))
    return ops_of(facts.trace, Kind.COPY) & ~on_one_side


def _pinned_rate(facts: Facts) -> tuple[float, str]:
    """Bytes a nanosecond of large pinned copies, and where that figure is from."""
    ops = facts.trace.ops
    pinned = _transfer_ops(facts) & (ops["host_memory"] == HostMemory.PINNED)
    position = np.flatnonzero(facts.where(pinned & (ops["bytes"] >= _FULL_SPEED_BYTES)))
    if time_ns := facts.duration_ns[position].sum():
        return ops["bytes"][facts.work.op[position]].sum() / time_ns, "this trace's pinned copies reach"
    return _PCIE_4_BYTES_PER_NS, "pinned copies over PCIe 4 reach about"


def _in_small_runs(facts: Facts) -> Mask:
    """Small copies that follow another of a run in the same direction."""
    ops = facts.trace.ops
    small = ops_of(facts.trace, Kind.COPY) & (ops["bytes"] > 0) & (ops["bytes"] < _SMALL_BYTES)
    continues = facts.where(small)
    if not continues.any():
        return continues
    direction = ops["direction"][facts.work.op]
    continues[1:] &= continues[:-1] & (direction[1:] == direction[:-1])
    continues[[part.start for part in facts.work.devices.values()]] = False
    return in_runs(continues, REPEATED)


def _idle_blamed_on(facts: Facts, position: Ints) -> int:
    gaps = np.flatnonzero(facts.caused_by(Cause.BLOCKING_COPY))
    return int(facts.idle_ns[gaps[np.isin(facts.blamed_row[gaps], facts.work.row[position])]].sum())


def small_copies(facts: Facts) -> Iterator[Finding]:
    position = np.flatnonzero(_in_small_runs(facts))
    op = facts.work.op[position]
    moved = facts.trace.ops["bytes"][op]
    is_own_gap = facts.caused_by(Cause.LAUNCHING, Cause.BLOCKING_COPY, Cause.DISPATCH, Cause.WAIT)[position]
    cost_ns = facts.alone_ns(position) + facts.idle_ns[position] * is_own_gap
    stake_ns = np.maximum(cost_ns - moved / _pinned_rate(facts)[0], 0)
    for own in facts.by_call_site(op, stake_ns):
        yield facts.finding(
            "small-copies",
            position[own],
            stake_ns[own].sum(),
            title="Many small copies in a row",
            evidence=f"{count(len(own), 'copy', 'copies')} of {size(moved[own].mean())} on average each "
            f"followed another, and took {duration(cost_ns[own].mean())} with the gap before it. "
            + SLOWED_BY_TRACING,
            remedy=Remedy(
                "Pack the pieces into one buffer and copy that once.",
                "Join the tensors with torch.stack or torch.cat and move or read them once, as by one "
                ".tolist() in place of many .item(). torch._foreach_copy_ and torch.compile join copies on "
                "the GPU.",
            ),
            upper_bound=True,
        )


def blocking_copies(facts: Facts) -> Iterator[Finding]:
    blocking = facts.where(_transfer_ops(facts) & facts.trace.ops["blocking"] & ~facts.op_is_read_back)
    if not blocking.any():
        return
    position = np.flatnonzero(blocking & ~_in_small_runs(facts))
    op, alone_ns = facts.work.op[position], facts.alone_ns(position)
    kernels_ahead_ns = np.cumsum(facts.duration_ns * facts.is_kernel)
    for own in facts.by_call_site(op, alone_ns + facts.idle_ns[position]):
        if len(own) < facts.repeated:
            continue
        # Only kernels between a site's first and last copy could hide them: an upload at the start has none.
        hidden_ns, own_op = 0, op[own]
        for part in split(facts.trace.ops["device"][own_op]).values():
            copies = own[part]
            ahead_ns = gather(kernels_ahead_ns, position[copies])
            copying_ns = int(gather(alone_ns, copies).sum())
            hidden_ns += min(copying_ns, int(np.ptp(ahead_ns)))
        copied_ns, idle_ns = int(alone_ns[own].sum()), _idle_blamed_on(facts, position[own])
        call = facts.text(facts.trace.ops["api"][int(own_op[0])])
        yield facts.finding(
            "blocking-copies",
            position[own],
            float(hidden_ns + idle_ns),
            title="Blocking copies stop both the host and the kernels",
            evidence=f"{count(len(own), 'call')} of {call} copied for {duration(copied_ns)} with "
            f"nothing beside them, and left the GPU idle for {duration(idle_ns)} more.",
            remedy=Remedy(
                "Use hipMemcpyAsync from pinned memory on a stream of its own, and copy the next batch while "
                "the kernels work on this one.",
                "Copy with non_blocking=True to or from pinned memory (DataLoader's pin_memory=True), one "
                "batch ahead on a torch.cuda.Stream of its own.",
            ),
        )


def pageable_copies(facts: Facts) -> Iterator[Finding]:
    ops = facts.trace.ops
    pageable = _transfer_ops(facts) & (ops["host_memory"] == HostMemory.PAGEABLE)
    position = np.flatnonzero(facts.where(pageable & (ops["bytes"] >= _SMALL_BYTES)))
    op = facts.work.op[position]
    rate, source = _pinned_rate(facts)
    for own in facts.by_call_site(op, facts.duration_ns[position]):
        moved = int(ops["bytes"][op[own]].sum())
        time_ns = facts.duration_ns[position[own]].sum() + _idle_blamed_on(facts, position[own])
        # Pinning a buffer for a single copy costs what it saves.
        if len(own) > 1:
            yield facts.finding(
                "pageable-copies",
                position[own],
                time_ns - moved / rate,
                title="Copies use pageable host memory",
                evidence=f"{count(len(own), 'copy', 'copies')} moved {size(moved)} at "
                f"{bandwidth(moved / time_ns * 1e9)}, staging included, where {source} "
                f"{bandwidth(rate * 1e9)}.",
                remedy=Remedy(
                    "Allocate the host buffer with hipHostMalloc, or pin it once with hipHostRegister.",
                    "Give the DataLoader pin_memory=True, or make the host tensor once with pin_memory=True, "
                    "and copy with non_blocking=True.",
                ),
            )
