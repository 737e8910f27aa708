"""Rules for a steady state that is not steady."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hiptrace.analysis.advice.facts import Facts, Finding
from hiptrace.analysis.advice.readers import Remedy
from hiptrace.analysis.core.columns import Ints, gather, ops_of, rows_of
from hiptrace.analysis.core.units import count, duration
from hiptrace.analysis.idle.blame import loading_launches
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.steps.contrast import Contrast
from hiptrace.analysis.steps.gathering import Run
from hiptrace.analysis.steps.table import step_name
from hiptrace.trace.model import Kind

_FEWEST_STEPS = 5
_SLOW_FACTOR = 1.5
_LEAST_EXCESS_NS = 1_000_000


def _excess_ns(run: Run, *, has_peers: bool) -> Ints:
    """For each steady step that is slow, its time over the usual one's."""
    steps = run.steady
    # One rank's slow step is a longer wait on all the others.
    own_ns = steps.wall_ns - steps.exposed_communication_ns * has_peers
    excess_ns: Ints = own_ns - own_ns[steps.usual()]
    return excess_ns * ((steps.wall_ns > steps.slow_from_ns(_SLOW_FACTOR)) & (excess_ns >= _LEAST_EXCESS_NS))


def slow_steps(facts: Facts) -> Iterator[Finding]:
    runs = [run for run in facts.runs if len(run.steady) >= _FEWEST_STEPS]
    excesses_ns = [_excess_ns(run, has_peers=len(facts.runs) > 1) for run in runs]
    if not any(each.any() for each in excesses_ns):
        return
    run, excess_ns = max(zip(runs, excesses_ns, strict=True), key=lambda pair: pair[1].sum())
    steps, slow, slowest = run.steady, np.flatnonzero(excess_ns), int(excess_ns.argmax())
    differences = Contrast(facts.trace, facts.gaps).differences(steps, slowest, steps.usual())
    is_own = facts.where(facts.trace.ops["process"] == steps.process)
    inside = np.flatnonzero(
        is_own & (facts.work.end_ns > steps.start_ns[slowest]) & (facts.work.end_ns <= steps.end_ns[slowest])
    )
    if not differences or not len(inside):
        return
    spacings = np.unique(np.diff(slow))
    rhythm = f" (one in every {spacings[0]})" if len(slow) > 2 and len(spacings) == 1 else ""
    yield facts.finding(
        "slow-steps",
        inside[:1],
        int(excess_ns.sum()),
        title="Some steps take far longer than the usual one",
        evidence=f"{len(slow):,} of {count(len(steps), 'step')}{rhythm} took over {_SLOW_FACTOR} times the "
        f"usual {duration(steps.wall_ns[steps.usual()])}. The slowest, "
        f"{step_name(facts.trace, run, run.warm_up + slowest)}, took {duration(steps.wall_ns[slowest])}: "
        f"{'; '.join(each.text for each in differences)}.",
        remedy=Remedy(
            "Do what those steps add less often, or beside the loop on a thread or stream of its own.",
            "Evaluate and log less often, save checkpoints with torch.distributed.checkpoint.async_save, and "
            "keep the DataLoader's workers alive with persistent_workers=True. gc.freeze() shortens "
            "collections.",
        ),
        row=differences[0].row,
        around_ns=(int(steps.start_ns[slowest]), int(steps.end_ns[slowest])),
        upper_bound=True,
    )


def late_loading(facts: Facts) -> Iterator[Finding]:
    """A compiler runs as host work, and shows by the load that follows it."""
    trace, work = facts.trace, facts.work
    rows = np.append(rows_of(trace, ops_of(trace, Kind.LOAD)), loading_launches(trace, facts.earlier_ops))
    gaps = np.flatnonzero(facts.caused_by(Cause.CODE_LOADING, Cause.HOST_WORK)) if len(rows) else rows
    process_of, found = trace.ops["process"], list[tuple[Ints, Ints]]()
    for run in facts.runs if len(gaps) else ():
        # The first step is where a program without a slow start loads its kernels.
        from_ns = (
            run.steady.returned_ns[0]
            if run.first_number == 1 and not run.warm_up
            else run.steady.called_ns[0]
        )
        own = rows[process_of[trace.events.op[rows]] == run.steps.process]
        own = own[np.argsort(trace.events.call_start_ns[own], kind="stable")]
        loaded_ns = trace.events.call_start_ns[own]
        is_steady = (loaded_ns >= from_ns) & (loaded_ns < run.steps.returned_ns[-1])
        own, loaded_ns = own[is_steady], loaded_ns[is_steady]
        position = gaps[process_of[work.op[gaps]] == run.steps.process]
        last = np.searchsorted(loaded_ns, work.start_ns[position]) - 1
        position, last = position[last >= 0], last[last >= 0]
        is_inside = trace.events.call_end_ns[own[last]] > work.free_ns[position]
        found.append((position[is_inside], own[last[is_inside]]))
    if not found:
        return
    position, loads = map(np.concatenate, zip(*found, strict=True))
    idle_ns = gather(facts.idle_ns, position)
    for own in facts.by_call_site(trace.events.op[loads], idle_ns):
        worst = own[idle_ns[own].argmax()]
        kernel = facts.text(facts.op_at(work.row[position[worst]])["name"])
        yield facts.finding(
            "late-loading",
            position[own],
            int(idle_ns[own].sum()),
            title="Code is compiled or loaded in the steady state",
            evidence=f"After the warm-up the GPU idled {count(len(own), 'time')} up to the end of a load, "
            f"for {duration(idle_ns[worst])} at most, before {kernel}.",
            remedy=Remedy(
                "Load each module once before the loop, and launch each kernel once to warm it up.",
                "New shapes make torch.compile, Triton and the libraries build or load new kernels. Pad "
                "inputs to a few sizes and warm each up, or pass dynamic=True. TORCH_LOGS=recompiles says "
                "what changed.",
            ),
            example=int(position[worst]),
            row=int(loads[worst]),
            upper_bound=True,
        )
