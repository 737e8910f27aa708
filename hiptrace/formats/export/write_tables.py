"""Writes the two tabular formats: Parquet, and rocprofv3's kernel CSV."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from hiptrace.formats.tabular.cells import no_formula
from hiptrace.formats.tabular.table import EventTables
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace
from hiptrace.trace.piece import Piece

_STEADILY_RISING = ("event", "parent", "gpu_start_ns", "gpu_end_ns", "call_start_ns", "call_end_ns")
_DURATIONS = ("gpu_duration_ns", "call_duration_ns")


def write_parquet(catalog: Trace, pieces: Iterable[Piece], file: BinaryIO) -> None:
    tables = EventTables(catalog)
    schema = tables.build(catalog.events, np.arange(0)).schema
    encodings = dict.fromkeys(_STEADILY_RISING + _DURATIONS, "DELTA_BINARY_PACKED")
    with pyarrow.parquet.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in encodings],
        column_encoding=encodings,
        write_statistics=[*_STEADILY_RISING, "rank", "pid"],
        store_schema=False,  # Or the names would come back as categories, which differ from file to file.
    ) as writer:
        for piece in filter(len, pieces):
            writer.write_table(tables.build(piece.events, piece.ids))
        writer.add_key_value_metadata({"hiptrace.notes": "\n".join(note.text for note in catalog.notes)})


def write_kernel_csv(catalog: Trace, pieces: Iterable[Piece], file: BinaryIO) -> None:
    """Only kernels that were timed fit in it."""
    before, after = _columns_of_ops(catalog)

    def table(piece: Piece, written: int) -> pa.Table:
        events, op = piece.events, pa.array(piece.events.op)
        first = {name: values.take(op) for name, values in before.items()}
        kernel = {name: first.pop(name) for name in ("Kernel_Id", "Kernel_Name")}
        own = {
            "Dispatch_Id": np.arange(len(piece)) + written + 1,
            **kernel,
            "Correlation_Id": np.where(events.parent == NONE, piece.ids, events.parent) + 1,
            "Start_Timestamp": events.gpu_start_ns,
            "End_Timestamp": events.gpu_end_ns,
        }
        return pa.table(first | own | {name: values.take(op) for name, values in after.items()})

    is_kernel, written = catalog.ops["kind"] == Kind.KERNEL, 0
    with pyarrow.csv.CSVWriter(file, table(Piece.join([]), 0).schema) as writer:
        for piece in pieces:
            kernels = piece[is_kernel[piece.events.op] & (piece.events.status == Status.TIMED)]
            writer.write_table(table(kernels, written))
            written += len(kernels)


def _columns_of_ops(trace: Trace) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
    """Those that stand before an event's own, and those after. What is unknown is 0."""
    ops, resources = trace.ops, trace.resource_rows(trace.ops)

    def text(values: list[str], indexes: np.ndarray) -> pa.Array:
        return pa.DictionaryArray.from_arrays(indexes % len(values), pa.array(values, pa.string()))

    def figure(name: str) -> np.ndarray:
        return np.array([*(getattr(row, name) for row in trace.resources), 0])[resources].clip(min=0)

    # The format has no process column, so each process's GPUs are agents of their own.
    is_one = len(trace.processes) == 1
    agents = [f"Agent {device.ordinal if is_one else index}" for index, device in enumerate(trace.devices)]
    stream = np.array([*(stream.number for stream in trace.streams), 0])[ops["stream"]]
    before = {
        "Kind": text(["KERNEL_DISPATCH"], np.zeros(len(ops), int)),
        "Agent_Id": text([*agents, "Agent 0"], ops["device"]),
        "Queue_Id": stream,
        "Stream_Id": stream,
        "Thread_Id": np.array([*(thread.tid for thread in trace.threads), 0])[ops["thread"]],
        "Kernel_Id": ops["name"] + 1,
        "Kernel_Name": text([*(no_formula(name.full) for name in trace.names), ""], ops["name"]),
    }
    block = {axis: ops[f"block_{axis.lower()}"].astype(np.int64) for axis in "XYZ"}
    after = {
        "LDS_Block_Size": figure("lds_bytes") + ops["shared_bytes"],
        "Scratch_Size": figure("scratch_bytes"),
        "VGPR_Count": (figure("vgprs") - figure("agprs")).clip(min=0),
        "Accum_VGPR_Count": figure("agprs"),
        "SGPR_Count": figure("sgprs"),
        **{f"Workgroup_Size_{axis}": size for axis, size in block.items()},
        **{f"Grid_Size_{axis}": size * ops[f"grid_{axis.lower()}"] for axis, size in block.items()},
    }
    return {name: pa.array(each) for name, each in before.items()}, {
        name: pa.array(each) for name, each in after.items()
    }
