"""What one step did that another did not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hiptrace.analysis.core.columns import Ints, gather, launcher_of, pick, sum_by
from hiptrace.analysis.core.distribution import lengths
from hiptrace.analysis.core.intervals import timed_work
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.stacks import line_of
from hiptrace.analysis.core.units import count, duration
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.idle.gaps import Gaps, find_gaps, host_work_in
from hiptrace.analysis.idle.samples import host_activities
from hiptrace.analysis.steps.steps import Steps
from hiptrace.trace.model import Trace

_MOST_TOLD = 3
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Difference:
    what: str
    """The same for differences of one sort."""
    text: str
    extra_ns: int
    row: int
    """An event of the slow step whose line is to blame."""


class Contrast:
    def __init__(self, trace: Trace, gaps: Mapping[int, Gaps] | None = None) -> None:
        self._trace, self._known_gaps = trace, gaps

    @cached_property
    def _gaps(self) -> Mapping[int, Gaps]:
        return find_gaps(self._trace) if self._known_gaps is None else self._known_gaps

    @cached_property
    def _work(self) -> tuple[Ints, Ints]:
        """Timed work by its end, with those ends."""
        rows = np.flatnonzero(timed_work(self._trace))
        end_ns = gather(self._trace.events.gpu_end_ns, rows)
        order = np.argsort(end_ns, kind="stable")
        return rows[order], end_ns[order]

    def differences(self, steps: Steps, slow: int, usual: int) -> list[Difference]:
        """The few that explain most of the time that the slow step took longer, the largest first."""
        least_ns = _LEAST_SHARE * max(int(steps.wall_ns[slow] - steps.wall_ns[usual]), 1)
        found = self._in_work(steps, slow, usual)
        if steps.idle_ns[slow] - steps.idle_ns[usual] >= least_ns:
            found += self._in_idling(steps, slow, usual)
        found.sort(key=lambda each: -each.extra_ns)
        return [each for each in found[:_MOST_TOLD] if each.extra_ns >= least_ns]

    def _work_of(self, steps: Steps, index: int) -> tuple[Ints, Ints, Ints, Ints]:
        """Its rows, with their names; and by name, the count and the time."""
        trace, (rows, end_ns) = self._trace, self._work
        first, end = np.searchsorted(end_ns, [steps.start_ns[index], steps.end_ns[index]], "right")
        rows = rows[first:end]
        ops = trace.ops.take(gather(trace.events.op, rows))
        is_own = ops["process"] == steps.process
        rows, name, size = pick(rows, is_own), pick(ops["name"], is_own) + 1, len(trace.names) + 1
        duration_ns = lengths(trace.events.gpu_start_ns[rows], trace.events.gpu_end_ns[rows])
        return rows, name, np.bincount(name, minlength=size), sum_by(name, duration_ns, size)

    def _in_work(self, steps: Steps, slow: int, usual: int) -> list[Difference]:
        rows, names, counts, time_ns = self._work_of(steps, slow)
        _, _, usual_counts, usual_ns = self._work_of(steps, usual)
        extra_ns, is_more, found = time_ns - usual_ns, counts > usual_counts, []
        if is_more.any():
            most = int(np.where(is_more, extra_ns, np.iinfo(np.int64).min).argmax())
            more = count(int((counts - usual_counts)[is_more].sum()), "more launch", "more launches")
            text = f"{more}, {'above all' if is_more.sum() > 1 else 'of'} {self._name(most)}"
            row = int(launcher_of(self._trace, rows[names == most])[-1])
            found.append(Difference("more launches", text, int(extra_ns[is_more].sum()), row))
        extra_ns[is_more] = 0
        for name in np.argsort(-extra_ns)[:_MOST_TOLD].tolist():
            if extra_ns[name] > 0:
                text = f"{self._name(name)} took {duration(time_ns[name])}, not {duration(usual_ns[name])}"
                found.append(
                    Difference(self._name(name), text, int(extra_ns[name]), int(rows[names == name][0]))
                )
        return found

    def _name(self, shifted: int) -> str:
        return name_of(self._trace, shifted - 1).short

    def _idling_of(
        self, steps: Steps, index: int
    ) -> tuple[Counter[Cause], dict[Cause, tuple[int, Gaps, int]]]:
        """The time of each cause; and its longest gap's length, device and place."""
        totals_ns, longest = Counter[Cause](), dict[Cause, tuple[int, Gaps, int]]()
        from_ns, to_ns = steps.start_ns[index], steps.end_ns[index]
        own = [gaps for gpu, gaps in self._gaps.items() if steps.process in self._trace.processes_on(gpu)]
        for gaps in own:
            places = np.arange(
                np.searchsorted(gaps.end_ns, from_ns, "right"), np.searchsorted(gaps.start_ns, to_ns)
            )
            length_ns = np.minimum(gaps.end_ns[places], to_ns) - np.maximum(gaps.start_ns[places], from_ns)
            for cause in map(Cause, np.unique(gaps.cause[places]).tolist()):
                own_ns = length_ns * (gaps.cause[places] == cause)
                totals_ns[cause] += int(own_ns.sum()) // len(own)
                if cause not in longest or own_ns.max() > longest[cause][0]:
                    longest[cause] = int(own_ns.max()), gaps, int(places[own_ns.argmax()])
        return totals_ns, longest

    def _in_idling(self, steps: Steps, slow: int, usual: int) -> list[Difference]:
        (totals_ns, longest), trace, found = self._idling_of(steps, slow), self._trace, []
        for cause, extra_ns in (totals_ns - self._idling_of(steps, usual)[0]).items():
            _, gaps, place = longest[cause]
            row = int(gaps.blamed_row[place])
            line = line_of(trace, trace.ops[trace.events.op[row]])
            where = f" {'before' if cause == Cause.HOST_WORK else 'at'} {line}" if line else ""
            window = int(gaps.start_ns[place]), int(gaps.end_ns[place])
            if cause == Cause.HOST_WORK and (
                seen := host_activities(trace, host_work_in(trace, gaps, window))
            ):
                where, row = f" in {seen[0].name}", int((trace.events.op == seen[0].op).argmax())
            text = f"the GPU idled {duration(extra_ns)} longer, for {cause.label}{where}"
            found.append(Difference(cause.label, text, extra_ns, row))
        return found
