"""The `[memory]` instants of PyTorch's allocator, as allocations and frees of no length."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from operator import attrgetter
from typing import Any

from hiptrace.analysis.core import units
from hiptrace.formats.chrome.events import Event, args_of, intervals, number
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.records import Call
from hiptrace.trace.model import Kind

MEMORY_NAME = "[memory]"
_CPU = 0
_DEVICE_MALLOC = re.compile(r"(hip|cuda)Malloc(Async|Managed)?")
_KEY = attrgetter("pid", "tid", "args.device_type", "args.device_number", "args.change")


class KinetoMemory:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._first: dict[Hashable, tuple[float, int]] = {}
        """By process and GPU: the time of the earliest event, and the bytes that were allocated before it."""

    def add(self, events: list[Event]) -> None:
        if not events:
            return
        args, (start_ns, _) = args_of(events), intervals(events)
        addresses = [each.address % 2**63 if type(each.address) is int else 0 for each in args]
        self._builder.calls.extend(map(_KEY, events), _call, start_ns, start_ns, addresses=addresses)
        for event, each in zip(events, args, strict=True):
            if each.device_type and each.allocated is not None:
                key, time_us = (event.pid, number(each.device_number)), event.ts or 0
                if key not in self._first or time_us < self._first[key][0]:
                    self._first[key] = time_us, number(each.allocated) - number(each.change)

    def finish(self) -> None:
        builder = self._builder
        ordinals: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        gpus: defaultdict[Hashable, set[Any]] = defaultdict(set)
        for call in builder.calls.shared:
            if call.device is not None:
                ordinals[call.scope].add(call.device)
        if not ordinals:
            return
        for work in builder.work.shared:
            gpus[work.scope].add(work.device)

        def placed(call: Call) -> Call:
            if call.device is None:
                # The allocator hands out what these calls gave it, which would count twice.
                return call._replace(bytes=0) if _DEVICE_MALLOC.fullmatch(call.name) else call
            # On AMD a kernel's device is the agent's number, and not the allocator's.
            used = gpus[call.scope]
            is_alone = len(used) == len(ordinals[call.scope]) == 1
            matches = (gpu for gpu in used if is_alone or gpu[1] == call.device)
            return call._replace(device=next(matches, (call.device, call.device)))

        builder.calls.shared = list(map(placed, builder.calls.shared))
        if earlier := sum(size for _, size in self._first.values() if size > 0):
            builder.note(f"begins with {units.size(earlier)} in tensors, which its memory figures leave out.")


def _call(key: tuple[Any, ...]) -> Call:
    pid, tid, device_type, device, change = key
    size = number(change)
    if number(device_type) == _CPU or not size:
        # An allocation with no device would stand for pinned memory.
        return Call(pid, tid or 0, MEMORY_NAME + (" free" if size < 0 else ""), Kind.MARK, bytes=abs(size))
    kind = Kind.ALLOC if size > 0 else Kind.FREE
    return Call(pid, tid or 0, MEMORY_NAME, kind, bytes=abs(size), device=number(device))
