"""Makes a trace of what other tools record: host calls and GPU work, apart, with ids that link them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

import numpy as np

from hiptrace.analysis.core import units
from hiptrace.analysis.core.columns import Ints, Mask
from hiptrace.formats.core.describe import Describer, Details
from hiptrace.formats.core.nesting import with_stacks
from hiptrace.formats.core.parents import link_collectives, link_event_records, link_frees
from hiptrace.formats.core.records import LINK_LIMIT, NO_LINK, Call, Columns, Reading, Records, Sync, Work
from hiptrace.trace.catalog import NONE, Note, Process
from hiptrace.trace.model import LATEST_NS, Events, Kind, Method, Status, Trace

_FAR_NS = 60 * 10**9
_FAR_SPANS = 10
_BLOCKING_COPY = re.compile(r"(hip|cuda|cu)(Drv)?Memcpy(?!.*Async)")
_KERNEL_LAUNCH = re.compile(r"(hip|cuda|cu)\w*Launch(Cooperative)?Kernel")


class Builder:
    def __init__(self, file_name: str) -> None:
        self.calls: Records[Call] = Records()
        self.work: Records[Work] = Records()
        self.syncs: list[Sync] = []
        self.details = Details(Process(0, file_name))
        self._file_name = file_name
        self._trace = Trace()
        self._scopes: dict[Hashable, int] = {}

    def note(self, predicate: str) -> None:
        self._trace.notes.intern(Note(f"{self._file_name} {predicate}"))

    def devices(self) -> set[Hashable]:
        """The keys by which the records so far name their devices."""
        of_calls = {call.device for call in self.calls.shared} - {None}
        return of_calls | {work.device for work in self.work.shared} | {sync.device for sync in self.syncs}

    def finish(self, base_unix_ns: int | None = None) -> Reading:
        """base_unix_ns is the wall-clock time at which the file's clock read 0."""
        calls, work, is_timed = self._sound_columns()
        starts_ns = np.concatenate([calls.start_ns, work.start_ns[is_timed]])
        first_ns = int(starts_ns.min()) if len(starts_ns) else 0
        for times_ns in (calls.start_ns, calls.end_ns, work.start_ns, work.end_ns):
            times_ns -= first_ns
        known, which = with_stacks(self.calls.shared, calls.which, calls.start_ns, calls.end_ns)
        calls = calls._replace(which=which, links=self._scoped(known, which, calls.links))
        work = work._replace(links=self._scoped(self.work.shared, work.which, work.links))

        trace = self._trace
        trace.events, row_call, row_work = self._events(known, calls, work, is_timed)
        self._add_syncs(calls.links, row_work)
        self._add_unrecorded_work(known, calls.which, row_work)
        self._add_ops(known, row_call, row_work, np.arange(len(row_call)) < len(which))
        link_collectives(trace)
        link_event_records(trace)
        if guessed := link_frees(trace, calls.addresses):
            self.note(
                f"does not say which allocation {guessed:,} frees end. "
                "Each is taken to end the newest, so the memory in use is an estimate."
            )
        sizes = trace.ops["bytes"][trace.ops["kind"] == Kind.ALLOC]
        if len(sizes) and not sizes.any():
            self.note("does not give the sizes of allocations, so they count as 0 B.")
        if not len(trace.events):
            self.note("holds no calls and no GPU work.")
        if base_unix_ns is None:
            return Reading(trace, first_ns)
        trace.origin_unix_ns = int(np.int64(base_unix_ns + first_ns))
        return Reading(trace)

    def _sound_columns(self) -> tuple[Columns, Columns, Mask]:
        """The calls that have a time, all work, and which of the work has one."""
        calls, work = self.calls.take_columns(), self.work.take_columns()
        earliest_ns = _earliest_sound_ns(np.concatenate([calls.start_ns, work.start_ns]))
        is_timed = (work.end_ns >= work.start_ns) & (work.end_ns != 0) & (work.start_ns >= earliest_ns)
        if not is_timed.all():
            self.note(
                f"has no valid time in {units.count(int(np.sum(~is_timed)), 'GPU record')}, shown as untimed."
            )
        if (has_no_time := calls.start_ns < earliest_ns).any():
            self.note(
                f"has no valid time in {units.count(int(has_no_time.sum()), 'host record')}, left out here."
            )
            calls = calls.only(~has_no_time)
        return calls, work, is_timed

    def _scoped(self, shared: Sequence[Call | Work | Sync], which: Ints, links: Ints) -> Ints:
        scopes = [self._scopes.setdefault(each.scope, len(self._scopes)) for each in shared]
        scope: Ints = np.array(scopes, np.int64)[which]
        scoped: Ints = links + scope * LINK_LIMIT
        scoped[links == NO_LINK] = NO_LINK
        return scoped

    def _events(
        self, known: list[Call], calls: Columns, work: Columns, is_timed: Mask
    ) -> tuple[Events, Ints, Ints]:
        """Also returns the Call and the Work of each event, or NONE.

        A call and the first work that it caused are one event. Other work has an event of its own.
        """
        count = len(calls.which)
        caller, uses = _calls_with(calls.links, work.links)
        if unclear := np.sum(uses > 1):
            self.note(f"uses correlation ids more than once, so {unclear:,} GPU records have no call.")
        # In a file with no runtime calls, a kernel has the link of the collective or range around it.
        kind = np.array([call.kind for call in known], np.int64)[calls.which]
        caller_kind = np.append(kind, Kind.CALL)[caller]
        carriers = np.flatnonzero(caller_kind == Kind.COLLECTIVE)
        carried, caller[caller_kind != Kind.CALL] = caller[carriers], NONE

        is_graph = np.array([call.is_replay for call in known], bool)[calls.which]
        is_whole_graph = np.array([each.kind == Kind.REPLAY for each in self.work.shared], bool)[work.which]
        linked = np.flatnonzero(caller != NONE)
        launches, firsts = np.unique(caller[linked], return_index=True)
        in_graph = linked[is_graph[caller[linked]] & ~is_whole_graph[linked]]
        is_apart = np.ones(len(caller), bool)
        is_apart[linked[firsts]], is_apart[in_graph] = False, True
        apart = np.flatnonzero(is_apart)
        work_row = caller.copy()
        work_row[apart] = np.arange(count, count + len(apart))

        events = Events.blank(count + len(apart))
        events.call_start_ns[:count] = calls.start_ns
        events.call_end_ns[:count] = np.maximum(calls.start_ns, calls.end_ns)
        is_open = np.array([call.is_open for call in known], bool)[calls.which]
        events.status[:count] = np.where(is_open, Status.UNFINISHED, Status.DONE)
        events.status[work_row] = events.status[launches] = Status.UNTIMED
        events.parent[work_row[in_graph]] = caller[in_graph]
        events.parent[carried] = work_row[carriers]
        sequences = [call.exchange.sequence % 2**32 if call.exchange else 0 for call in known]
        events.sequence[:count] = np.array(sequences, np.uint32)[calls.which]
        # A replay spans the work inside it.
        inside = in_graph[is_timed[in_graph]]
        timed = np.concatenate([np.flatnonzero(is_timed), inside])
        rows = np.concatenate([work_row[is_timed], caller[inside]])
        events.status[rows], events.method[rows] = Status.TIMED, Method.IMPORTED
        events.gpu_start_ns[rows] = LATEST_NS
        np.minimum.at(events.gpu_start_ns, rows, work.start_ns[timed])
        np.maximum.at(events.gpu_end_ns, rows, work.end_ns[timed])

        call_of_apart: Ints = np.append(calls.which, NONE)[caller[apart]]
        row_call = np.concatenate([calls.which, call_of_apart])
        row_work = np.concatenate([np.full(count, NONE), work.which[apart]])
        row_work[launches] = work.which[linked[firsts]]
        return events, row_call, row_work

    def _add_syncs(self, call_links: Ints, row_work: Ints) -> None:
        if not self.syncs:
            return
        links = np.array([(sync.link, sync.record_link) for sync in self.syncs], np.int64).ravel()
        links = self._scoped(self.syncs, np.arange(len(links)) // 2, links)
        found = _calls_with(call_links, links)[0].reshape(-1, 2).tolist()
        for sync, (row, record) in zip(self.syncs, found, strict=True):
            if row != NONE and row_work[row] == NONE:
                row_work[row] = self.work.index(Work(Kind.WAIT, sync.device, sync.stream))
                self._trace.events.parent[row] = record

    def _add_unrecorded_work(self, known: list[Call], which: Ints, row_work: Ints) -> None:
        """Tells what some calls did by their names, where the file has no record of their work."""

        def without_work(pattern: re.Pattern[str]) -> Ints:
            matches = [call.kind == Kind.CALL and bool(pattern.match(call.name)) for call in known]
            is_chosen: Mask = np.array(matches, bool)[which]
            is_chosen &= row_work[: len(which)] == NONE
            return np.flatnonzero(is_chosen)

        has_kernels = any(each.kind in (Kind.KERNEL, Kind.REPLAY) for each in self.work.shared)
        # Such a copy may not have used the GPU, but it did hold its thread.
        if len(copies := without_work(_BLOCKING_COPY)):
            row_work[copies] = self.work.index(Work(Kind.COPY, None, None))
            self.note(
                f"has no GPU record for {units.count(len(copies), 'blocking copy call')}. "
                "That time counts as idle."
            )
        # A launch that was captured into a graph ran nothing.
        if has_kernels or any("BeginCapture" in call.name for call in known):
            return
        if len(launches := without_work(_KERNEL_LAUNCH)):
            row_work[launches] = self.work.index(Work(Kind.KERNEL, None, None))
            self._trace.events.status[launches] = Status.UNTIMED
            self.note("has launches but no record of their kernels. Record it again with kernel tracing on.")

    def _add_ops(self, known: list[Call], call: Ints, work: Ints, has_call: Mask) -> None:
        calls, works = [None, *known], [*self.work.shared, None]
        sizes = (len(works), len(calls), 2)
        # Sorted by work first, so a process's devices are known by the time of its plain calls.
        work_place: Ints = np.where(work == NONE, len(works) - 1, work)
        keys = np.ravel_multi_index((work_place, call + 1, has_call), sizes)
        distinct, self._trace.events.op[:] = np.unique(keys, return_inverse=True)
        describer = Describer(self._trace, self.details, known, self.work.shared)
        parts = zip(*(part.tolist() for part in np.unravel_index(distinct, sizes)), strict=True)
        self._trace.ops = describer.ops(
            (calls[of_call], works[of_work], own) for of_work, of_call, own in parts
        )


def _earliest_sound_ns(starts_ns: Ints) -> int:
    """A profiler writes 0 for a start that it missed. It is told from a true 0 by how far off the rest is."""
    later_ns = starts_ns[starts_ns > 0]
    if len(later_ns) and later_ns.min() > max(_FAR_NS, _FAR_SPANS * int(np.ptp(later_ns))):
        return 1
    return -LATEST_NS + 1


def _calls_with(call_links: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """For each wanted link, the one call that has it or else NONE, and how many calls have it."""
    linked = np.flatnonzero(call_links != NO_LINK)
    links, firsts, uses = np.unique(
        np.append(call_links[linked], NO_LINK), return_index=True, return_counts=True
    )
    found = np.searchsorted(links, wanted).clip(max=len(links) - 1)
    counts: Ints = uses[found]
    counts[links[found] != wanted] = 0
    counts[wanted == NO_LINK] = 0
    rows: Ints = np.append(linked, NONE)[firsts[found]]
    rows[counts != 1] = NONE
    return rows, counts
