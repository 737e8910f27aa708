"""The JSON of JAX and TensorFlow, whose slices have no category. Each GPU is a process."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable
from operator import attrgetter
from typing import Any

from hiptrace.formats.chrome.events import Event, Lanes, args_of, intervals, number, shape
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.records import NO_LINK, Call, Work, direction_in, host_memory_in
from hiptrace.trace.catalog import NONE, Device, Resources
from hiptrace.trace.model import Kind

_GPU = re.compile(r"/device:GPU:(\d+)$")
_HOST = re.compile(r"/host:CPU")
_STREAM = re.compile(r"Stream #(\d+)")
_RUNTIME_CALL = re.compile(r"(hip|cuda|cu)[A-Z]\w+")
_FILE_SUFFIX = re.compile(r"\.trace\.json(\.gz)?$")
_PROCESS = "XLA"
"""The file's pids stand for no process, so all its slices get this key."""
_NEAR_THE_LIMIT = 990_000
_WORK_KEY = attrgetter(
    "pid", "tid", "name", "args.kernel_details", "args.memcpy_details", "args.memset_details"
)
_HOST_KEY = attrgetter("tid", "name", "ph", "args.memcpy_details")


class Xla:
    def __init__(self, builder: Builder, lanes: Lanes) -> None:
        self._builder, self._lanes = builder, lanes
        self._gpu_steps: dict[Hashable, list[Event]] = {}
        self._host_steps: list[Event] = []
        self._count = 0

    def takes(self, process_name: str, slices: list[Event]) -> bool:
        """All are of one process."""
        is_gpu = bool(_GPU.search(process_name))
        if not is_gpu and not _HOST.search(process_name):
            return False
        self._count += len(slices)
        (self._add_gpu if is_gpu else self._add_host)(slices)
        return True

    def _add_gpu(self, slices: list[Event]) -> None:
        """Lanes such as `XLA Ops` repeat what the streams hold."""
        work = []
        for event, args in zip(slices, args_of(slices), strict=True):
            lane = self._lanes.threads.get((event.pid, event.tid or 0), "")
            if lane == "Steps":
                self._gpu_steps.setdefault(event.pid, []).append(event)
            elif event.ph == "X" and (lane.startswith("Stream") or (not lane and args.link is not None)):
                work.append(event)
        self._builder.work.extend(map(_WORK_KEY, work), self._work, *intervals(work), _links(work))

    def _add_host(self, slices: list[Event]) -> None:
        links = _links(slices)
        keys = zip(map(_HOST_KEY, slices), map(bool, links), strict=True)
        self._builder.calls.extend(keys, self._host_record, *intervals(slices), links)
        self._host_steps += (
            event for event, args in zip(slices, args_of(slices), strict=True) if args.step is not None
        )
        for tid in {event.tid or 0 for event in slices}:
            self._builder.details.thread_names[_PROCESS, tid] = self._lanes.threads.get(
                (slices[0].pid, tid), ""
            )

    def _work(self, key: tuple[Any, ...]) -> Work:
        pid, tid, name, launch, copy, fill = key
        name, facts = str(name or ""), _facts(launch or copy or fill)
        gpu, lane = (
            _GPU.search(self._lanes.processes[pid]),
            _STREAM.match(self._lanes.threads.get((pid, tid), "")),
        )
        device = pid, int(gpu[1]) if gpu else 0
        self._builder.details.devices[device] = Device(NONE, device[1])
        work = Work(Kind.KERNEL, device, number(lane[1] if lane else tid), name, _PROCESS)
        if not launch and (copy or name.startswith("Memcpy")):
            memory = host_memory_in(str(copy))
            size = number(facts.get("size"))
            return work._replace(kind=Kind.COPY, bytes=size, direction=direction_in(name), host_memory=memory)
        if not launch and (fill or name.startswith("Memset")):
            return work._replace(kind=Kind.FILL, bytes=number(facts.get("num_bytes")))
        registers, static_bytes = number(facts.get("regs")), number(facts.get("static_shared"), NONE)
        return work._replace(
            grid=shape(tuple(facts.get("grid", "").split(","))),
            block=shape(tuple(facts.get("block", "").split(","))),
            shared_bytes=number(facts.get("dynamic_shared")),
            resources=Resources(NONE, "", registers, lds_bytes=static_bytes) if registers else None,
        )

    def _host_record(self, key: tuple[Any, ...]) -> Call:
        (tid, name, phase, copy), is_call = key
        name = str(name or "")
        if is_call:
            return Call(_PROCESS, tid or 0, _function(name, _facts(copy).get("async") == "1"))
        return Call(_PROCESS, tid or 0, name, Kind.RANGE if phase == "X" else Kind.MARK)

    def finish(self, file_name: str) -> None:
        if not self._count:
            return
        builder, details = self._builder, self._builder.details
        # A step's own range has whatever name the program gave it, so it gets a second that tells what it is.
        steps = self._host_steps or next(iter(self._gpu_steps.values()), [])
        calls = [
            Call(
                _PROCESS,
                (event.tid or 0) if self._host_steps else "Steps",
                f"Step#{number(args.step, number(event.name))}",
                Kind.RANGE,
            )
            for event, args in zip(steps, args_of(steps), strict=True)
        ]
        builder.calls.add(calls, *intervals(steps))
        # JAX names the file for its host.
        host = _FILE_SUFFIX.sub("", file_name) if _FILE_SUFFIX.search(file_name) else ""
        details.processes[_PROCESS] = dataclasses.replace(details.unnamed_process, host=host)
        if self._count > _NEAR_THE_LIMIT:
            builder.note(
                "has about a million events, which is where XLA stops writing. Later ones may be lost."
            )


def _links(events: list[Event]) -> list[int]:
    # XLA counts from 0 on some platforms.
    return [NO_LINK if args.link is None else number(args.link) + 1 for args in args_of(events)]


def _facts(details: object) -> dict[str, str]:
    """From text such as "regs:16 grid:4,1,1"."""
    return dict(re.findall(r"(\w+):(\S+)", str(details or "")))


def _function(name: str, is_async: bool) -> str:
    """On NVIDIA, a call is named for the work that it starts."""
    if function := _RUNTIME_CALL.match(name):
        return function[0]
    return name + ("Async" if is_async else "") if name.startswith(("Memcpy", "Memset")) else "(launch)"
