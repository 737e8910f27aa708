"""What to change, ranked by the time at stake."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hiptrace.analysis.advice import communication, concurrency, copies, host, kernels, pace
from hiptrace.analysis.advice.facts import Facts, Finding, Place
from hiptrace.analysis.advice.steady import Steady, steady_part
from hiptrace.analysis.core.columns import Ints
from hiptrace.analysis.core.selection import EVERYTHING
from hiptrace.analysis.idle.gaps import Idle, idle_by_cause, merged_idle
from hiptrace.analysis.ranks.ending import last_piece
from hiptrace.analysis.stats.gathering import stretches
from hiptrace.analysis.stats.usage import is_complete
from hiptrace.analysis.steps.gathering import Run, runs_in
from hiptrace.analysis.steps.steps import StepFinder
from hiptrace.trace.model import Progress, Trace, no_progress
from hiptrace.trace.source import ALL_TIME, Source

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
    pace.slow_steps,
    pace.late_loading,
    *communication.RULES,
)
LEAST_SHARE = 0.01
LEAST_STAKE_NS = 50_000
_CAUSES_OF_SLOW_STEPS = ("outliers", "late-loading", "straggler")


@dataclass(frozen=True)
class Advice:
    modelled: bool
    complete: bool
    """False if some work was not timed or not recorded, so that findings may be missing."""
    span_ns: int
    """From first to last work, summed over the devices."""
    idle: list[Idle]
    findings: list[Finding]
    set_apart_ns: int
    """The set-up and warm-up, which all these figures leave out."""


def advise(
    trace: Trace | Source, progress: Progress = no_progress, *, step: str | None = None, whole: bool = False
) -> Advice:
    """Of the steady state, unless whole is set. step is an expression for the ranges that are steps.

    A trace too long for memory is judged stretch by stretch, and the stakes of one fault are added up.
    """
    source, finder = Source.of(trace), StepFinder(step)
    parts: list[Advice] = []
    for stretch, piece in stretches(source, EVERYTHING, progress):
        saw_start = not parts and not source.kept_from_ns
        found = finder.find(stretch, saw_whole_run=saw_start and not piece)
        runs = runs_in(found, ALL_TIME, saw_start=saw_start)
        steady = steady_part(stretch, runs) if saw_start and not whole else Steady(stretch)
        part = _advise(steady, runs, no_progress if piece else progress)
        findings = _in_rows(part.findings, steady.rows)
        if piece:
            findings = _in_rows([each for each in findings if not each.is_fatal], piece.ids)
        parts.append(replace(part, findings=findings))
    finder.check_pattern()
    span_ns = sum(part.span_ns for part in parts)
    findings = parts[0].findings if len(parts) == 1 else _added_up(parts, span_ns)
    if piece and source.catalog.communicators:
        # A hang shows in the ends of all ranks together, which no one stretch need have.
        ending = last_piece(source)
        findings += _in_rows(
            communication.hung_collective(Facts(ending.as_trace(source.catalog))), ending.ids
        )
    findings = _with_places([each for each in findings if not _makes_a_straggler(each, findings)])
    findings = [each for each in findings if each.is_fatal or _is_worth_telling(each, findings)]
    return Advice(
        modelled=parts[0].modelled,
        complete=all(part.complete for part in parts),
        span_ns=span_ns,
        idle=merged_idle(each for part in parts for each in part.idle),
        findings=sorted(findings, key=lambda finding: (not finding.is_fatal, -finding.stake_ns)),
        set_apart_ns=parts[0].set_apart_ns,
    )


def _in_rows(findings: Iterable[Finding], rows: Ints | None) -> list[Finding]:
    """For findings on a part of a trace, whose events have these rows in the whole."""
    return [each if rows is None else replace(each, row=int(rows[each.row])) for each in findings]


def _advise(steady: Steady, runs: list[Run], progress: Progress) -> Advice:
    trace = steady.trace
    facts, findings = Facts(trace, runs, steady.earlier_ops), list[Finding]()
    # A job may hang before any of its work has ended.
    for done, rule in enumerate(RULES if facts.work.devices else [communication.hung_collective]):
        progress(0.5 + 0.5 * done / len(RULES))
        findings += rule(facts)
    idle, span_ns = idle_by_cause(*facts.gaps.values()), int(facts.span_ns.sum())
    return Advice(trace.modelled, is_complete(trace), span_ns, idle, findings, steady.set_apart_ns)


def _makes_a_straggler(finding: Finding, findings: list[Finding]) -> bool:
    """The straggler's finding names the same line, and also the rank."""
    return finding.rule != "straggler" and any(
        (each.rule, each.site, each.gpus) == ("straggler", finding.site, finding.gpus) for each in findings
    )


def _is_worth_telling(finding: Finding, findings: list[Finding]) -> bool:
    if finding.rule == "slow-steps" and any(
        each.rule in _CAUSES_OF_SLOW_STEPS and 2 * each.stake_ns >= finding.stake_ns for each in findings
    ):
        return False
    return finding.share >= LEAST_SHARE and finding.stake_ns >= LEAST_STAKE_NS


def _summed(findings: list[Finding]) -> Finding:
    """The one with the most at stake, with the stakes of all."""
    worst = max(findings, key=lambda each: each.stake_ns)
    return replace(
        worst, stake_ns=sum(each.stake_ns for each in findings), share=sum(each.share for each in findings)
    )


def _scaled(finding: Finding, factor: float) -> Finding:
    return replace(finding, stake_ns=round(finding.stake_ns * factor), share=finding.share * factor)


def _with_places(findings: list[Finding]) -> list[Finding]:
    """One finding for each fault."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for each in sorted(findings, key=lambda each: -each.stake_ns):
        alike.setdefault((each.rule, each.title), []).append(each)
    found = []
    for own in alike.values():
        places = tuple(Place(each.site, each.callers, each.stake_ns, each.evidence) for each in own)
        # A stake is for each GPU, and the places need not be on the same ones.
        gpus = tuple(sorted({gpu for each in own for gpu in each.gpus}))
        spread = [_scaled(each, len(each.gpus) / len(gpus) if gpus else 1) for each in own]
        found.append(replace(_summed(spread), places=places, gpus=gpus))
    return found


def _added_up(parts: list[Advice], span_ns: int) -> list[Finding]:
    alike: dict[tuple[str, str, str], list[Finding]] = {}
    for part in parts:
        for each in part.findings:
            weighted = replace(each, share=each.share * part.span_ns / max(span_ns, 1))
            alike.setdefault((each.rule, each.title, each.site), []).append(weighted)
    return [
        replace(each, evidence=f"In the worst of {len(parts):,} stretches of the trace: {each.evidence}")
        for each in map(_summed, alike.values())
    ]
