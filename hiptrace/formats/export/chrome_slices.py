"""What the JSON says of each op: all of a slice but its place, its times and its links."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import gather
from hiptrace.formats.export.chrome_stacks import StackFrames
from hiptrace.formats.tabular.table import RESOURCE_COLUMNS
from hiptrace.trace.catalog import NONE, Site, SiteKind
from hiptrace.trace.model import OP_COLUMNS, Direction, HostMemory, Kind, Method, Status, Trace

Fields = dict[str, Any]
_CALL_CATEGORIES: dict[int, str] = {
    Kind.RANGE: "user_annotation",
    Kind.MARK: "user_annotation",
    Kind.SAMPLE: "stack_sample",
    Kind.COLLECTIVE: "collective",
}
_WORK_CATEGORIES: dict[int, str] = {
    Kind.COPY: "gpu_memcpy",
    Kind.FILL: "gpu_memset",
    Kind.REPLAY: "gpu_graph",
}


def _is_own_frame(trace: Trace) -> NDArray[np.bool_]:
    """Which ops have a stack of one frame, as the range of an imported operator has."""
    is_single: NDArray[np.bool_] = gather(
        np.array([*(len(stack.frames) == 1 for stack in trace.stacks), False]), trace.ops["stack"]
    )
    return is_single


class Slices:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._resources = trace.resource_rows(trace.ops)
        self.stack_frames = StackFrames(trace)
        self.has_operator = stacks.ops_under(trace, trace.ops, lambda site: site.kind == SiteKind.OPERATOR)
        # An import has its operators as ranges, so its launches need none made for them.
        self._is_operator = self.has_operator & (trace.ops["kind"] == Kind.RANGE) & _is_own_frame(trace)
        self.has_operator &= ~np.isin(trace.ops["process"], trace.ops["process"][self._is_operator])

    def call(self, index: int, status: Status) -> tuple[Fields, Fields]:
        """Returns the slice's own keys, and its args. Tools take whatever has `stream` for GPU work."""
        op = self._op(index)
        args: Fields = {"op": index, "status": status.name.lower()}
        if op["kind"] == Kind.KERNEL:
            args["kernel"] = self._text(op["name"], "short" if status == Status.TIMED else "full")
        if status != Status.TIMED:
            args |= self._details(index, op)
            if op["stream"] != NONE:
                args["on stream"] = self._trace.streams[op["stream"]].number
        if op["error"] != NONE:
            args["error"] = self._text(op["error"])
        name = self._text(op["name"] if op["api"] == NONE else op["api"])
        if self._is_operator[index]:
            fields, inputs = self.operator(index)
            return fields | {"name": name}, args | inputs
        fields = {"cat": _CALL_CATEGORIES.get(op["kind"], "cuda_runtime"), "name": name}
        return fields | self._stack(op), args | self._source(op)

    def operator(self, index: int) -> tuple[Fields, Fields]:
        """The slice around a call that has one, by which TraceLens and HTA find it."""
        operator = self._operator(self._op(index))
        assert operator
        try:
            inputs = msgspec.json.decode(operator.inputs or "{}", type=Fields)
        except msgspec.DecodeError:
            inputs = {}
        # The reader of our own JSON would take a slice with an `op` for an event.
        return {"cat": "cpu_op", "name": operator.function}, {k: v for k, v in inputs.items() if "Input" in k}

    def work(self, index: int, status: Status, method: Method, is_opened: bool) -> tuple[Fields, Fields]:
        """is_opened: it is a replay whose inside has slices of its own."""
        op, trace = self._op(index), self._trace
        name, category = self._text(op["name"]), _WORK_CATEGORIES.get(op["kind"], "kernel")
        args: Fields = {"op": index}
        if op["thread"] == NONE:
            args["status"] = status.name.lower()
        if status != Status.TIMED:
            return {"cat": "gpu_untimed", "name": name}, args | self._details(index, op)
        args["timing"] = method.name.lower()
        if is_opened:
            return {"cat": category, "name": "Graph replay"}, args
        args["device"] = trace.devices[op["device"]].ordinal if op["device"] != NONE else 0
        args["stream"] = trace.streams[op["stream"]].number if op["stream"] != NONE else 0
        if op["kind"] == Kind.REPLAY:
            name = "Graph replay (inside not seen)"
        elif op["kind"] == Kind.FILL:
            name += " (Device)"
        elif op["kind"] == Kind.COPY and op["direction"] != Direction.UNKNOWN:
            ends = Direction(op["direction"]).name.title().replace("_To_", " -> ")
            memory = HostMemory(op["host_memory"])
            name += f" ({ends.replace('Host', memory.name.title()) if memory else ends})"
        return {"cat": category, "name": name}, args | self._details(index, op) | self._source(op)

    def _op(self, index: int) -> dict[str, int]:
        return dict(zip(OP_COLUMNS, self._trace.ops[index].item(), strict=True))

    def _text(self, name: int, form: str = "full") -> str:
        return str(getattr(self._trace.names[name], form)) if name != NONE else "unknown"

    def _source(self, op: dict[str, int]) -> Fields:
        line, operator = stacks.line_of(self._trace, op), self._operator(op)
        return ({"source": line} if line else {}) | ({"operator": operator.function} if operator else {})

    def _operator(self, op: dict[str, int]) -> Site | None:
        return stacks.operator_in(self._trace, stacks.stack_of(self._trace, op))

    def _stack(self, op: dict[str, int]) -> Fields:
        leaf = 0 if op["stack"] == NONE else self.stack_frames.leaf_of_stack[op["stack"]]
        return {"sf": str(leaf)} if leaf else {}

    def _details(self, index: int, op: dict[str, int]) -> Fields:
        args: Fields = {"bytes": op["bytes"]} if op["bytes"] else {}
        if op["direction"] != Direction.UNKNOWN:
            args["direction"] = Direction(op["direction"]).name.lower()
        if op["host_memory"] != HostMemory.UNKNOWN:
            args["pageable"] = op["host_memory"] == HostMemory.PAGEABLE
        if op["kind"] != Kind.KERNEL:
            return args
        args["mangled"] = self._text(op["name"], "mangled")
        if op["block_x"]:
            args |= {shape: [op[f"{shape}_{axis}"] for axis in "xyz"] for shape in ("grid", "block")}
            args["shared memory"] = op["shared_bytes"]
        if (row := self._resources[index]) != NONE:
            figures = {name: getattr(self._trace.resources[row], name) for name in RESOURCE_COLUMNS}
            args |= {name: figure for name, figure in figures.items() if figure != NONE}
        return args
