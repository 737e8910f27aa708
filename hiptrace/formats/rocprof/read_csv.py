"""Reads rocprofv3's CSV files. Those of one run, which share a folder and a prefix, make one trace."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiptrace.analysis.core.units import count
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.detect import Input, explained
from hiptrace.formats.core.progress import part_of
from hiptrace.formats.core.records import NO_LINK, Call, Reading, Shape, Work
from hiptrace.formats.rocprof import common
from hiptrace.formats.rocprof.agents import read_agents
from hiptrace.formats.tabular.sheet import Cells, Row, Sheet
from hiptrace.trace.catalog import NONE, Device
from hiptrace.trace.model import Progress

_OWN_TO_A_RECORD = {"start_timestamp", "end_timestamp", "correlation_id", "dispatch_id", "duration"}
_SPREADSHEET_DIGITS = 15
_ENOUGH_TO_TELL = 8


def read_rocprof_csv(sources: Sequence[Input], progress: Progress) -> Reading:
    builder = Builder(sources[0].path.name)
    prefix = re.match(r"(\d+)_\*", sources[0].run.name)
    pid = int(prefix[1]) if prefix else 0
    builder.details.unnamed_process = dataclasses.replace(builder.details.unnamed_process, pid=pid)
    for index, source in enumerate(sources):
        with explained(source.path):
            _add_sheet(builder, Sheet(source), part_of(progress, index / len(sources), 1 / len(sources)))
    _add_details(builder, sources[0].run)
    return builder.finish()


def _add_details(builder: Builder, run: Path) -> None:
    details = builder.details
    for key in {call.process for call in builder.calls.shared}:
        assert isinstance(key, tuple)
        details.processes[key] = dataclasses.replace(details.unnamed_process, pid=key[1])
    for key in {work.device for work in builder.work.shared}:
        assert isinstance(key, tuple)
        digits = re.search(r"\d+", key[1])
        details.devices[key] = Device(NONE, int(digits[0]) if digits else 0)
    details.devices.update(read_agents(run))


def _add_sheet(builder: Builder, sheet: Sheet, progress: Progress) -> None:
    records: Any
    describe: Callable[[Cells], Call | Work | None]
    if "kernel_name" in sheet.columns and "counter_name" not in sheet.columns:
        records, describe = builder.work, _kernel
    elif "direction" in sheet.columns:
        records, describe = builder.work, _copy
    elif "function" in sheet.columns:
        records, describe = builder.calls, _call
    else:
        raise ValueError(
            "its columns are not those of a rocprofv3 trace, with a Kernel_Name, Function or Direction"
        )
    if "end_timestamp" not in sheet.columns or "start_timestamp" not in sheet.columns:
        raise ValueError("it needs both a Start_Timestamp and an End_Timestamp column")
    shared = [column for column in sheet.columns if column and column not in _OWN_TO_A_RECORD]
    seen: dict[str, Row] = {}

    def describe_row(row: Row) -> Call | Work | None:
        return describe(row.cells())

    for rows in sheet.batches(progress):
        start_ns, end_ns = rows.numbers("start_timestamp"), rows.numbers("end_timestamp")
        has_links = "correlation_id" in sheet.columns
        links = rows.numbers("correlation_id") if has_links else np.full(len(start_ns), NO_LINK)
        records.extend(rows.cut_to(shared, start_ns == end_ns, seen), describe_row, start_ns, end_ns, links)
        times_ns = np.concatenate([start_ns, end_ns])
        if (
            len(times_ns) >= _ENOUGH_TO_TELL
            and times_ns.min() >= 10**_SPREADSHEET_DIGITS
            and not (times_ns % 10).any()
        ):
            builder.note(
                "has only times that end in 0. A spreadsheet keeps 15 digits, and may have rounded them."
            )
    if sheet.malformed_rows:
        builder.note(f"has {count(sheet.malformed_rows, 'row')} that could not be read, left out here.")


def _agent(row: Cells, column: str) -> tuple[str, str]:
    """The files of `rocpd convert` may hold several processes, each with its own Guid."""
    return row.text("guid"), row.text(column)


def _shape(row: Cells, prefix: str) -> Shape:
    return row.number(f"{prefix}_x"), row.number(f"{prefix}_y"), row.number(f"{prefix}_z")


def _kernel(row: Cells) -> Work:
    lds_bytes = row.number("lds_block_size") or row.number("group_segment_size")
    # rocprofv3 writes the kernel's own size there, and `rocpd convert` that of the dispatch.
    is_static = bool(row.text("lds_block_size")) and not row.text("guid")
    return common.dispatch(
        row.text("kernel_name"),
        None,
        _agent(row, "agent_id"),
        row.number("stream_id") if row.text("stream_id") else f"queue {row.text('queue_id')}".strip(),
        work_items=_shape(row, "grid_size"),
        block=_shape(row, "workgroup_size"),
        lds_bytes=lds_bytes,
        static_lds_bytes=lds_bytes if is_static else NONE,
        scope=row.text("guid"),
        scratch_bytes=row.number("scratch_size") or row.number("private_segment_size"),
        registers=(row.number("vgpr_count"), row.number("accum_vgpr_count"), row.number("sgpr_count")),
    )


def _copy(row: Cells) -> Work:
    agents = _agent(row, "source_agent_id"), _agent(row, "destination_agent_id")
    stream = row.number("stream_id") if row.text("stream_id") else "copies"
    return common.copy(row.text("direction"), None, *agents, stream, size=0, scope=row.text("guid"))


def _call(row: Cells) -> Call | None:
    ids = (row.text("guid"), row.number("process_id")), row.number("thread_id")
    return common.host_record(
        row.text("domain"), row.text("function"), *ids, row.is_instant, {}, row.text("guid")
    )
