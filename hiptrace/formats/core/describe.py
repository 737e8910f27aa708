"""Turns the records of other tools into ops, and adds what those refer to to the catalog."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.formats.core.records import Call, Exchange, Work, direction_in, in_blocks
from hiptrace.symbols.names import kernel_name
from hiptrace.symbols.owners import user_frame
from hiptrace.trace.catalog import NONE, Collective, Device, Name, Process, Site, Stack, Stream, Thread
from hiptrace.trace.model import (
    COPY_NAMES,
    FILL_NAME,
    OP,
    OP_COLUMNS,
    Kind,
    Trace,
    blank_ops,
)

_BLANK_OP = dict(zip(OP_COLUMNS, blank_ops(1).tolist()[0], strict=True))
_CALL_KINDS = {
    Kind.WAIT: re.compile("(Device|Stream|Event|Ctx|Thread)Synchronize"),
    Kind.STREAM_WAIT: re.compile("StreamWaitEvent"),
    Kind.ALLOC: re.compile("Malloc|MemAlloc(?!ation)|HostAlloc"),
    Kind.FREE: re.compile("(hip|cuda|Host|Mem)Free"),
    Kind.LOAD: re.compile("(Module|Library)Load"),
}
_BLIT = re.compile("__amd_rocclr_(copy|fill)")
"""The kernels with which HIP itself copies and fills."""
_COUNTS_WORK_ITEMS = re.compile("hip(Ext|Hcc)ModuleLaunchKernel")


@functools.lru_cache(maxsize=1024)
def _kind_of(function: str) -> Kind:
    kinds = (kind for kind, pattern in _CALL_KINDS.items() if pattern.search(function))
    return Kind.CALL if "Graph" in function else next(kinds, Kind.CALL)


@dataclass
class Details:
    """What a file says of the processes, threads and devices that its records name by some key."""

    unnamed_process: Process
    """Stands for each process that is not in processes. A key that is a number becomes its pid."""
    processes: dict[Hashable, Process] = field(default_factory=dict)
    thread_names: dict[tuple[Hashable, int | str], str] = field(default_factory=dict)
    devices: dict[Hashable, Device] = field(default_factory=dict)
    """With no process, since several may use one."""


class Describer:
    def __init__(
        self, trace: Trace, details: Details, calls: Collection[Call], work: Collection[Work]
    ) -> None:
        self._trace, self._details = trace, details
        self._main: dict[Hashable, Hashable] = {}
        """By scope: the first process that calls the runtime or, failing that, the first of all."""
        for call in sorted(calls, key=lambda call: call.kind != Kind.CALL):
            self._main.setdefault(call.scope, call.process)
        self._indexes: dict[tuple[Hashable, ...], int] = {}
        self._by_identity: dict[int, int] = {}
        self._first_device: dict[Hashable, int] = {}
        self._stream_owners: dict[tuple[int, int | str], int] = {}
        numbers = (each.stream for each in work if isinstance(each.stream, int))
        self._spare_numbers = itertools.count(max([0, *numbers]) + 1)
        self._kernel_name = functools.cache(kernel_name)
        self._text = functools.cache(lambda text: trace.names.intern(Name.plain(text)))

    def ops(self, parts: Iterable[tuple[Call | None, Work | None, bool]]) -> NDArray[np.void]:
        """Each has a call, its work and has_call. Without that, the call is another event's."""
        return np.array([tuple((_BLANK_OP | self._fields(*part)).values()) for part in parts], OP)

    def _fields(self, call: Call | None, work: Work | None, has_call: bool) -> dict[str, Any]:
        process = call.process if call else work.process if work else None
        if not call and work and process is None:
            process = self._main.get(work.scope, work.scope)
        op: dict[str, Any] = {"process": self._process(process)}
        if call and call.stack:
            op["stack"] = self._stack(call.stack)
        launch = call if call and has_call else Call(process, 0, "Async")
        if has_call:
            op |= self._call(launch, op["process"])
        if work is None:
            return op
        device = (
            self._first_device.get(process, NONE)
            if work.device is None
            else self._device(process, work.device)
        )
        self._first_device.setdefault(process, device)
        op |= {"device": device, "stream": NONE if work.stream is None else self._stream(device, work.stream)}
        if work.kind == Kind.WAIT:
            return op
        if launch.is_replay:
            return op | {"kind": Kind.REPLAY}
        blit = _BLIT.match(work.name)
        kind = work.kind if not blit else Kind.COPY if blit[1] == "copy" else Kind.FILL
        if kind == Kind.KERNEL:
            return op | self._kernel(work, launch, device)
        if kind == Kind.REPLAY:
            return op | {"kind": kind, "name": self._text("(graph launch)")}
        op |= {"kind": kind, "name": self._text(FILL_NAME), "bytes": work.bytes or launch.bytes}
        if kind == Kind.FILL:
            return op
        direction = work.direction or launch.direction or direction_in(launch.name)
        return op | {
            "name": self._text(COPY_NAMES[direction]),
            "direction": direction,
            "host_memory": work.host_memory,
            "blocking": "Memcpy" in launch.name and "Async" not in launch.name,
        }

    def _call(self, call: Call, process: int) -> dict[str, Any]:
        name, kind = self._text(call.name), _kind_of(call.name) if call.kind == Kind.CALL else call.kind
        op = {"kind": kind, "name": name, "thread": self._thread(call.process, call.tid)}
        if call.kind in (Kind.CALL, Kind.COLLECTIVE):
            op["api"] = name
        if kind != Kind.CALL:
            op["bytes"] = call.bytes
        if call.exchange:
            op |= self._collective(call.exchange, process)
        elif call.device is not None:
            op["device"] = self._device(call.process, call.device)
        elif kind in (Kind.ALLOC, Kind.FREE) and "Host" not in call.name:
            # The file does not say on which device, and none would mean pinned host memory.
            op["device"] = self._first_device.get(call.process, NONE)
        return op

    def _kernel(self, work: Work, launch: Call, device: int) -> dict[str, Any]:
        name = self._trace.names.intern(self._kernel_name(work.name or "(unnamed kernel)"))
        shaped = work if any(work.block) else launch
        grid, block = shaped.grid, shaped.block
        if (shaped is launch or work.grid_is_as_passed) and _COUNTS_WORK_ITEMS.search(launch.name):
            grid = in_blocks(grid, block)
        if work.resources:
            arch = self._trace.devices[device].arch
            self._trace.resources.intern(dataclasses.replace(work.resources, name=name, arch=arch))
        columns = (f"{shape}_{axis}" for shape in ("grid", "block") for axis in "xyz")
        figures = dict(zip(columns, grid + block, strict=True))
        figures["shared_bytes"] = work.shared_bytes or launch.shared_bytes
        return {"kind": Kind.KERNEL, "name": name} | {key: n for key, n in figures.items() if 0 <= n < 2**32}

    def _collective(self, exchange: Exchange, process: int) -> dict[str, int]:
        trace = self._trace
        communicator = trace.communicators.intern(dataclasses.replace(exchange.communicator, process=process))
        row = Collective(communicator, exchange.data_type, exchange.elements, exchange.peer)
        return {
            "name": self._text(exchange.name),
            "collective": trace.collectives.intern(row),
        }

    def _stack(self, frames: tuple[Site, ...]) -> int:
        """Stacks and sites are shared objects, and far quicker to find by identity than by value."""
        known = self._by_identity
        if id(frames) not in known:
            for site in frames:
                if id(site) not in known:
                    known[id(site)] = self._trace.sites.intern(site)
            sites, place = [known[id(site)] for site in frames], user_frame(frames)
            known[id(frames)] = self._trace.stacks.intern(
                Stack.of(sites, NONE if place is None else sites[place])
            )
        return known[id(frames)]

    def _row(self, key: tuple[Any, ...], make: Callable[[], object]) -> int:
        """The key begins with the name of a table."""
        if key not in self._indexes:
            self._indexes[key] = getattr(self._trace, key[0]).add(make())
        return self._indexes[key]

    def _process(self, key: Hashable) -> int:
        def make() -> Process:
            pid = key if isinstance(key, int) else self._details.unnamed_process.pid
            return self._details.processes.get(key) or dataclasses.replace(
                self._details.unnamed_process, pid=pid
            )

        return self._row(("processes", key), make)

    def _thread(self, process: Hashable, tid: int | str) -> int:
        def make() -> Thread:
            number, name = (int(tid), "") if str(tid).isdecimal() else (len(self._trace.threads), str(tid))
            return Thread(
                self._process(process), number, self._details.thread_names.get((process, tid), name)
            )

        return self._row(("threads", process, tid), make)

    def _device(self, process: Hashable, key: Hashable) -> int:
        def make() -> Device:
            device = self._details.devices.get(key) or Device(NONE, key if isinstance(key, int) else 0)
            return dataclasses.replace(device, process=self._process(process))

        return self._row(("devices", process, key), make)

    def _stream(self, device: int, key: int | str) -> int:
        def make() -> Stream:
            # Numbers are above 0 and unique in a process. A stream that cannot keep its own is named by it.
            owner = self._stream_owners.setdefault((self._trace.devices[device].process, key), device)
            if isinstance(key, int) and key > 0 and owner == device:
                return Stream(device, key)
            return Stream(
                device, next(self._spare_numbers), key if isinstance(key, str) else f"recorded as {key}"
            )

        return self._row(("streams", device, key), make)
