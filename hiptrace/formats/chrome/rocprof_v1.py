"""The results.json of the first rocprof, which has a process for each kind of slice."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from hiptrace.formats.chrome.events import Event, Lanes, args_of, intervals, number
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.records import NO_LINK, Call, Work, direction_in, operation_kind
from hiptrace.trace.model import Kind

_SECTION = re.compile(r"(?:\d+ )?(CPU (?:HIP|HSA|KFD) API|Markers and Ranges|COPY|GPU)(\d*)")
_STARTS_WORK = re.compile("Launch|Memcpy|Memset")


class RocprofV1:
    def __init__(self, builder: Builder, lanes: Lanes) -> None:
        self._builder, self._lanes = builder, lanes
        self.arrows: list[Event] = []
        self._sections: defaultdict[str, list[Event]] = defaultdict(list)

    @property
    def has_work(self) -> bool:
        return bool(self._sections["GPU"] or self._sections["COPY"])

    def takes(self, process_name: str, slices: list[Event]) -> bool:
        """All are of one process."""
        section = _SECTION.fullmatch(process_name)
        # Other tools also call a process GPU0.
        if not section or (section[1] in ("GPU", "COPY") and args_of(slices)[0].begin_ns is None):
            return False
        self._sections[section[1]] += slices
        return True

    def finish(self) -> None:
        calls, markers = self._sections["CPU HIP API"], self._sections["Markers and Ranges"]
        # With both HIP and HSA traced, a kernel is there twice.
        work = self._sections["GPU"] + self._sections["COPY"]
        work = list(
            {(e.pid, a.begin_ns, a.end_ns): e for e, a in zip(work, args_of(work), strict=True)}.values()
        )
        call_links, work_links = self._links(calls, work)
        pid = next((number(args.pid) for args in args_of(calls) if args.pid), 0)
        shift_ns = _shift_ns(work + calls)
        records = [Call(pid, event.tid or 0, str(event.name)) for event in calls]
        self._builder.calls.add(records, *_times_ns(calls, shift_ns), call_links)
        records = [
            Call(pid, number(args.tid or event.tid), str(event.name), Kind.RANGE)
            for event, args in zip(markers, args_of(markers), strict=True)
        ]
        self._builder.calls.add(records, *_times_ns(markers, shift_ns))
        keys = ((e.pid, e.name, a.device_id, a.queue) for e, a in zip(work, args_of(work), strict=True))
        self._builder.work.extend(keys, self._work, *_times_ns(work, shift_ns), work_links)

    def _work(self, key: tuple[Any, ...]) -> Work | None:
        pid, name, device, queue = key
        section = _SECTION.fullmatch(self._lanes.processes[pid])
        assert section
        if (kind := operation_kind(str(name))) is None:
            return None
        kind = Kind.COPY if section[1] == "COPY" and kind == Kind.KERNEL else kind
        lane = "copies" if queue is None and section[1] == "COPY" else f"queue {number(queue)}"
        return Work(kind, number(section[2] or device), lane, str(name), direction=direction_in(str(name)))

    def _links(self, calls: list[Event], work: list[Event]) -> tuple[list[int], list[int]]:
        """An arrow begins within its call, and ends at the microsecond in which its work starts."""
        launches: defaultdict[Hashable, list[tuple[float, int]]] = defaultdict(list)
        for place, event in sorted(enumerate(calls), key=lambda pair: pair[1].ts or 0):
            if _STARTS_WORK.search(str(event.name)):
                launches[event.pid, event.tid].append((event.ts or 0, place))
        link_of_arrow = {}
        for arrow in self.arrows:
            own = launches[arrow.pid, arrow.tid]
            if arrow.ph == "s" and (place := bisect.bisect(own, (arrow.ts or 0, len(calls)))):
                link_of_arrow[arrow.id] = own[place - 1][1] + 1
        ends = {
            (each.pid, each.ts): link_of_arrow.get(each.id, NO_LINK) for each in self.arrows if each.ph != "s"
        }
        return list(range(1, len(calls) + 1)), [ends.get((event.pid, event.ts), NO_LINK) for event in work]


def _shift_ns(events: list[Event]) -> int:
    """From `ts`, which is cut to microseconds and may count from the run's start, to `BeginNs`."""
    pairs = zip(args_of(events), intervals(events)[0].tolist(), strict=True)
    return min((number(args.begin_ns) - start_ns for args, start_ns in pairs if args.begin_ns), default=0)


def _times_ns(events: list[Event], shift_ns: int) -> tuple[list[int], list[int]]:
    args, (start_ns, end_ns) = args_of(events), intervals(events)
    return (
        [number(each.begin_ns, ns + shift_ns) for each, ns in zip(args, start_ns.tolist(), strict=True)],
        [number(each.end_ns, ns + shift_ns) for each, ns in zip(args, end_ns.tolist(), strict=True)],
    )
