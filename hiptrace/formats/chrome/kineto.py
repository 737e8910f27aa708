"""Kineto's categories become calls and GPU work. All other slices, of any producer, become ranges."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import Any

import msgspec

from hiptrace.formats.chrome.events import Event, Lanes, args_of, intervals, links_of, number, shape
from hiptrace.formats.chrome.kineto_collectives import Group, KinetoCollectives
from hiptrace.formats.chrome.kineto_frames import FRAME_CATEGORIES, OPERATOR_CATEGORIES, frame_of
from hiptrace.formats.chrome.kineto_memory import MEMORY_NAME, KinetoMemory
from hiptrace.formats.chrome.merged import Ranks, unlabelled
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.records import (
    NO_LINK,
    Call,
    Sync,
    Work,
    address_in,
    direction_in,
    direction_numbered,
    host_memory_in,
)
from hiptrace.trace.catalog import NONE, Device, Resources
from hiptrace.trace.model import Kind

ARROW_CATEGORIES = frozenset(["ac2g", "fwdbwd", "async_cpu_to_gpu", "forward_backward"])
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
_SYNC_CATEGORIES = {"cuda_sync", "cuda_event"}
_DERIVED_CATEGORIES = {"gpu_user_annotation", "gpu_graph", "overhead", "collective"}
_PROFILERS_OWN_PIDS = {"Spans", "Traces", ""}
_NO_STREAMS = (None, -1, 2**32 - 1)
_EPOCH_FROM_US = 1e15  # The year 2001. No machine has been up for so long.

_INPUTS = {
    "Input Dims": attrgetter("input_dims"),
    "Input type": attrgetter("input_types"),
    "Input Strides": attrgetter("input_strides"),
    "Concrete Inputs": attrgetter("concrete_inputs"),
}
_LAUNCH = "args.grid", "args.block", "args.shared", "args.bytes"
_WORK_KEY = attrgetter("cat", "name", "pid", "tid", "args.device", "args.stream", "args.registers", *_LAUNCH)
_CALL_KEY = attrgetter("pid", "tid", "name", "args.kind", "args.size", *_LAUNCH)
_RANGE_KEY = attrgetter("pid", "tid", "name", "ph", "cat")


class _Properties(msgspec.Struct, rename="camel"):
    id: int = NONE
    name: str = ""
    compute_major: int = 0
    compute_minor: int = 0
    num_sms: int = 0
    warp_size: int = 0


class _Distributed(msgspec.Struct):
    rank: int = NONE


class _Groups(msgspec.Struct):
    pg_config: tuple[Group, ...] = ()


class Kineto:
    def __init__(self, builder: Builder, lanes: Lanes) -> None:
        self._builder, self._lanes = builder, lanes
        self._collectives, self._memory = KinetoCollectives(), KinetoMemory(builder)
        self._is_on_wall_clock = False

    def add(self, category: str, slices: list[Event]) -> None:
        """All are of the category, and have Args."""
        if not slices or category in _DERIVED_CATEGORIES:
            return
        self._is_on_wall_clock |= any((each.ts or 0) > _EPOCH_FROM_US for each in (slices[0], slices[-1]))
        if category in _WORK_KINDS:
            self._add_work([event for event in slices if event.ph == "X"])
        elif category in _CALL_CATEGORIES:
            addresses = [address_in(args.ptr) if args.ptr else 0 for args in args_of(slices)]
            keys = map(_CALL_KEY, slices)
            self._builder.calls.extend(keys, _call, *intervals(slices), links_of(slices), addresses)
        elif category in _SYNC_CATEGORIES:
            self._builder.syncs += (sync for event in slices for sync in _syncs(event))
        elif category == "python_function":
            self._add_ranges(slices)
        else:
            self._add_ranges(slices if category in OPERATOR_CATEGORIES else self.without_memory(slices))
            self._collectives.pick_from(slices)

    def without_memory(self, slices: list[Event]) -> list[Event]:
        """Takes the allocator's events out."""
        self._memory.add([event for event in slices if event.name == MEMORY_NAME])
        return [event for event in slices if event.name != MEMORY_NAME]

    def _add_work(self, work: list[Event]) -> None:
        start_ns, end_ns = intervals(work)
        end_ns[[event.dur is None for event in work]] = 0
        self._builder.work.extend(map(_WORK_KEY, work), _work, start_ns, end_ns, links_of(work))
        self._collectives.kernels += (
            event for event, args in zip(work, args_of(work), strict=True) if args.collective
        )

    def _add_ranges(self, ranges: list[Event]) -> None:
        columns: list[Iterable[Any]] = [map(_RANGE_KEY, ranges), [event.dur is None for event in ranges]]
        if ranges and ranges[0].cat in OPERATOR_CATEGORIES:
            args = args_of(ranges)
            columns += (map(bytes, map(getter, args)) for getter in _INPUTS.values())
        self._builder.calls.extend(zip(*columns, strict=True), _range, *intervals(ranges))

    def finish(self, keys: dict[str, msgspec.Raw]) -> int | None:
        """Returns the wall-clock time from which the file counts."""

        def value(key: str, of_type: Any, default: Any) -> Any:
            try:
                return msgspec.json.decode(keys[key], type=of_type, strict=False) if key in keys else default
            except msgspec.ValidationError:
                self._builder.note(f"has a malformed {key}, which is passed over.")
                return default

        builder, details = self._builder, self._builder.details
        rank = value("distributedInfo", _Distributed, _Distributed()).rank
        ranks = Ranks(builder, self._lanes, rank)
        self._collectives.add_to(builder, ranks, value("distributedInfo", _Groups, _Groups()).pg_config)
        ranks.separate()
        self._memory.finish()
        _adopt_stray_frames(builder)

        host = value("host_name", str, details.unnamed_process.host)
        details.unnamed_process = unnamed = dataclasses.replace(details.unnamed_process, host=host, rank=rank)
        details.thread_names |= self._lanes.threads
        for pid in {call.process for call in builder.calls.shared} - details.processes.keys():
            own = unlabelled(pid)
            name = self._lanes.processes.get(pid, unnamed.name if own.isdecimal() else own)
            details.processes[pid] = dataclasses.replace(
                unnamed, pid=number(own), name=name, rank=ranks.of(pid)
            )
        properties = value("deviceProperties", list[_Properties], [])
        for key in builder.devices() - details.devices.keys():
            if isinstance(key, tuple):
                details.devices[key] = _device(key[1], properties)
        base_unix_ns: int | None = value("baseTimeNanoseconds", int, 0 if self._is_on_wall_clock else None)
        return base_unix_ns


