"""What changed between two traces, kernel by kernel, with noise told from change."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from hiptrace.analysis.compare.code import CodeChange, code_changes
from hiptrace.analysis.compare.matching import match
from hiptrace.analysis.compare.noise import mean_errors_ns
from hiptrace.analysis.compare.pace import Pace, pace_change
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.figures import KernelStats, labels
from hiptrace.analysis.stats.gathering import with_ranges
from hiptrace.analysis.stats.groups import group_stats
from hiptrace.analysis.stats.summary import Summary, summarise
from hiptrace.trace.model import Trace
from hiptrace.trace.source import Source

NOISE_FLOOR = 0.02
"""Clocks and temperature move whole runs by about this much, which no spread within a run can show."""
NOISE_FLOOR_NS = 100
GATED_SHARE = 0.01
_FEWEST_LAUNCHES = 3
_CLEARLY_CHANGED = 0.2
"""So large a change is never called the same, however noisy the kernel."""


class Verdict(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    UNSURE = "unsure"
    """It differs, but too few launches were timed to know the noise, or the noise is larger still."""
    NEW = "new"
    GONE = "gone"


@dataclass(frozen=True)
class Side:
    """A kernel in one trace."""

    calls: int
    total_ns: int
    mean_ns: float | None
    estimated: bool
    name_indexes: tuple[int, ...]


@dataclass(frozen=True)
class KernelChange:
    name: str
    before: Side | None
    after: Side | None
    verdict: Verdict
    """On the time of one call. The number of calls can change whatever it is."""
    change: float | None
    """Of the mean: 0.1 is 10% slower."""
    noise: float | None
    """The change that chance stays within, 95 times in 100."""
    delta_ns: int
    """Of the total."""


@dataclass(frozen=True)
class Totals:
    """Sums over all devices."""

    launches: int
    kernel_ns: int
    """With graph replays whose inside was not seen."""
    copy_ns: int
    idle_ns: int
    span_ns: int
    complete: bool
    unfinished: list[str]
    """The work that was first in line on a stream, and had not ended."""
    was_cut_off: bool
    """The recording ended while its program went on, so unfinished work need not hang."""
    modelled: bool
    devices: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Comparison:
    before: Totals
    after: Totals
    noise_ns: int
    """Of the difference in total kernel time."""
    kernels: list[KernelChange]
    """The largest difference in total time first."""
    by: str = "kernel"
    code: list[CodeChange] = field(default_factory=list)
    """Where that is a site, line, function or operator."""
    pace: Pace | None = None
    """None for a part of the work, as with --in."""

    def regressions(self, percent: float) -> list[str]:
        """What grew by more than percent and than its noise: the pace, all kernel time, or a kernel of 1%.

        Work that hangs has no duration, and is a regression too.
        """
        before_ns, after_ns = self.before.kernel_ns, self.after.kernel_ns
        found = [
            f"{kernel.name} is {kernel.change:.1%} slower"
            for kernel in self.kernels
            if kernel.verdict == Verdict.SLOWER
            and (kernel.change or 0) * 100 > percent
            and kernel.after
            and kernel.after.total_ns >= GATED_SHARE * after_ns
        ]
        if before_ns and after_ns - before_ns > max(self.noise_ns, before_ns * percent / 100):
            found.insert(0, f"Total kernel time grew by {after_ns / before_ns - 1:.1%}")
        if (pace := self.pace) and pace.change > max(pace.noise, NOISE_FLOOR, percent / 100):
            found.insert(0, f"The {'step' if pace.is_of_steps else 'elapsed time'} grew by {pace.change:.1%}")
        if self.after.unfinished and not (self.after.was_cut_off and self.before.unfinished):
            found.insert(0, f"{self.after.unfinished[0]} never finished")
        return found


def compare(
    before: Trace | Source,
    after: Trace | Source,
    by: str = "kernel",
    under: str | None = None,
    step: str | None = None,
) -> Comparison:
    sources = Source.of(before), Source.of(after)
    sides = [(source, with_ranges(source, Selection(under=under))) for source in sources]
    summaries = summarise(*sides[0]), summarise(*sides[1])
    rows = summaries[0].kernels, summaries[1].kernels
    reaches = [
        mean_errors_ns(*side, summary).tolist() for side, summary in zip(sides, summaries, strict=True)
    ]
    names = labels(rows[0]), labels(rows[1])
    changes, variance = [], 0.0
    for pair in match(*rows):
        members = [[rows[side][index] for index in pair[side]] for side in (0, 1)]
        old, new = map(_side, members)
        name = names[1][pair[1][0]] if new else names[0][pair[0][0]]
        if max(map(len, pair)) > 1:
            name = (members[1] or members[0])[0].name
        verdict, change, noise = (
            Verdict.UNSURE if old and new else Verdict.NEW if new else Verdict.GONE,
            None,
            None,
        )
        if old and new and old.mean_ns and new.mean_ns is not None:
            reach_ns = sum(_squared_reach(members[side], reaches[side]) for side in (0, 1)) ** 0.5
            variance += (reach_ns * min(old.calls, new.calls)) ** 2
            change = new.mean_ns / old.mean_ns - 1
            noise = max(NOISE_FLOOR, max(reach_ns, NOISE_FLOOR_NS) / old.mean_ns)
            if abs(change) <= noise:
                is_clear = abs(change) > max(_CLEARLY_CHANGED, NOISE_FLOOR_NS / old.mean_ns)
                verdict = Verdict.UNSURE if is_clear else Verdict.SAME
            elif min(sum(row.timed for row in side) for side in members) >= _FEWEST_LAUNCHES:
                verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
        delta_ns = (new.total_ns if new else 0) - (old.total_ns if old else 0)
        changes.append(KernelChange(name, old, new, verdict, change, noise, delta_ns))
    totals = _totals(sources[0].catalog, summaries[0]), _totals(sources[1].catalog, summaries[1])
    noise_ns = round(max(variance**0.5, NOISE_FLOOR * totals[0].kernel_ns))
    changes.sort(key=lambda kernel: -abs(kernel.delta_ns))
    code = (
        [] if by == "kernel" else code_changes(*(group_stats(source, by, chosen) for source, chosen in sides))
    )
    pace = pace_change(sources, summaries, step) if under is None else None
    return Comparison(*totals, noise_ns, changes, by, code, pace)


def _side(rows: list[KernelStats]) -> Side | None:
    if not rows:
        return None
    known = [(row.mean_ns, row.calls) for row in rows if row.mean_ns is not None]
    return Side(
        calls=sum(row.calls for row in rows),
        total_ns=sum(row.total_ns for row in rows),
        mean_ns=sum(mean * calls for mean, calls in known) / sum(calls for _, calls in known)
        if known
        else None,
        estimated=any(row.error_ns is not None for row in rows),
        name_indexes=tuple(row.name_index for row in rows),
    )


def _squared_reach(rows: list[KernelStats], reach_ns: list[float]) -> float:
    calls = sum(row.calls for row in rows)
    return sum((reach_ns[row.name_index] * row.calls / calls) ** 2 for row in rows)


def _totals(trace: Trace, summary: Summary) -> Totals:
    return Totals(
        launches=summary.accounts.launched,
        kernel_ns=sum(row.total_ns for row in summary.kernels)
        + (summary.graphs.unseen_ns if summary.graphs else 0),
        copy_ns=sum(row.total_ns for row in summary.copies),
        idle_ns=sum(device.idle_ns for device in summary.devices),
        span_ns=sum(device.span_ns for device in summary.devices),
        complete=summary.complete,
        unfinished=[each.name for each in summary.in_flight],
        was_cut_off=bool(summary.triggers or summary.attached_late),
        modelled=summary.modelled,
        devices=sorted({device.name for device in trace.devices if device.name}),
        notes=summary.notes,
    )
