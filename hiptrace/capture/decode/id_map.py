"""What one process's ids stand for: turns its facts into rows of the catalog, and its events into ops."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture.decode.binaries import Binaries, base_name
from hiptrace.capture.decode.communicators import Communicators
from hiptrace.capture.decode.origins import Origins
from hiptrace.capture.decode.symbolizer import Symbolizer
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.ring.layout import BRANCH_STREAM, IMPLIED_FREE_API, TEXT_LIFETIME_IDS, Fact
from hiptrace.symbols.names import kernel_name
from hiptrace.trace.catalog import (
    NONE,
    Device,
    Gpu,
    Name,
    Note,
    Process,
    Resources,
    Stream,
    Thread,
)
from hiptrace.trace.model import (
    COPY_NAMES,
    FILL_NAME,
    IMPLIED_FREE_NAME,
    SAMPLE_NAME,
    Direction,
    HostMemory,
    Kind,
    blank_ops,
    has_text,
)

_NO_CODE_ERRORS = {
    "hipErrorNoBinaryForGpu",
    "hipErrorInvalidDeviceFunction",
    "hipErrorSharedObjectInitFailed",
}


def _small(number: int, least: int = 0) -> int:
    return min(max(number, least), 2**31 - 1)


def _mapped(ids: NDArray[Any], index_of: Callable[[int], int]) -> NDArray[np.int32]:
    distinct, place = np.unique(ids, return_inverse=True)
    return np.array([index_of(each) for each in distinct.tolist()], np.int32)[place]


class IdMap:
    def __init__(
        self,
        builder: TraceBuilder,
        row: Process,
        symbolizer: Symbolizer,
        pattern: re.Pattern[str] | None,
        on_excluded: Callable[[int], None],
    ) -> None:
        """on_excluded is given the id of each kernel that does not match the pattern."""
        self._builder, self._catalog = builder, builder.catalog
        self._row, self._symbolizer = row, symbolizer
        self.has_made_calls = False
        self._pattern, self._on_excluded = pattern, on_excluded
        self._files = Binaries(row.pid)
        self._names: dict[int, int] = {}
        self._texts: dict[int, bytes] = {}
        self._older_texts: dict[int, bytes] = {}
        """Texts can be new each time, so those that the process can no longer refer to are dropped."""
        self._by_spelling: dict[str, int] = {}
        self._origins = Origins(builder.stack_table, self._files, symbolizer)
        self.communicators = Communicators(self._catalog)
        self._threads: dict[int, int] = {}
        self._devices: dict[int, int] = {}
        self._streams: dict[int, int] = {}
        self._stream_count = 0
        self._stream_at: dict[int, int] = {}
        """The id of the stream that has each handle."""
        self._stream_names: dict[int, str] = {}
        self._binaries: dict[int, tuple[Path | None, str]] = {}
        self._asked: set[tuple[Any, ...]] = set()
        self.excluded_names: set[int] = set()
        """Kernels that --kernel leaves untimed."""

    @cached_property
    def process(self) -> int:
        """Added when first needed, so that a process which only links a runtime gets no lanes."""
        return self._catalog.processes.add(self._row)

    def learn(self, what: int, numbers: list[int], data: bytes) -> None:
        catalog, number = self._catalog, numbers[0]
        if what == Fact.IMAGE:
            self._symbolizer.ask("add_image", data)
            return
        if what in (Fact.SITE, Fact.CODE, Fact.STACK):
            self._origins.learn(what, numbers, data)
            return
        first, _, second = data.partition(b"\0")
        text = first.decode(errors="replace")
        if what == Fact.TEXT:
            self._names[number] = self._plain(text)
        elif what == Fact.KERNEL:
            binary, _, demangled = second.partition(b"\0")
            self._learn_kernel(numbers, text, binary, demangled.decode(errors="replace"))
        elif what == Fact.CAPTURED:
            self._origins.add_captured(number, self._names.get(numbers[1], NONE), numbers[2])
        elif what == Fact.COMMUNICATOR:
            self.communicators.learn_communicator(self.process, numbers)
        elif what == Fact.COLLECTIVE:
            self.communicators.learn_arguments(numbers)
        elif what == Fact.THREAD:
            self._builder.threads.rename(self._thread(_small(number, 1)), text)
        elif what == Fact.DEVICE:
            ordinal, compute_units, wave_size = map(_small, numbers[1:4])
            arch, bus_id, uuid, *_ = (second + b"\0\0").decode(errors="replace").split("\0")
            device = Device(self.process, ordinal, text, arch, compute_units, wave_size)
            self._devices[number] = catalog.devices.intern(device)
            if bus_id or uuid:
                catalog.gpus.intern(Gpu(self._devices[number], bus_id.lower(), uuid))
        elif what == Fact.STREAM and numbers[1] in self._devices and number not in self._streams:
            _, device_id, is_null, blocking, handle = numbers[:5]
            name = self._stream_names.pop(handle, "")
            self._add_stream(number, device_id, name, bool(is_null), bool(blocking))
            self._stream_at[handle] = number
        elif what == Fact.STREAM_NAME:
            self._name_stream(number, text)
        elif what == Fact.STREAM_END:
            # The next stream may get the same handle.
            self._end_stream(self._stream_at.pop(number, None))
            self._stream_names.pop(number, None)
        elif what == Fact.RUNTIME:
            known = catalog.processes[self.process].runtime
            runtimes = dict.fromkeys([*filter(None, known.split(", ")), text])
            catalog.processes.amend(self.process, runtime=", ".join(runtimes))
        elif what == Fact.IMAGE_FILE and (path := self._files.find(first)):
            self._symbolizer.ask("add_file", path)
        elif what == Fact.NOTE:
            catalog.notes.intern(Note(text))

    def finish(self) -> None:
        """No more of the process's events will come."""
        for stream_id in self._streams:
            self._end_stream(stream_id)
        if self.has_made_calls:
            self._builder.ended_processes.add(self.process)

    def name(self, text_id: int) -> int:
        if text_id not in self._names and (text := self._texts_of([text_id])[0]) is not None:
            self._names[text_id] = self._plain(text.decode(errors="replace"))
        return self._names.get(text_id, NONE)

    def ops(self, events: NDArray[np.void], texts: list[str]) -> NDArray[np.void]:
        """The op of each of the events that differ from all before. Names of ranges and marks go to texts."""
        if (events["api"] == IMPLIED_FREE_API).any():
            self._names[IMPLIED_FREE_API] = self._plain(IMPLIED_FREE_NAME)
        ops = blank_ops(len(events))
        kind = ops["kind"] = np.where(events["kind"] > max(Kind), Kind.CALL, events["kind"])
        has_call = events["tid"] != 0
        for column, values in (("direction", Direction), ("host_memory", HostMemory)):
            ops[column] = np.where((events[column] < len(values)) & (kind == Kind.COPY), events[column], 0)
        ops["blocking"], ops["process"] = events["blocking"] != 0, self.process
        is_text = has_text(kind)
        ops["name"] = _mapped(np.where(is_text, 0, events["name"]), self.name)
        ops["name"][is_text] = len(texts) + np.arange(is_text.sum())
        found = self._texts_of(events["name"][is_text].tolist())
        texts += ["(unknown)" if text is None else text.decode(errors="replace") for text in found]
        ops["api"] = _mapped(events["api"], self.name)
        ops["error"] = _mapped(events["error"] * has_call, self.name)
        ops["site"] = _mapped(events["origin"] * has_call, self._origins.site)
        ops["stack"] = _mapped(events["origin"], self._origins.stack)
        for index in np.flatnonzero(~has_call & (events["capture"] != 0)).tolist():
            origin, capture, place = events[index][["origin", "capture", "place_in_capture"]].item()
            ops["stack"][index] = self._origins.stack_in_graph(origin, capture, place, ops["name"][index])
        ops["device"] = _mapped(events["device"], lambda each: self._devices.get(each, NONE))
        ops["thread"] = _mapped(events["tid"], lambda tid: self._thread(tid) if tid else NONE)
        streams = events["stream"].astype(np.int64) << 8 | events["device"]
        ops["stream"] = _mapped(streams, lambda both: self._stream(*divmod(both, 256)))
        is_launch = (kind == Kind.KERNEL) & has_call
        for index, axis in enumerate("xyz"):
            ops[f"grid_{axis}"] = np.where(is_launch, events["grid"][:, index], 0)
            ops[f"block_{axis}"] = np.where(is_launch, events["block"][:, index], 0)
        ops["stratum"] = np.where(np.isin(kind, (Kind.KERNEL, Kind.REPLAY)), events["stratum"], 0)
        ops["shared_bytes"] = events["shared_bytes"] * is_launch
        has_size = ~np.isin(kind, (Kind.KERNEL, Kind.CALL))
        size = events["bytes"].clip(max=2**62)
        ops["bytes"] = np.where(has_size, size, 0)
        for index in np.flatnonzero(kind == Kind.COLLECTIVE).tolist():
            self._describe_collective(ops[index], events[index])
        for unnamed in np.flatnonzero(ops["name"] == NONE):
            ops["name"][unnamed] = self._default_name(ops[unnamed])
        for name, device, error in set(ops[kind == Kind.KERNEL][["name", "device", "error"]].tolist()):
            self._ask_about_kernel(name, device, error)
        return ops

    def _describe_collective(self, op: np.void, event: np.void) -> None:
        if not (arguments := self.communicators.arguments.get(int(event["collective"]))):
            op["kind"], op["name"] = Kind.CALL, NONE
            return
        op["collective"], op["bytes"] = arguments.row, arguments.bytes
        if arguments.captured_stack_id:
            op["stack"] = self._origins.stack_captured_at(int(event["origin"]), arguments.captured_stack_id)

    def learn_texts(self, text_ids: list[int], texts: list[bytes]) -> None:
        # Twice as many as need be, for a thread that was held up between taking an id and using it.
        if len(self._texts) >= 2 * TEXT_LIFETIME_IDS:
            self._older_texts, self._texts = self._texts, {}
        self._texts.update(zip(text_ids, texts, strict=True))

    def _texts_of(self, text_ids: list[int]) -> list[bytes | None]:
        newer, older = self._texts.get, self._older_texts.get
        return [older(each) if (text := newer(each)) is None else text for each in text_ids]

    def _plain(self, text: str) -> int:
        return self._catalog.names.intern(Name.plain(text))

    def _default_name(self, op: np.void) -> int:
        if op["kind"] == Kind.COPY:
            return self._plain(COPY_NAMES[Direction(op["direction"])])
        if op["kind"] == Kind.FILL:
            return self._plain(FILL_NAME)
        if op["kind"] == Kind.SAMPLE:
            return self._plain(SAMPLE_NAME)
        if op["kind"] == Kind.KERNEL or op["api"] == NONE:
            return self._plain("(unknown)")
        return int(op["api"])

    def _thread(self, tid: int) -> int:
        if tid not in self._threads:
            self._threads[tid] = self._builder.threads.add(Thread(self.process, tid))
            self._builder.threads.offer(self._threads[tid], partial(self._threads.pop, tid))
            self.has_made_calls = True
        return self._threads[tid]

    def _stream(self, stream_id: int, device_id: int) -> int:
        if stream_id & BRANCH_STREAM and stream_id not in self._streams and device_id in self._devices:
            self._add_stream(stream_id, device_id, "graph branch")
        return self._streams.get(stream_id, NONE)

    def _add_stream(self, stream_id: int, device_id: int, name: str, *flags: bool) -> None:
        self._stream_count += 1
        stream = Stream(self._devices[device_id], self._stream_count, name, *flags)
        self._streams[stream_id] = self._builder.streams.add(stream)

    def _end_stream(self, stream_id: int | None) -> None:
        if stream_id in self._streams:
            self._builder.streams.offer(self._streams[stream_id], partial(self._streams.pop, stream_id))

    def _name_stream(self, handle: int, name: str) -> None:
        if handle in self._stream_at:
            self._builder.streams.rename(self._streams[self._stream_at[handle]], name)
        else:
            self._stream_names[handle] = name

    def _kernel_row(self, symbol: str, demangled: str) -> int:
        """Inside a graph, HIP 7 gives a kernel's demangled name in place of its symbol. Both get one row."""
        names, spelling = self._catalog.names, demangled or symbol
        known = self._by_spelling.get(spelling)
        if known is not None and not demangled:
            return known
        name = kernel_name(symbol) if symbol else Name.plain("(unknown)")
        if known is not None and names[known].mangled == spelling:
            names.rename(known, name)
        index = self._by_spelling[spelling] = names.intern(name)
        return index

    def _learn_kernel(self, numbers: list[int], mangled: str, path: bytes, demangled: str) -> None:
        kernel_id, address, device_id, registers, lds_bytes, scratch_bytes, mapped_at = numbers[:7]
        binary = self._files.find(path, mapped_at) if path else None
        if not mangled and binary and address > 0:
            from hiptrace.symbols.elf import kernel_at

            place = f"{base_name(path)}+{address:#x}"
            mangled = kernel_at(binary, address) or f"(unknown at {place})"
        index = self._names[kernel_id] = self._kernel_row(mangled, demangled)
        name = self._catalog.names[index]
        if binary:
            self._binaries[index] = binary, base_name(path)
        if self._pattern and not any(map(self._pattern.search, (name.short, name.full, name.mangled))):
            self.excluded_names.add(index)
            self._on_excluded(kernel_id % 2**32)
        if registers >= 0 and device_id in self._devices:
            device = self._catalog.devices[self._devices[device_id]]
            vgprs, lds_bytes, scratch_bytes = (_small(n, NONE) for n in (registers, lds_bytes, scratch_bytes))
            resources = Resources(index, device.arch, vgprs, lds_bytes=lds_bytes, scratch_bytes=scratch_bytes)
            self._catalog.resources.intern(dataclasses.replace(resources, wave_size=device.wave_size or NONE))

    def _is_first(self, *question: Any) -> bool:
        is_new = question not in self._asked
        self._asked.add(question)
        return is_new

    def _ask_about_kernel(self, name: int, device: int, error: int) -> None:
        catalog, (binary, binary_name) = self._catalog, self._binaries.get(name, (None, ""))
        arch = catalog.devices[device].arch if device != NONE else ""
        if not arch.startswith("gfx"):
            return

        def add_resources(info: Any) -> None:
            if info:
                catalog.resources.intern(Resources(name, **dataclasses.asdict(info)))

        def explain_failure(targets: list[str]) -> None:
            if binary and targets and not any(target.partition(":")[0] == arch for target in targets):
                text = f"{binary_name} has code for {', '.join(targets)}, but the GPU is {arch}."
                catalog.notes.intern(Note(f"{text} Build it with --offload-arch={arch}."))

        if error == NONE and self._is_first("resources", name, arch):
            # A kernel inside a graph comes with its name alone, and may be in a module or in the executable.
            for place in [binary] if binary else dict.fromkeys([self._files.executable, None]):
                self._symbolizer.ask("find", catalog.names[name].mangled, arch, place, then=add_resources)
        is_missing_code = error != NONE and catalog.names[error].full in _NO_CODE_ERRORS
        if is_missing_code and binary and self._is_first("targets", binary, arch):
            self._symbolizer.ask("targets", binary, then=explain_failure)