def _adopt_stray_frames(builder: Builder) -> None:
    """Kineto gives pid 0 to the Python frames of a thread whose pid it has not learnt."""
    calls = builder.calls.shared
    own = [call for call in calls if unlabelled(call.process) != "0"]
    if len(own) == len(calls) or not own:
        return
    own.sort(key=lambda call: call.kind == Kind.CALL)
    owners: dict[Hashable, Hashable] = {call.scope: call.process for call in own}
    owners |= {(call.scope, call.tid): call.process for call in own}
    is_real = {call.process for call in calls if call.kind == Kind.CALL}
    if any(call.frame for call in calls):
        builder.calls.shared = [
            call._replace(process=owners.get((call.scope, call.tid), owners.get(call.scope, call.process)))
            if unlabelled(call.process) == "0" and call.process not in is_real
            else call
            for call in calls
        ]


def _syncs(event: Event) -> Iterable[Sync]:
    [args], [link] = args_of([event]), links_of([event])
    device = event.pid, number(event.pid if args.device is None else args.device)
    stream, awaited_stream = (
        None if each in _NO_STREAMS else number(each) for each in (args.stream, args.awaited_stream)
    )
    record_link = max(number(args.awaited_record), NO_LINK)
    # The host's wait for an event has no stream of its own.
    yield Sync(link, device, None if event.name == "Event Sync" else stream, record_link)
    if awaited_stream is not None:
        yield Sync(record_link, device, awaited_stream)


def _work(key: tuple[Any, ...]) -> Work:
    category, name, pid, tid, device, stream, registers, grid, block, shared_bytes, size = key
    kind, name = _WORK_KINDS[category], str(name or "")
    transfer = name if kind == Kind.COPY else ""
    return Work(
        kind,
        device=(pid, number(pid if device is None else device)),
        stream=number(tid if stream is None else stream),
        name=name,
        grid=shape(grid),
        block=shape(block),
        grid_is_as_passed=True,
        shared_bytes=number(shared_bytes),
        bytes=number(size),
        direction=direction_in(transfer),
        host_memory=host_memory_in(transfer),
        resources=Resources(NONE, "", vgprs=number(registers)) if registers else None,
    )


def _call(key: tuple[Any, ...]) -> Call:
    pid, tid, name, copy_kind, size, grid, block, shared_bytes, copied = key
    figures = shape(grid), shape(block), number(shared_bytes), number(copied or size)
    return Call(pid, tid or 0, str(name or ""), Kind.CALL, False, *figures, direction_numbered(copy_kind))


def _range(key: tuple[Any, ...]) -> Call | None:
    (pid, tid, name, phase, category), has_no_end, *inputs = key
    if unlabelled(pid) in _PROFILERS_OWN_PIDS:
        return None
    name = str(name or "")
    if phase != "X":
        return Call(pid, tid or 0, name, Kind.MARK)
    frame = frame_of(category, name, _inputs_text(*inputs)) if category in FRAME_CATEGORIES else None
    return Call(pid, tid or 0, name, Kind.RANGE, has_no_end, frame=frame)


def _inputs_text(*inputs: bytes) -> str:
    if not inputs or not inputs[0]:
        return ""
    given = {key: msgspec.Raw(value) for key, value in zip(_INPUTS, inputs, strict=True) if value}
    return msgspec.json.format(msgspec.json.encode(given), indent=-1).decode(errors="replace")


def _device(ordinal: int, properties: list[_Properties]) -> Device:
    # On AMD the number is the agent's, not HIP's, and so may have no entry.
    alike = properties if len({(each.name, each.num_sms) for each in properties}) == 1 else []
    found = [*(each for each in properties if each.id == ordinal), *alike, _Properties()][0]
    is_nvidia = found.name.startswith(("NVIDIA", "Tesla"))
    arch = f"sm_{found.compute_major}{found.compute_minor}" if is_nvidia else ""
    return Device(NONE, ordinal, found.name, arch, found.num_sms, found.warp_size)
