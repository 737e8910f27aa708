"""The parts of a Chrome trace event that are read, and their values as numbers."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hiptrace.formats.core.records import LINK_LIMIT, NO_SHAPE, Shape
from hiptrace.trace.model import LATEST_NS

_LATEST_US = LATEST_NS / 2000
_ABSENT = msgspec.Raw()

Id = int | str
Value = int | float | str | tuple[Any, ...] | dict[str, Any] | bool | None
"""Any JSON, since other producers use the same keys for other things."""

_KEYS = {
    "shared": "shared memory",
    "registers": "registers per thread",
    "input_dims": "Input Dims",
    "input_types": "Input type",
    "input_strides": "Input Strides",
    "concrete_inputs": "Concrete Inputs",
    "awaited_stream": "wait_on_stream",
    "awaited_record": "wait_on_cuda_event_record_corr_id",
    "collective": "Collective name",
    "elements_in": "In msg nelems",
    "elements_out": "Out msg nelems",
    "group_size": "Group size",
    "group_name": "Process Group Name",
    "group_label": "Process Group Description",
    "group_ranks": "Process Group Ranks",
    "rank": "Rank",
    "source_rank": "Src Rank",
    "target_rank": "Dst Rank",
    "sequence": "Seq",
    "device_type": "Device Type",
    "device_number": "Device Id",
    "address": "Addr",
    "change": "Bytes",
    "allocated": "Total Allocated",
    "link": "correlation_id",
    "memset_details": "Memset_details",
    "step": "step_num",
    "begin_ns": "BeginNs",
    "end_ns": "EndNs",
    "device_id": "dev-id",
    "queue": "queue-id",
}


class Args(msgspec.Struct, frozen=True, gc=False, rename=_KEYS):
    correlation: Value = None
    device: Value = None
    stream: Value = None
    grid: Value = None
    block: Value = None
    bytes: Value = None
    shared: Value = None
    registers: Value = None
    name: Value = None
    kind: Value = None
    size: Value = None
    ptr: Value = None
    input_dims: msgspec.Raw = _ABSENT
    input_types: msgspec.Raw = _ABSENT
    input_strides: msgspec.Raw = _ABSENT
    concrete_inputs: msgspec.Raw = _ABSENT
    awaited_stream: Value = None
    awaited_record: Value = None
    # Of Kineto's collectives
    collective: Value = None
    dtype: Value = None
    elements_in: Value = None
    elements_out: Value = None
    group_size: Value = None
    group_name: Value = None
    group_label: Value = None
    group_ranks: Value = None
    rank: Value = None
    source_rank: Value = None
    target_rank: Value = None
    sequence: Value = None
    # Of PyTorch's allocator
    device_type: Value = None
    device_number: Value = None
    address: Value = None
    change: Value = None
    allocated: Value = None
    # Of XLA
    link: Value = None
    kernel_details: Value = None
    memcpy_details: Value = None
    memset_details: Value = None
    step: Value = None
    # Of the first rocprof
    begin_ns: Value = None
    end_ns: Value = None
    device_id: Value = None
    queue: Value = None
    pid: Value = None
    tid: Value = None


NO_ARGS = Args()


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = ""
    name: Id | None = ""
    pid: Id | None = 0
    tid: Id | None = 0
    ts: float | None = None
    dur: float | None = None
    id: Id | None = None
    args: Args | list[Any] | str | None = NO_ARGS


@dataclass
class Lanes:
    """The names that a file gives its pids and tids."""

    processes: dict[Hashable, str] = field(default_factory=dict)
    threads: dict[tuple[Hashable, int | str], str] = field(default_factory=dict)


def phases_of(events: Sequence[Event]) -> set[str]:
    return {event.ph for event in events}


def args_of(events: Sequence[Event]) -> list[Args]:
    """For slices, whose args of any other type have been replaced."""
    return list(map(attrgetter("args"), events))


def links_of(events: Sequence[Event]) -> list[int]:
    links = map(attrgetter("args.correlation"), events)
    return [link % LINK_LIMIT if type(link) is int else number(link) for link in links]


def to_ns(times_us: Sequence[float | None]) -> NDArray[np.int64]:
    """A time that is missing or too large becomes the earliest there is, which counts as none.

    Whole microseconds are split off first, since a product of over 2**53 would lose nanoseconds.
    """
    values = np.array(times_us, np.float64)
    is_unknown = ~(np.abs(values) < _LATEST_US)
    values[is_unknown] = 0
    whole = np.floor(values)
    times_ns = whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64)
    times_ns[is_unknown] = -LATEST_NS
    return times_ns


def intervals(events: Sequence[Event]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """An instant, or a slice with no dur, ends where it starts."""
    start_ns = to_ns([event.ts for event in events])
    return start_ns, start_ns + to_ns([event.dur or 0 for event in events])


def number(value: object, default: int = 0) -> int:
    """Kineto writes some numbers as strings, and once wrote a stream as "stream 7"."""
    if value is None:
        return default
    if not isinstance(value, int | float):
        digits = re.search(r"(^-)?\d+(?=(\.0*)?$)", str(value))
        value = int(digits[0]) if digits else default
    return int(value) if abs(value) < LATEST_NS else default


def shape(value: Value) -> Shape:
    if not isinstance(value, tuple) or len(value) != 3:
        return NO_SHAPE
    return number(value[0]), number(value[1]), number(value[2])
