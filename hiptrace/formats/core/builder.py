"""Makes a trace of what other tools record: host calls and GPU work, apart, with ids that link them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints
from hiptrace.formats.core.describe import Describer, Details
from hiptrace.formats.core.nesting import with_stacks
from hiptrace.formats.core.parents import link_collectives, link_event_records
from hiptrace.formats.core.records import NO_LINK, Call, Reading, Records, Sync, Work
from hiptrace.trace.catalog import NONE, Note, Process
from hiptrace.trace.model import (
    OP,
    Events,
    Kind,
    Method,
    Status,
    Trace,
)


class Builder:
    def __init__(self, file_name: str) -> None:
        self.calls: Records[Call] = Records()
        self.work: Records[Work] = Records()
        self.syncs: list[Sync] = []
        self.details = Details(Process(0, file_name))
        self._file_name = file_name
        self._trace = Trace()

    def note(self, predicate: str) -> None:
        self._trace.notes.intern(Note(f"{self._file_name} {predicate}"))

    def finish(self, base_unix_ns: int | None = None) -> Reading:
        """base_unix_ns is the wall-clock time at which the file's clock read 0."""
        call_which, call_start_ns, call_end_ns, call_links = self.calls.take_columns()
        work_which, work_start_ns, work_end_ns, work_links = self.work.take_columns()
        calls, call_which = with_stacks(list(self.calls.shared), call_which, call_start_ns, call_end_ns)
        count = len(call_which)
        is_timed = (work_end_ns >= work_start_ns) & (work_end_ns != 0)
        if not is_timed.all():
            self.note(f"gives {np.sum(~is_timed):,} GPU records no valid time. They count as untimed.")
        starts_ns = np.concatenate([call_start_ns, work_start_ns[is_timed]])
        first_ns = int(starts_ns.min()) if len(starts_ns) else 0

        # A call and the first work that it caused are one event. Other work has an event of its own.
        caller = self._callers(call_links, work_links)
        # With no runtime calls in the file, a kernel has the link of the collective that launched it.
        is_collective = np.array([call.kind == Kind.COLLECTIVE for call in calls], bool)[call_which]
        carriers = np.flatnonzero(np.append(is_collective, False)[caller])
        carried, caller[carriers] = caller[carriers], NONE
        is_graph = np.array([call.is_replay for call in calls], bool)[call_which]
        linked = np.flatnonzero(caller != NONE)
        launches, firsts = np.unique(caller[linked], return_index=True)
        in_graph = linked[is_graph[caller[linked]]]
        is_apart = np.ones(len(caller), bool)
        is_apart[linked[firsts]], is_apart[in_graph] = False, True
        apart = np.flatnonzero(is_apart)
        work_row = np.where(is_apart, count + np.cumsum(is_apart) - 1, caller)

        events = Events.blank(count + len(apart))
        events.call_start_ns[:count] = call_start_ns - first_ns
        events.call_end_ns[:count] = np.maximum(call_start_ns, call_end_ns) - first_ns
        is_open = np.array([call.is_open for call in calls], bool)[call_which]
        events.status[:count] = np.where(is_open, Status.UNFINISHED, Status.DONE)
        events.status[work_row] = events.status[launches] = Status.UNTIMED
        events.parent[work_row[in_graph]] = caller[in_graph]
        events.parent[carried] = work_row[carriers]
        sequences = [call.exchange.sequence if call.exchange else 0 for call in calls]
        events.sequence[:count] = np.array(sequences, np.uint32)[call_which]
        # A replay spans the work inside it.
        inside = in_graph[is_timed[in_graph]]
        timed = np.concatenate([np.flatnonzero(is_timed), inside])
        rows = np.concatenate([work_row[is_timed], caller[inside]])
        events.status[rows], events.method[rows] = Status.TIMED, Method.IMPORTED
        events.gpu_start_ns[rows] = np.iinfo(np.int64).max
        np.minimum.at(events.gpu_start_ns, rows, work_start_ns[timed] - first_ns)
        np.maximum.at(events.gpu_end_ns, rows, work_end_ns[timed] - first_ns)

        which_or_none, apart_caller = np.append(call_which, NONE), caller[apart]
        row_call = np.concatenate([call_which, which_or_none[apart_caller]])
        row_work = np.concatenate([np.full(count, NONE), work_which[apart]])
        row_work[launches] = work_which[linked[firsts]]
        self._add_syncs(events, call_links, row_work)
        has_call = np.arange(len(events)) < count
        self._add_ops(events, calls, row_call, row_work, has_call)
        self._trace.events = events
        link_collectives(self._trace)
        link_event_records(self._trace)
        if not len(events):
            self.note("holds no calls and no GPU work.")
        if base_unix_ns is None:
            return Reading(self._trace, first_ns)
        self._trace.origin_unix_ns = int(np.int64(base_unix_ns + first_ns))
        return Reading(self._trace)

    def _callers(self, call_links: NDArray[np.int64], work_links: NDArray[np.int64]) -> NDArray[np.int64]:
        rows, uses = _calls_with(call_links, work_links)
        if unclear := np.sum(uses > 1):
            self.note(f"uses correlation ids more than once, so {unclear:,} GPU records have no call.")
        return rows

    def _add_syncs(self, events: Events, call_links: Ints, row_work: Ints) -> None:
        if not self.syncs:
            return
        links = np.array([(sync.link, sync.record_link) for sync in self.syncs], np.int64)
        found = _calls_with(call_links, links.ravel())[0].reshape(-1, 2).tolist()
        for sync, (row, record) in zip(self.syncs, found, strict=True):
            if row != NONE and row_work[row] == NONE:
                row_work[row] = self.work.index(Work(Kind.WAIT, sync.device, sync.stream))
                events.parent[row] = record

    def _add_ops(
        self,
        events: Events,
        known: list[Call],
        call: NDArray[np.int64],
        work: NDArray[np.int64],
        has_call: NDArray[np.bool_],
    ) -> None:
        calls, works = [None, *known], [*self.work.shared, None]
        sizes = (len(works), len(calls), 2)
        # Sorted by work first, so a process's devices are known by the time of its plain calls.
        keys = np.ravel_multi_index((np.where(work == NONE, len(works) - 1, work), call + 1, has_call), sizes)
        distinct, events.op[:] = np.unique(keys, return_inverse=True)
        describer = Describer(self._trace, self.details, known, self.work.shared)
        parts = zip(*(part.tolist() for part in np.unravel_index(distinct, sizes)), strict=True)
        rows = [describer.op(calls[each_call], works[each_work], own) for each_work, each_call, own in parts]
        self._trace.ops = np.array(rows, OP)


def _calls_with(call_links: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """For each wanted link, the one call that has it or else NONE, and how many calls have it."""
    links, rows, uses = np.unique(np.append(call_links, NO_LINK), return_index=True, return_counts=True)
    found = np.searchsorted(links, wanted).clip(max=len(links) - 1)
    counts = np.where((links[found] == wanted) & (wanted != NO_LINK), uses[found], 0)
    return np.where(counts == 1, rows[found], NONE), counts
