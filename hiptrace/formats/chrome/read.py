"""Reads Chrome trace JSON, and hands each slice to the reader for the profiler that wrote it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable

from hiptrace.formats.chrome.events import NO_ARGS, Args, Event, Lanes, args_of, phases_of
from hiptrace.formats.chrome.kineto import ARROW_CATEGORIES, Kineto
from hiptrace.formats.chrome.rocprof_v1 import RocprofV1
from hiptrace.formats.chrome.stream import EventStream
from hiptrace.formats.chrome.xla import Xla
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.records import Reading
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Kind, Progress

_GPU_LANE = re.compile(r"(?i)\bGPU[ :_#]*\d|/device:[GT]PU|^stream[ #:]*\d")
_GPU_CATEGORY = re.compile(r"(?i)(gpu_|cuda_|hip_)?kernel(_?dispatch|execution|s)?|cuda|gpu_op")


def read_chrome(source: Input, progress: Progress) -> Reading:
    builder = Builder(source.path.name)
    router = _Router(builder)
    with source.open_text() as (file, share):
        stream = EventStream(file, Event)
        for batch in stream.batches():
            router.add(batch)
            progress(share())
    for fault in stream.faults():
        builder.note(fault)
    router.finish()
    if lane := router.unread_gpu_lane():
        raise HiptraceError(
            f"{source.path} has GPU work in a layout that hiptrace does not know ({lane!r}). "
            "It reads the JSON of torch.profiler, JAX on GPUs and rocprof. "
            "Open the file that this one was converted from."
        )
    router.xla.finish(source.path.name)
    router.rocprof.finish()
    return builder.finish(router.kineto.finish(stream.keys))


class _Router:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._lanes = builder, Lanes()
        self.kineto = Kineto(builder, self._lanes)
        self.xla, self.rocprof = Xla(builder, self._lanes), RocprofV1(builder, self._lanes)
        self._edges: defaultdict[Hashable, list[Event]] = defaultdict(list)
        self._unnamed: list[Event] = []
        """Slices with no category, which only the name of their process can explain."""
        self._categories: set[str] = set()

    def add(self, batch: list[Event]) -> None:
        by_category: defaultdict[str | None, list[Event]] = defaultdict(list)
        for event in batch:
            by_category[event.cat].append(event)
        for category, events in by_category.items():
            if category not in ARROW_CATEGORIES:
                self._add_slices(category, events if phases_of(events) == {"X"} else self._sift(events))

    def _sift(self, events: list[Event]) -> list[Event]:
        """Returns the slices and instants."""
        slices = []
        for event in events:
            phase = event.ph
            if phase in ("X", "i", "I"):
                slices.append(event)
            elif phase in ("B", "E"):
                self._edges[event.pid, event.tid].append(event)
            elif phase in ("b", "e"):
                self._edges[event.pid, event.cat, event.id, event.name].append(event)
            elif phase == "M" and isinstance(event.args, Args) and isinstance(event.args.name, str):
                if event.name == "process_name":
                    self._lanes.processes[event.pid] = event.args.name
                elif event.name == "thread_name":
                    self._lanes.threads[event.pid, event.tid or 0] = event.args.name.strip()
            elif event.cat == "DataFlow":
                self.rocprof.arrows.append(event)
        return slices

    def _add_slices(self, category: str | None, slices: list[Event], is_final: bool = False) -> None:
        if set(map(type, args_of(slices))) - {Args}:
            for event in slices:
                event.args = event.args if isinstance(event.args, Args) else NO_ARGS
        if category:
            self._categories.add(category)
            self.kineto.add(category, slices)
            return
        by_process: defaultdict[Hashable, list[Event]] = defaultdict(list)
        for event in slices:
            by_process[event.pid].append(event)
        for pid, events in by_process.items():
            name = self._lanes.processes.get(pid)
            if name is None and not is_final:
                self._unnamed += self.kineto.without_memory(events)
            elif not self.xla.takes(name or "", events) and not self.rocprof.takes(name or "", events):
                self.kineto.add("", events)

    def finish(self) -> None:
        """A slice that never ends keeps no dur. An end with no beginning says nothing."""
        begun = []
        for edges in self._edges.values():
            stack = []
            for edge in sorted(edges, key=lambda edge: edge.ts or 0):
                if edge.ph in ("B", "b"):
                    edge.ph, edge.dur = "X", None
                    begun.append(edge)
                    stack.append(edge)
                elif stack:
                    first = stack.pop()
                    first.dur = (edge.ts or 0) - (first.ts or 0)
                    first.args = first.args if first.args and first.args is not NO_ARGS else edge.args
        self.add(begun)
        self._add_slices("", self._unnamed, is_final=True)

    def unread_gpu_lane(self) -> str | None:
        """The name of what seems to hold GPU work, in a file where none was found."""
        if self._builder.work.shared or self.rocprof.has_work:
            return None
        lanes = {(call.process, call.tid) for call in self._builder.calls.shared if call.kind == Kind.RANGE}
        names = {self._lanes.processes.get(pid, str(pid)) for pid, _ in lanes}
        names |= {self._lanes.threads.get(lane, str(lane[1])) for lane in lanes}
        suspects = [*filter(_GPU_LANE.search, names), *filter(_GPU_CATEGORY.fullmatch, self._categories)]
        return min(suspects, default=None)
