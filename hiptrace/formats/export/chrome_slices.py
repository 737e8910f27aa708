"""What the JSON says of each op: all of a slice but its place, its times and its links."""

from __future__ import annotations

from typing import Any

from hiptrace.formats.tabular.table import RESOURCE_COLUMNS
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import OP_COLUMNS, Direction, HostMemory, Kind, Method, Status, Trace

Fields = dict[str, Any]
_CALL_CATEGORIES: dict[int, str] = {Kind.RANGE: "user_annotation", Kind.MARK: "user_annotation"}
_WORK_CATEGORIES: dict[int, str] = {
    Kind.COPY: "gpu_memcpy",
    Kind.FILL: "gpu_memset",
    Kind.REPLAY: "gpu_graph",
}


class Slices:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._resources = trace.resource_rows(trace.ops)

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
        return {"cat": _CALL_CATEGORIES.get(op["kind"], "cuda_runtime"), "name": name}, args | self._source(
            op
        )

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
        return {"source": str(self._trace.sites[op["site"]])} if op["site"] != NONE else {}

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
