"""What there is to say about a slice, for its label, its tooltip and the details."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hiptrace.analysis.core import naming, stacks, units
from hiptrace.analysis.core.columns import GPU_KINDS
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.stats.occupancy import occupancy_of_op
from hiptrace.gui import colours, theme
from hiptrace.gui.document import Document
from hiptrace.gui.index.lanes import ON_GPU, LaneKey, Pick, Role
from hiptrace.gui.text import duration
from hiptrace.gui.ticks import exact
from hiptrace.gui.viewport import Span
from hiptrace.report.clock import time_of_day
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import HostMemory, Kind, Method, Status, Trace

_KINDS = {
    Kind.KERNEL: "kernel",
    Kind.COPY: "copy",
    Kind.FILL: "fill",
    Kind.REPLAY: "graph replay",
    Kind.WAIT: "wait",
    Kind.STREAM_WAIT: "wait of a stream",
    Kind.ALLOC: "allocation",
    Kind.FREE: "free",
    Kind.LOAD: "code loading",
    Kind.RANGE: "range",
    Kind.MARK: "mark",
    Kind.SAMPLE: "sample",
}
_METHODS = {
    Method.BOUND: "an event bound to it",
    Method.MARKERS: "events before and after",
    Method.CHAINED: "an event after, chained",
    Method.ACTIVITY: "the runtime's own record",
    Method.AT_MOST: "a loose bound, so it may have been shorter",
    Method.IMPORTED: "another tool",
}
_STATUSES = {
    Status.FAILED: "Failed",
    Status.UNTIMED: "Not timed",
    Status.SAMPLED_OUT: "Not timed, to keep the overhead budget",
    Status.UNFINISHED: "Unfinished",
}


@dataclass(frozen=True)
class Field:
    label: str
    value: str
    is_brief: bool = False
    """It is in the tooltip too."""
    is_long: bool = False
    is_bad: bool = False
    is_copyable: bool = False
    row: int | None = None
    """The event that it leads to."""


@dataclass(frozen=True)
class Description:
    title: str
    kind: str
    colour: int
    fields: list[Field]


def slice_labels(document: Document, key: LaneKey, ids: Any) -> list[str]:
    if key.role == Role.GAPS:
        return [Cause(cause).label for cause in document.derived.gaps[key.owner].cause[ids].tolist()]
    trace, rows = document.trace, document.derived.rows_of(key, ids)
    if key.role == Role.REPLAYS:
        return [f"Graph replay · {_inside(document, row)}" for row in rows.tolist()]
    ops = trace.ops[trace.events.op[rows]]
    names = [naming.name_of(trace, name).short for name in ops["name"].tolist()]
    if key.role != Role.CALLS:
        return names
    calls = zip(names, ops["name"].tolist(), ops["api"].tolist(), strict=True)
    return [
        text if api in (name, NONE) else f"{text} · {trace.names[api].short}" for text, name, api in calls
    ]


def describe(document: Document, pick: Pick) -> Description:
    if pick.key.role == Role.GAPS:
        return _describe_gap(document, pick)
    trace, row = document.trace, document.derived.row_of(pick)
    op = trace.ops[trace.events.op[row]]
    name, kind = naming.name_of(trace, op["name"]), _KINDS.get(op["kind"], "call")
    fields = [*_troubles(document, row, op), *_times(document, pick, row, op), *_work(document, row, op)]
    fields += _resources(trace, op)
    fields += _origin(trace, row, op)
    if op["kind"] == Kind.KERNEL:
        fields.append(Field("Full name", name.full, is_long=True, is_copyable=True))
        fields += (
            [Field("Mangled", name.mangled, is_long=True, is_copyable=True)]
            if name.mangled != name.full
            else []
        )
    if pick.key.role == Role.PROJECTED:
        kind = "range, over its GPU work"
    elif op["kind"] in GPU_KINDS and pick.key.role not in ON_GPU:
        kind = f"call of a {kind}"
    colour = int(document.colours.of(np.array([trace.events.op[row]]), on_gpu=True)[0])
    return Description(name.short, kind, colour, fields)


def describe_chart(document: Document, key: LaneKey, pixel: Span, view: Span) -> Description:
    look = theme.current()
    owner = "the host" if key.owner == NONE else naming.gpu_label(document.trace, key.owner)
    if key.role == Role.MEMORY:
        derived = document.derived
        track = derived.memory[key.owner]
        never_freed = units.count(len(track.never_freed), "allocation")
        kept = f"{units.size(int(track.bytes_in_use[-1]))} in {never_freed}"
        figures = {
            "In use here": units.size(int(derived.most_bytes(key.owner, pixel, 1)[0])),
            "Peak": units.size(derived.peak_bytes[key.owner]),
            "Never freed": kept,
        }
        title, colour = f"Memory of {owner}", look.memory
    else:
        busy = document.index.busy.get(key.owner)
        samples = [busy.sample(span.start_ns, span.length_ns, 1) if busy else None for span in (pixel, view)]
        here, in_view = (units.percent(float(sample.share[0]) if sample else 0) for sample in samples)
        title, colour, figures = f"Busy share of {owner}", look.busy, {"Here": here, "In view": in_view}
    return Description(
        title, "", colours.argb(colour), [Field(*each, is_brief=True) for each in figures.items()]
    )


def _describe_gap(document: Document, pick: Pick) -> Description:
    trace, gaps, span = document.trace, document.derived.gaps[pick.key.owner], document.span_of(pick)
    cause, blamed, following = Cause(gaps.cause[pick.id]), gaps.blamed_row[pick.id], gaps.next_row[pick.id]
    fields = [
        Field("Duration", exact(span.length_ns), is_brief=True),
        Field("Start", exact(span.start_ns)),
        Field("Why", cause.meaning, is_brief=True, is_long=True),
    ]
    call, work = trace.ops[trace.events.op[[blamed, following]]]
    if call["api"] != NONE and call["thread"] != NONE:
        fields.append(Field("Call", trace.names[call["api"]].short, True, is_long=True, row=int(blamed)))
    if site := stacks.line_of(trace, call):
        fields.append(Field("Source", site, is_long=True, is_copyable=True))
    fields.append(
        Field("Next work", naming.name_of(trace, work["name"]).short, is_long=True, row=int(following))
    )
    return Description(f"Idle: {cause.label}", "gap", int(colours.OF_CAUSES[cause]), fields)


def _inside(document: Document, row: int) -> str:
    count = document.index.inside_counts.get(row)
    return units.count(count, "node") if count else "inside not seen"


def _troubles(document: Document, row: int, op: Any) -> Iterator[Field]:
    status = document.trace.events.status[row]
    if op["error"] != NONE:
        yield Field(
            "Error", document.trace.names[op["error"]].short, is_brief=True, is_long=True, is_bad=True
        )
    elif status in _STATUSES:
        text = "In flight" if status == Status.UNFINISHED and document.is_growing else _STATUSES[status]
        yield Field("Status", text, is_brief=True, is_long=True, is_bad=text in ("Failed", "Unfinished"))


def _times(document: Document, pick: Pick, row: int, op: Any) -> Iterator[Field]:
    trace, span = document.trace, document.span_of(pick)
    events, on_gpu = trace.events, pick.key.role in ON_GPU
    is_open = not on_gpu and op["thread"] != NONE and events.is_open(np.array([row], np.int32))[0]
    if op["kind"] != Kind.MARK:
        label = "Call took" if op["kind"] in GPU_KINDS and not on_gpu else "Duration"
        yield Field(label, f"open for {duration(span.length_ns)}" if is_open else exact(span.length_ns), True)
    yield Field("Start", exact(span.start_ns), is_brief=op["kind"] == Kind.MARK)
    if trace.origin_unix_ns:
        yield Field("Time of day", time_of_day(trace, span.start_ns), is_long=True, is_copyable=True)
    call_ns = int(events.call_end_ns[row] - events.call_start_ns[row])
    if pick.key.role == Role.PROJECTED:
        yield Field("On the host", exact(call_ns), is_brief=True, row=row)
    if events.status[row] != Status.TIMED:
        return
    if not on_gpu:
        yield Field(
            "On the GPU", exact(int(events.gpu_end_ns[row] - events.gpu_start_ns[row])), True, row=row
        )
    if op["thread"] != NONE:
        yield Field("Queue delay", duration(int(events.gpu_start_ns[row] - events.call_start_ns[row])), True)
    if events.method[row] in _METHODS:
        yield Field("Timed by", _METHODS[events.method[row]] + (" (modelled)" if trace.modelled else ""))


def _work(document: Document, row: int, op: Any) -> Iterator[Field]:
    events = document.trace.events
    if op["kind"] == Kind.KERNEL and op["grid_x"]:
        for label in ("Grid", "Block"):
            sizes = (f"{op[f'{label.lower()}_{axis}']:,}" for axis in "xyz")
            yield Field(label, " \N{MULTIPLICATION SIGN} ".join(sizes), is_brief=True)
        yield Field("Shared", f"{units.size(op['shared_bytes'])} dynamic")
    if op["kind"] == Kind.REPLAY:
        inside = _inside(document, row)
        yield Field("Holds", inside if row in document.index.inside_counts else f"unknown: {inside}", True)
    if op["bytes"]:
        yield Field("Size", units.size(op["bytes"]), is_brief=True)
        if events.status[row] == Status.TIMED and (
            gpu_ns := events.gpu_end_ns[row] - events.gpu_start_ns[row]
        ):
            yield Field("Bandwidth", units.bandwidth(int(op["bytes"]) * 1e9 / gpu_ns), is_brief=True)
    if op["host_memory"] in (HostMemory.PINNED, HostMemory.PAGEABLE):
        yield Field("Host memory", HostMemory(op["host_memory"]).name.lower(), is_brief=True)
    if op["kind"] in (Kind.COPY, Kind.FILL) and op["thread"] != NONE:
        yield Field("Blocking", "yes" if op["blocking"] else "no")
    gpu = int(document.trace.gpu_of_ops()[events.op[row]]) if op["kind"] == Kind.ALLOC else None
    if gpu is not None and (track := document.derived.memory.get(gpu)):
        yield Field("Freed", "never" if row in track.never_freed else "yes")


def _resources(trace: Trace, op: Any) -> Iterator[Field]:
    found = trace.resources_of(np.array([op]))[0] if op["kind"] == Kind.KERNEL else None
    if found is None:
        return
    is_nvidia = found.arch.startswith("sm_")
    if op["device"] != NONE and (filled := occupancy_of_op(found, trace.devices[op["device"]], op)):
        limit = f", limited by {filled.limiter}" if filled.limiter else ""
        yield Field("Occupancy", f"{filled.share:.0%}{limit}")
    kinds = {"a thread" if is_nvidia else "VGPR": found.vgprs, "AGPR": found.agprs, "SGPR": found.sgprs}
    if registers := ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count > 0):
        yield Field("Registers", registers)
    for label, size in (
        ("Static shared" if is_nvidia else "LDS", found.lds_bytes),
        ("Scratch", found.scratch_bytes),
    ):
        if size != NONE:
            yield Field(label, units.size(size))
    if found.vgpr_spills != NONE:
        spills = {"VGPR": found.vgpr_spills, "SGPR": found.sgpr_spills}
        text = ", ".join(f"{count} {kind}" for kind, count in spills.items() if count > 0)
        yield Field("Spills", text or "none", is_bad=bool(text))


def _parent_label(op: Any, parent: Any) -> str:
    if op["kind"] in GPU_KINDS:
        return "Replayed by"
    if op["kind"] == Kind.FREE:
        return "Allocated by"
    return "Stands behind" if parent["kind"] in GPU_KINDS else "Event from"


def _origin(trace: Trace, row: int, op: Any) -> Iterator[Field]:
    parent = int(trace.events.parent[row])
    if op["stream"] != NONE:
        yield Field("Stream", naming.stream_label(trace, op["stream"]).removeprefix("stream "))
    if op["api"] not in (NONE, op["name"]):
        yield Field("Call", trace.names[op["api"]].short)
    origin = op
    if parent != NONE:
        outer = trace.ops[trace.events.op[parent]]
        label = _parent_label(op, outer)
        yield Field(label, naming.name_of(trace, outer["name"]).short, row=parent)
        origin = op if stacks.line_of(trace, op) else outer
    if site := stacks.line_of(trace, origin):
        yield Field("Source", site, is_brief=True, is_long=True, is_copyable=True)
    if callers := stacks.callers_of(trace, origin):
        yield Field("Callers", callers, is_long=True, is_copyable=True)
    if operator := stacks.operator_in(trace, stacks.stack_of(trace, origin)):
        yield Field("Operator", operator.function, is_brief=True)
    if op["kind"] == Kind.SAMPLE:
        yield Field("Seen in", stacks.activity_of(trace, op), is_brief=True, is_long=True)
