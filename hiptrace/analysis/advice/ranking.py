"""What to change, ranked by the time at stake."""

from __future__ import annotations

from dataclasses import dataclass

from hiptrace.analysis.advice import concurrency, copies, host, kernels
from hiptrace.analysis.advice.facts import Facts, Finding
from hiptrace.analysis.idle.gaps import Idle, idle_by_cause
from hiptrace.analysis.stats.usage import is_complete
from hiptrace.trace.model import Progress, Trace, no_progress

__all__ = ["Advice", "Finding", "advise"]

RULES = (
    host.tiny_kernels,
    host.wait_per_launch,
    host.wait_per_step,
    host.allocation_in_loop,
    host.setup_in_loop,
    host.host_functions,
    host.host_work,
    copies.blocking_copies,
    copies.pageable_copies,
    copies.small_copies,
    kernels.spills,
    kernels.low_occupancy,
    kernels.small_grids,
    kernels.outliers,
    concurrency.null_stream,
    concurrency.straggler,
)
LEAST_SHARE = 0.01
LEAST_STAKE_NS = 50_000


@dataclass(frozen=True)
class Advice:
    modelled: bool
    complete: bool
    """False if some work was not timed or not recorded, so that findings may be missing."""
    span_ns: int
    """From first to last work, summed over the devices."""
    idle: list[Idle]
    findings: list[Finding]


def advise(trace: Trace, progress: Progress = no_progress) -> Advice:
    facts, findings = Facts(trace), []
    for done, rule in enumerate(RULES if facts.work.devices else ()):
        progress(0.5 + 0.5 * done / len(RULES))
        findings += [
            each for each in rule(facts) if each.share >= LEAST_SHARE and each.stake_ns >= LEAST_STAKE_NS
        ]
    return Advice(
        modelled=trace.modelled,
        complete=is_complete(trace),
        span_ns=int(facts.span_ns.sum()),
        idle=idle_by_cause(*facts.gaps.values()),
        findings=sorted(findings, key=lambda finding: -finding.stake_ns),
    )
