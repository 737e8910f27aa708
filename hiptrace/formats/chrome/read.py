"""Reads Chrome trace JSON. Kineto's categories become calls and GPU work; all other slices become ranges."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import msgspec
import numpy as np

from hiptrace.formats.chrome.events import Args, Event, args_of, intervals, number, shape
from hiptrace.formats.chrome.kineto_collectives import ANNOTATION_PREFIX, Group, KinetoCollectives
from hiptrace.formats.chrome.kineto_frames import FRAME_CATEGORIES, frame_of
from hiptrace.formats.chrome.stream import CUT_SHORT, EventStream
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.records import NO_LINK, Call, Reading, Sync, Work, direction_in
from hiptrace.trace.catalog import NONE, Device, Resources
from hiptrace.trace.model import HostMemory, Kind, Progress

# The capitalised categories are those of PyTorch before 1.13.
_WORK_KINDS = {
    "kernel": Kind.KERNEL,
    "Kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY,
    "Memcpy": Kind.COPY,
    "gpu_memset": Kind.FILL,
    "Memset": Kind.FILL,
}
_CALL_CATEGORIES = {"cuda_runtime", "cuda_driver", "hip_runtime", "Runtime"}
_DERIVED_CATEGORIES = {"gpu_user_annotation", "gpu_graph", "overhead", "collective"}
_SYNC_CATEGORIES = {"cuda_sync", "cuda_event"}
_NO_STREAM = (-1, 2**32 - 1)
_PROFILERS_OWN_PIDS = {"Spans", "Traces", ""}
_EPOCH_FROM_US = 1e15  # The year 2001. No machine has been up for so long.

_INPUT_KEYS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")


class _Properties(msgspec.Struct, rename="camel"):
    id: int = NONE
    name: str = ""
    compute_major: int = 0
    compute_minor: int = 0
    num_sms: int = 0
    warp_size: int = 0


class _Distributed(msgspec.Struct):
    rank: int = NONE
    pg_config: list[Group] = []


def read_chrome(source: Input, progress: Progress) -> Reading:
    reader = _Reader(Builder(source.path.name))
    with source.open_text() as (file, share):
        stream = EventStream(file, Event)
        for batch in stream.batches():
            reader.add(batch)
            progress(share())
    if stream.is_cut_short:
        reader.builder.note(CUT_SHORT)
    return reader.finish(stream.keys)


class _Reader:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._edges: defaultdict[Hashable, list[Event]] = defaultdict(list)
        self._process_names: dict[Hashable, str] = {}
        self._is_on_wall_clock = False
        self._collectives = KinetoCollectives()

    def add(self, batch: list[Event]) -> None:
        slices = []
        for event in batch:
            phase = event.ph
            if phase in ("X", "i", "I"):
                slices.append(event)
            elif phase in ("B", "E"):
                self._edges[event.pid, event.tid].append(event)
            elif phase in ("b", "e"):
                self._edges[event.pid, event.cat, event.id, event.name].append(event)
            elif phase == "M" and isinstance(event.args, Args) and isinstance(event.args.name, str):
                if event.name == "process_name":
                    self._process_names[event.pid] = event.args.name
                elif event.name == "thread_name":
                    self.builder.details.thread_names[event.pid, event.tid or 0] = event.args.name.strip()
        self._add_slices(slices)

    def _add_slices(self, slices: list[Event]) -> None:
        work, calls, ranges = [], [], []
        for event in slices:
            if event.cat in _WORK_KINDS and event.ph == "X":
                work.append(event)
            elif event.cat in _CALL_CATEGORIES:
                calls.append(event)
            elif event.cat in _SYNC_CATEGORIES:
                self._add_sync(event)
            elif event.cat not in _DERIVED_CATEGORIES and event.pid not in _PROFILERS_OWN_PIDS:
                ranges.append(event)
        self._is_on_wall_clock |= bool(slices) and (slices[-1].ts or 0) > _EPOCH_FROM_US

        args, links = _args_and_links(work)
        self._collectives.kernels |= {link: a for link, a in zip(links, args, strict=True) if a.collective}
        work_keys = (
            (e.cat, e.name, e.pid, e.tid, a.device, a.stream, a.grid, a.block, a.shared, a.registers, a.bytes)
            for e, a in zip(work, args, strict=True)
        )
        self.builder.work.extend(work_keys, _work, *intervals(work), links)
        args, links = _args_and_links(calls)
        call_keys = (
            (e.pid, e.tid, e.name, a.grid, a.block, a.shared, a.bytes)
            for e, a in zip(calls, args, strict=True)
        )
        self.builder.calls.extend(call_keys, _call, *intervals(calls), links)
        range_keys = ((e.pid, e.tid, e.name, e.ph, e.dur is None, e.cat, _inputs(e.args)) for e in ranges)
        self.builder.calls.extend(range_keys, _range, *intervals(ranges), np.full(len(ranges), NO_LINK))

        for event in ranges:
            if event.name == "record_param_comms":
                self._collectives.operators.append(event)
            elif str(event.name).startswith(ANNOTATION_PREFIX):
                self._collectives.annotations.append(event)

    def _add_sync(self, event: Event) -> None:
        [args], [link] = _args_and_links([event])
        device = event.pid, number(event.pid if args.device is None else args.device)
        stream, awaited_stream = (
            None if each in (None, *_NO_STREAM) else number(each)
            for each in (args.stream, args.awaited_stream)
        )
        record_link = max(number(args.awaited_record), NO_LINK)
        # The host's wait for an event has no stream of its own.
        is_for_event = event.name == "Event Sync"
        self.builder.syncs.append(Sync(link, device, None if is_for_event else stream, record_link))
        if awaited_stream is not None:
            self.builder.syncs.append(Sync(record_link, device, awaited_stream))

    def _pair_edges(self) -> None:
        """A slice that never ends keeps no dur. An end with no beginning says nothing."""
        for edges in self._edges.values():
            begun, stack = [], []
            for edge in sorted(edges, key=lambda edge: edge.ts or 0):
                if edge.ph in ("B", "b"):
                    edge.ph, edge.dur = "X", None
                    begun.append(edge)
                    stack.append(edge)
                elif stack:
                    first = stack.pop()
                    first.dur, first.args = (edge.ts or 0) - (first.ts or 0), first.args or edge.args
            edges[:] = begun
        self._add_slices([edge for edges in self._edges.values() for edge in edges])

    def finish(self, keys: dict[str, msgspec.Raw]) -> Reading:
        def value(key: str, of_type: Any, default: Any) -> Any:
            return msgspec.json.decode(keys[key], type=of_type, strict=False) if key in keys else default

        self._pair_edges()
        details, job = self.builder.details, value("distributedInfo", _Distributed, _Distributed())
        self._collectives.add_to(self.builder, lambda pid: job.rank, job.pg_config)
        details.unnamed_process = process = dataclasses.replace(
            details.unnamed_process,
            host=value("host_name", str, ""),
            rank=job.rank,
        )
        for pid in {call.process for call in self.builder.calls.shared}:
            name = self._process_names.get(pid, process.name if str(pid).isdecimal() else str(pid))
            details.processes[pid] = dataclasses.replace(process, pid=number(pid), name=name)
        properties = value("deviceProperties", list[_Properties], [])
        for key in {each.device for each in (*self.builder.work.shared, *self.builder.syncs)}:
            assert isinstance(key, tuple)
            details.devices[key] = _device(key[1], properties)
        return self.builder.finish(value("baseTimeNanoseconds", int, 0 if self._is_on_wall_clock else None))


def _args_and_links(events: list[Event]) -> tuple[list[Args], list[int]]:
    args = args_of(events)
    return args, [
        each.correlation if type(each.correlation) is int else number(each.correlation) for each in args
    ]


def _work(key: tuple[Any, ...]) -> Work:
    category, name, pid, tid, device, stream, grid, block, shared_bytes, registers, size = key
    name = str(name or "")
    memory = HostMemory.PAGEABLE if "Pageable" in name else HostMemory.PINNED if "Pinned" in name else None
    return Work(
        _WORK_KINDS[category],
        device=(pid, number(pid if device is None else device)),
        stream=number(tid if stream is None else stream),
        name=name,
        grid=shape(grid),
        block=shape(block),
        grid_is_as_passed=True,
        shared_bytes=number(shared_bytes),
        bytes=number(size),
        direction=direction_in(name),
        host_memory=memory or HostMemory.UNKNOWN,
        resources=Resources(NONE, "", vgprs=number(registers)) if registers else None,
    )


def _call(key: tuple[Any, ...]) -> Call:
    pid, tid, name, grid, block, shared_bytes, size = key
    figures = shape(grid), shape(block), number(shared_bytes), number(size)
    return Call(pid, tid or 0, str(name or ""), Kind.CALL, False, *figures)


def _range(key: tuple[Any, ...]) -> Call:
    pid, tid, name, phase, has_no_end, category, inputs = key
    name = str(name or "")
    if phase != "X":
        return Call(pid, tid or 0, name, Kind.MARK)
    given = {key: msgspec.Raw(value) for key, value in zip(_INPUT_KEYS, inputs, strict=False) if value}
    text = (
        msgspec.json.format(msgspec.json.encode(given), indent=-1).decode(errors="replace") if given else ""
    )
    frame = frame_of(category, name, text) if category in FRAME_CATEGORIES else None
    return Call(pid, tid or 0, name, Kind.RANGE, has_no_end, frame=frame)


def _inputs(args: object) -> tuple[bytes, ...]:
    if type(args) is not Args or not args.input_dims:
        return ()
    return (
        bytes(args.input_dims),
        bytes(args.input_types),
        bytes(args.input_strides),
        bytes(args.concrete_inputs),
    )


def _device(ordinal: int, properties: list[_Properties]) -> Device:
    # On AMD the number is the agent's, not HIP's, and so may have no entry.
    alike = properties if len({(each.name, each.num_sms) for each in properties}) == 1 else []
    found = [*(each for each in properties if each.id == ordinal), *alike, _Properties()][0]
    is_nvidia = found.name.startswith(("NVIDIA", "Tesla"))
    arch = f"sm_{found.compute_major}{found.compute_minor}" if is_nvidia else ""
    return Device(NONE, ordinal, found.name, arch, found.num_sms, found.warp_size)
