"""Gives each process, GPU, thread and stream of a trace its pid and tid in Chrome JSON."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hiptrace.trace.catalog import NONE, Device, Process, Stream, Thread
from hiptrace.trace.model import Trace

_FIRST_SPARE_ID = 1 << 22  # Above every pid and tid of Linux.
_REMARKS_TID = _FIRST_SPARE_ID


class _Track(NamedTuple):
    pid: int
    tid: int
    name: str


class Tracks:
    """Real ids are kept where they do not collide. As in Kineto's files, a GPU's pid is its ordinal."""

    def __init__(self, trace: Trace) -> None:
        # With one more of each, so that NONE finds a row.
        self._processes = [*trace.processes, Process(0, "unknown process")]
        self._devices = [*trace.devices, Device(NONE, 0)]
        self._spare_ids = itertools.count(_REMARKS_TID + 1)
        self._groups: dict[int, tuple[str, str, int]] = {}
        self._pids: dict[tuple[int, int | None], int] = {}
        self._tracks: dict[tuple[int, int], int] = {}
        self._track_list: list[_Track] = []
        self._lanes: dict[tuple[int, str, int], _Track] = {}
        self._is_several = len(trace.processes) > 1
        for process in range(len(trace.processes)):
            self.pid(process)
        threads, streams = [*trace.threads, Thread(NONE, 0)], [*trace.streams, Stream(NONE, 0)]
        ops = list(
            zip(
                *(trace.ops[name].tolist() for name in ("process", "thread", "device", "stream")), strict=True
            )
        )
        self.of_call = np.array(
            [self._thread(process, threads[thread]) for process, thread, _, _ in ops], int
        )
        """The track of each op's call."""
        self.of_work = np.array(
            [self._stream(p, device, streams[stream]) for p, _, device, stream in ops], int
        )
        self.of_stream = np.array(
            [self._stream(self._devices[s.device].process, s.device, s) for s in streams], int
        )

    def pid(self, process: int, device: int | None = None) -> int:
        if (process, device) not in self._pids:
            owner = self._processes[process]
            if device is None:
                wanted, name, label = owner.pid or NONE, owner.name, "CPU"
            else:
                gpu = self._devices[device]
                wanted, label = NONE if device == NONE else gpu.ordinal, f"GPU {gpu.ordinal}"
                name = f"{label} {gpu.name}".strip()
            if self._is_several:
                facts = [f"rank {owner.rank}" if owner.rank != NONE else "", owner.host, f"pid {owner.pid}"]
                name += f" [{', '.join(filter(None, facts))}]"
            pid = (
                wanted
                if wanted not in self._groups and 0 <= wanted < _FIRST_SPARE_ID
                else next(self._spare_ids)
            )
            place = process * (len(self._devices) + 1) + (0 if device is None else max(device, 0) + 1)
            self._pids[process, device], self._groups[pid] = pid, (name, label, place)
        return self._pids[process, device]

    def of_process(self, process: int) -> int:
        return self._track(self.pid(process), _REMARKS_TID, "hiptrace")

    def ids(self, track: int, level: int = 0, purpose: str = "") -> dict[str, int]:
        """The pid and tid of a track or, with a level or a purpose, of a further lane beside it."""
        if (track, purpose, level) not in self._lanes:
            pid, tid, name = self._track_list[track]
            if level or purpose:
                overlap = f"(overlapping {level})" if level else ""
                tid, name = next(self._spare_ids), " ".join(filter(None, [name, purpose, overlap]))
            self._lanes[track, purpose, level] = _Track(pid, tid, name)
        lane = self._lanes[track, purpose, level]
        return {"pid": lane.pid, "tid": lane.tid}

    def metadata(self, counted_pids: set[int]) -> Iterator[dict[str, Any]]:
        """Names what was used."""

        def event(name: str, pid: int, tid: int, /, **args: object) -> dict[str, Any]:
            return {"ph": "M", "name": name, "pid": pid, "tid": tid, "ts": 0, "args": args}

        for pid in sorted({lane.pid for lane in self._lanes.values()} | counted_pids):
            name, label, place = self._groups[pid]
            yield event("process_name", pid, 0, name=name)
            yield event("process_labels", pid, 0, labels=label)
            yield event("process_sort_index", pid, 0, sort_index=place)
        for place, key in enumerate(sorted(self._lanes, key=lambda key: (self._track_list[key[0]], key))):
            pid, tid, name = self._lanes[key]
            yield event("thread_name", pid, tid, name=name)
            yield event("thread_sort_index", pid, tid, sort_index=place)

    def _thread(self, process: int, thread: Thread) -> int:
        name = f"thread {thread.tid} ({thread.name})" if thread.name else f"thread {thread.tid}"
        return self._track(self.pid(process), thread.tid, name)

    def _stream(self, process: int, device: int, stream: Stream) -> int:
        name = stream.name or ("null stream" if stream.is_null else "")
        text = f"stream {stream.number} ({name})" if name else f"stream {stream.number}"
        return self._track(self.pid(process, device), stream.number, text)

    def _track(self, pid: int, tid: int, name: str) -> int:
        if (pid, tid) not in self._tracks:
            self._tracks[pid, tid] = len(self._track_list)
            self._track_list.append(_Track(pid, tid, name))
        return self._tracks[pid, tid]
