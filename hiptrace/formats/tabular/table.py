"""A trace as one flat Arrow table with a row for each event, which needs no other table to be understood."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hiptrace.analysis.core.stacks import operator_in
from hiptrace.trace.catalog import NONE, Communicator, Site
from hiptrace.trace.model import OP_REFERENCES, Direction, Events, HostMemory, Kind, Method, Status, Trace

RESOURCE_COLUMNS = ("vgprs", "agprs", "sgprs", "lds_bytes", "scratch_bytes", "vgpr_spills", "sgpr_spills")


def event_table(trace: Trace) -> pa.Table:
    """What is unknown or does not apply is null. Times count from the column origin_unix_ns."""
    return EventTables(trace).build(trace.events, np.arange(len(trace.events)))


class EventTables:
    """Builds the table piece by piece. All that events share is looked up once, for their op."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def build(self, events: Events, rows: NDArray[Any]) -> pa.Table:
        """rows are the numbers of the events in the whole trace."""
        shared = self.ops.take(events.op)
        columns = dict(zip(shared.schema.names, shared.columns, strict=True))
        no_call = (self._trace.ops["thread"] == NONE)[events.op]
        is_open = events.is_open()
        untimed = events.status != Status.TIMED
        origin_ns = self._trace.origin_unix_ns
        own = {
            "event": pa.array(rows, pa.int64()),
            "kind": columns.pop("kind"),
            "name": columns.pop("name"),
            "status": _labels(Status, events.status),
            "gpu_start_ns": pa.array(events.gpu_start_ns, mask=untimed),
            "gpu_end_ns": pa.array(events.gpu_end_ns, mask=untimed),
            "gpu_duration_ns": pa.array(events.gpu_end_ns - events.gpu_start_ns, mask=untimed),
            "timing": _labels(Method, events.method, untimed),
            "call_start_ns": pa.array(events.call_start_ns, mask=no_call),
            "call_end_ns": pa.array(events.call_end_ns, mask=no_call | is_open),
            "call_duration_ns": pa.array(events.call_end_ns - events.call_start_ns, mask=no_call | is_open),
            "parent": pa.array(events.parent.astype(np.int64), mask=events.parent == NONE),
            "sequence": pa.array(events.sequence.astype(np.int64), mask=events.sequence == 0),
        }
        origin = pa.repeat(pa.scalar(origin_ns or None, pa.int64()), len(events))
        return pa.table(own | columns | {"origin_unix_ns": origin})

    @cached_property
    def ops(self) -> pa.RecordBatch:
        """The columns that depend on the op alone, with a row for each op."""
        trace, ops = self._trace, self._trace.ops

        indexes = {column: ops[column] for column in OP_REFERENCES} | {"site": trace.user_sites(ops)}
        operators = [operator_in(trace, stack) or Site("", 0) for stack in trace.stacks]
        groups = [*trace.communicators, Communicator(NONE, "")]
        communicators = [groups[each.communicator] for each in trace.collectives]

        def look_up(column: str, values: Sequence[Any], arrow_type: pa.DataType) -> pa.Array:
            known = pa.array([None if value in ("", NONE) else value for value in values], arrow_type)
            known = known.dictionary_encode() if arrow_type == pa.string() else known
            return known.take(pa.array(indexes[column], mask=indexes[column] == NONE))

        def text(column: str, values: Iterable[str]) -> pa.Array:
            return look_up(column, list(values), pa.string())

        def number(column: str, values: Iterable[int]) -> pa.Array:
            return look_up(column, list(values), pa.int64())

        def own(column: str) -> pa.Array:
            return pa.array(ops[column], mask=ops[column] == 0)

        short_names = [name.short for name in trace.names]
        is_kernel = ops["kind"] == Kind.KERNEL
        columns = {
            "kind": _labels(Kind, ops["kind"]),
            "name": text("name", short_names),
            "full_name": text("name", (name.full for name in trace.names)),
            "mangled_name": text("name", (name.mangled for name in trace.names)),
            "api": text("api", short_names),
            "error": text("error", short_names),
            "host": text("process", (process.host for process in trace.processes)),
            "rank": number("process", (process.rank for process in trace.processes)),
            "pid": number("process", (process.pid for process in trace.processes)),
            "process": text("process", (process.name for process in trace.processes)),
            "tid": number("thread", (thread.tid for thread in trace.threads)),
            "device": number("device", (device.ordinal for device in trace.devices)),
            "device_name": text("device", (device.name for device in trace.devices)),
            "modelled": look_up("device", [device.modelled for device in trace.devices], pa.bool_()),
            "stream": number("stream", (stream.number for stream in trace.streams)),
            "stream_name": text("stream", (stream.name for stream in trace.streams)),
            **{f"{shape}_{axis}": own(f"{shape}_{axis}") for shape in ("grid", "block") for axis in "xyz"},
            "shared_bytes": pa.array(ops["shared_bytes"], mask=~is_kernel),
            "bytes": own("bytes"),
            "direction": _labels(Direction, ops["direction"], ops["direction"] == Direction.UNKNOWN),
            "host_memory": _labels(HostMemory, ops["host_memory"], ops["host_memory"] == HostMemory.UNKNOWN),
            "source_function": text("site", (site.function for site in trace.sites)),
            "source_file": text("site", (site.file for site in trace.sites)),
            "source_line": number("site", (site.line or NONE for site in trace.sites)),
            "operator": text("stack", (site.function for site in operators)),
            "operator_inputs": text("stack", (site.inputs for site in operators)),
            "data_type": text("collective", (each.data_type for each in trace.collectives)),
            "elements": number("collective", (each.count or NONE for each in trace.collectives)),
            "peer": number("collective", (each.peer for each in trace.collectives)),
            "communicator": text("collective", (each.key for each in communicators)),
            "communicator_label": text("collective", (each.label for each in communicators)),
            "communicator_size": number("collective", (each.size for each in communicators)),
            "communicator_rank": number("collective", (each.rank for each in communicators)),
        }
        resources = trace.resource_rows(trace.ops)
        for name in RESOURCE_COLUMNS:
            figures = np.array([*(getattr(row, name) for row in trace.resources), NONE], np.int32)[resources]
            columns[name] = pa.array(figures, mask=figures == NONE)
        return pa.record_batch(columns)


def _labels(enum: type[IntEnum], values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> pa.Array:
    indexes = pa.array(values.astype(np.int8), mask=missing)
    return pa.DictionaryArray.from_arrays(indexes, [member.name.lower() for member in enum])
