"""Turns the records of other tools into ops, and adds what those refer to to the catalog."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

from hiptrace.formats.core.records import Call, Exchange, Work, in_blocks
from hiptrace.symbols.names import kernel_name
from hiptrace.symbols.owners import user_frame
from hiptrace.trace.catalog import NONE, Collective, Device, Name, Process, Site, Stack, Stream, Thread
from hiptrace.trace.model import (
    COPY_NAMES,
    FILL_NAME,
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
_COUNTS_WORK_ITEMS = re.compile("hip(Ext|Hcc)ModuleLaunchKernel")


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
        callers = [call.process for call in calls if call.kind == Kind.CALL]
        self._main = [*callers, *(call.process for call in calls), None][0]
        self._indexes: dict[tuple[Hashable, ...], int] = {}
        self._first_device: dict[Hashable, int] = {}
        self._stream_owners: dict[tuple[int, int | str], int] = {}
        numbers = (each.stream for each in work if isinstance(each.stream, int))
        self._spare_numbers = itertools.count(max([0, *numbers]) + 1)
        self._kernel_name = functools.cache(kernel_name)

    def op(self, call: Call | None, work: Work | None, has_call: bool) -> tuple[Any, ...]:
        """Without has_call, the call is another event's and only tells the process."""
        return tuple((_BLANK_OP | self._fields(call, work, has_call)).values())

    def _fields(self, call: Call | None, work: Work | None, has_call: bool) -> dict[str, Any]:
        process = call.process if call else work.process if work and work.process is not None else self._main
        op: dict[str, Any] = {"process": self._process(process)}
        if call and call.stack:
            op["stack"] = self._stack(call.stack)
        if call and has_call:
            name = self._trace.names.intern(Name.plain(call.name))
            op |= {"kind": call.kind, "name": name, "thread": self._thread(process, call.tid)}
            if call.kind == Kind.CALL:
                kinds = (kind for kind, pattern in _CALL_KINDS.items() if pattern.search(call.name))
                op |= {"kind": next(kinds, Kind.CALL), "api": name}
            elif call.exchange:
                op |= {"api": name, "bytes": call.bytes} | self._collective(call.exchange, op["process"])
        if op.get("kind") in (Kind.ALLOC, Kind.FREE) and call and "Host" not in call.name:
            # The files do not say on which device, and none would mean pinned host memory.
            op["device"] = self._first_device.get(process, NONE)
        if work is None:
            return op
        device = self._device(process, work.device)
        self._first_device.setdefault(process, device)
        op |= {"device": device, "stream": NONE if work.stream is None else self._stream(device, work.stream)}
        if work.kind == Kind.WAIT:
            return op
        if call and has_call and call.is_replay:
            return op | {"kind": Kind.REPLAY}
        launch = call if call and has_call else Call(process, 0, "Async")
        if work.kind == Kind.KERNEL:
            return op | self._kernel(work, launch, device)
        text = COPY_NAMES[work.direction] if work.kind == Kind.COPY else FILL_NAME
        return op | {
            "kind": work.kind,
            "name": self._trace.names.intern(Name.plain(text)),
            "bytes": work.bytes or launch.bytes,
            "direction": work.direction,
            "host_memory": work.host_memory,
            "blocking": work.kind == Kind.COPY and "Async" not in launch.name,
        }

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
        shapes = dict(zip(columns, grid + block, strict=True))
        shared_bytes = work.shared_bytes or launch.shared_bytes
        return {"kind": Kind.KERNEL, "name": name, "shared_bytes": shared_bytes, **shapes}

    def _collective(self, exchange: Exchange, process: int) -> dict[str, int]:
        trace = self._trace
        communicator = trace.communicators.intern(dataclasses.replace(exchange.communicator, process=process))
        row = Collective(communicator, exchange.data_type, exchange.elements, exchange.peer)
        return {
            "name": trace.names.intern(Name.plain(exchange.name)),
            "collective": trace.collectives.intern(row),
        }

    def _stack(self, frames: tuple[Site, ...]) -> int:
        sites, place = [*map(self._trace.sites.intern, frames)], user_frame(frames)
        return self._trace.stacks.intern(Stack.of(sites, NONE if place is None else sites[place]))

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
