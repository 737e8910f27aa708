"""What to change, ranked by the time at stake."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hiptrace.analysis.advice import concurrency, copies, host, kernels
from hiptrace.analysis.advice.facts import Facts, Finding
from hiptrace.analysis.core.selection import EVERYTHING
from hiptrace.analysis.idle.gaps import Idle, idle_by_cause, merged_idle
from hiptrace.analysis.stats.gathering import stretches
from hiptrace.analysis.stats.usage import is_complete
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.source import Source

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


def advise(trace: Trace | Source, progress: Progress = no_progress) -> Advice:
    """A trace too long for memory is judged stretch by stretch, and the stakes of one fault are added up."""
    source = Source.of(trace)
    parts: list[Advice] = []
    for stretch, piece in stretches(source, EVERYTHING, progress):
        part = _advise(stretch, no_progress if piece else progress)
        if piece:
            part = replace(
                part, findings=[replace(each, row=int(piece.ids[each.row])) for each in part.findings]
            )
        parts.append(part)
    span_ns = sum(part.span_ns for part in parts)
    findings = parts[0].findings if len(parts) == 1 else _added_up(parts, span_ns)
    return Advice(
        modelled=parts[0].modelled,
        complete=all(part.complete for part in parts),
        span_ns=span_ns,
        idle=merged_idle(each for part in parts for each in part.idle),
        findings=sorted(
            (each for each in findings if each.share >= LEAST_SHARE and each.stake_ns >= LEAST_STAKE_NS),
            key=lambda finding: -finding.stake_ns,
        ),
    )


def _advise(trace: Trace, progress: Progress) -> Advice:
    facts, findings = Facts(trace), list[Finding]()
    for done, rule in enumerate(RULES if facts.work.devices else ()):
        progress(0.5 + 0.5 * done / len(RULES))
        findings += rule(facts)
    idle = idle_by_cause(*facts.gaps.values())
    return Advice(trace.modelled, is_complete(trace), int(facts.span_ns.sum()), idle, findings)


def _added_up(parts: list[Advice], span_ns: int) -> list[Finding]:
    alike: dict[tuple[str, str, str], list[tuple[Finding, int]]] = {}
    for part in parts:
        for each in part.findings:
            alike.setdefault((each.rule, each.title, each.site), []).append((each, part.span_ns))
    found = []
    for instances in alike.values():
        worst = max((each for each, _ in instances), key=lambda each: each.stake_ns)
        found.append(
            replace(
                worst,
                stake_ns=sum(each.stake_ns for each, _ in instances),
                share=sum(each.share * part_ns for each, part_ns in instances) / max(span_ns, 1),
                evidence=f"In the worst of {len(parts):,} stretches of the trace: {worst.evidence}",
            )
        )
    return found
