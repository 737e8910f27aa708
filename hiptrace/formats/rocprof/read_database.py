"""Reads the two SQLite formats: rocprofv3's rocpd, and rpd, which shares only the prefix of its tables."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.records import Call, Reading, Records, Work, direction_in
from hiptrace.formats.rocprof import common
from hiptrace.trace.catalog import NONE, Device, Process
from hiptrace.trace.model import Kind, Progress

_BATCH_ROWS = 1 << 15

# Every query for records begins with the start, the end and the link.
_RPD_CALLS = """
    SELECT A.start, A.end, A.id, A.pid, A.tid, N.string, CASE N.string WHEN 'UserMarker' THEN T.string END,
        A.start = A.end, K.gridX, K.gridY, K.gridZ, K.workgroupX, K.workgroupY, K.workgroupZ,
        K.groupSegmentSize, C.size
    FROM rocpd_api A
    LEFT JOIN rocpd_string N ON N.id = A.apiName_id
    LEFT JOIN {arguments} T ON T.id = A.args_id
    LEFT JOIN rocpd_kernelapi K ON K.api_ptr_id = A.id
    LEFT JOIN rocpd_copyapi C ON C.api_ptr_id = A.id"""
_RPD_WORK = """
    SELECT O.start, O.end, IFNULL(L.api_id, 0), O.gpuId, O.queueId, T.string, D.string
    FROM rocpd_op O
    LEFT JOIN (SELECT op_id, MIN(api_id) AS api_id FROM rocpd_api_ops GROUP BY op_id) L ON L.op_id = O.id
    LEFT JOIN rocpd_string T ON T.id = O.opType_id
    LEFT JOIN rocpd_string D ON D.id = O.description_id
    WHERE IFNULL(T.string, '') NOT IN ('Barrier', 'Marker', 'InternalMarker')"""
# Each process of a merged database counts its stack ids from 1.
_ROCPD_LINK = "IFNULL(NULLIF(stack_id, 0) + (R.pid << 40), 0)"
_ROCPD_CALLS = f"""
    SELECT start, R.end, {_ROCPD_LINK}, guid, pid, tid, category, start = R.end,
        IFNULL(CASE WHEN category LIKE 'MARKER%' THEN JSON_EXTRACT(extdata, '$.message') END, name)
    FROM regions_and_samples R WHERE category LIKE 'HIP%' OR category LIKE 'MARKER%'"""
_ROCPD_KERNELS = f"""
    SELECT start, R.end, {_ROCPD_LINK}, R.guid, R.pid, agent_abs_index, stream_id, queue_id, S.kernel_name,
        grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, lds_size, S.group_segment_size,
        scratch_size, S.arch_vgpr_count, S.accum_vgpr_count, S.sgpr_count
    FROM kernels R JOIN rocpd_info_kernel_symbol S ON S.id = R.kernel_id AND S.guid = R.guid"""
_ROCPD_COPIES = f"""
    SELECT start, R.end, {_ROCPD_LINK}, guid, pid, name,
        src_agent_abs_index, dst_agent_abs_index, stream_id, size
    FROM memory_copies R"""
_ROCPD_AGENTS = """
    SELECT guid, absolute_index, IFNULL(type_index, 0), IFNULL(product_name, ''), IFNULL(name, ''),
        IFNULL(JSON_EXTRACT(extdata, '$.cu_count'), 0), IFNULL(JSON_EXTRACT(extdata, '$.wave_front_size'), 0)
    FROM rocpd_info_agent"""

_Query = tuple[Records[Any], str, Callable[[tuple[Any, ...]], Any]]


def read_database(source: Input, progress: Progress) -> Reading:
    builder = Builder(source.path.name)
    with (
        source.unpacked() as path,
        closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database,
    ):
        database.text_factory = lambda text: text.decode(errors="replace")
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        queries: list[_Query]
        if "rocpd_op" in tables:
            counted = ["rocpd_api", "rocpd_op"]
            calls = _RPD_CALLS.format(
                arguments="rocpd_ustring" if "rocpd_ustring" in tables else "rocpd_string"
            )
            queries = [(builder.calls, calls, _rpd_call), (builder.work, _RPD_WORK, _rpd_work)]
        elif "rocpd_kernel_dispatch" in tables:
            counted = ["rocpd_region", "rocpd_kernel_dispatch", "rocpd_memory_copy"]
            queries = [
                (builder.calls, _ROCPD_CALLS, _rocpd_call),
                (builder.work, _ROCPD_KERNELS, _rocpd_kernel),
                (builder.work, _ROCPD_COPIES, _rocpd_copy),
            ]
            _add_rocpd_details(builder, database)
        else:
            raise ValueError("it is an SQLite database, but neither rocprofv3's nor rpd's")
        done, total = (
            0,
            sum(database.execute(f"SELECT COUNT(*) FROM {each}").fetchone()[0] for each in counted),
        )
        for records, sql, describe in queries:
            cursor = database.execute(sql)
            while rows := cursor.fetchmany(_BATCH_ROWS):
                columns = np.array([row[:3] for row in rows], np.int64).T
                records.extend((row[3:] for row in rows), describe, *columns)
                done += len(rows)
                progress(done / max(done, total))
    return builder.finish()


def _numbers(values: list[Any]) -> list[int]:
    """rpd leaves a figure that it lacks as an empty string."""
    return [int(value or 0) for value in values]


def _rpd_call(row: tuple[Any, ...]) -> Call:
    pid, tid, name, marker, is_instant, *figures = row
    if marker is not None:
        return Call(pid, tid, marker, Kind.MARK if is_instant else Kind.RANGE)
    x, y, z, block_x, block_y, block_z, shared_bytes, size = _numbers(figures)
    return Call(
        pid, tid, name or "", Kind.CALL, False, (x, y, z), (block_x, block_y, block_z), shared_bytes, size
    )


def _rpd_work(row: tuple[Any, ...]) -> Work:
    device, queue, op_type, name = row
    op_type = op_type or ""
    kind = (
        Kind.COPY if op_type.startswith("Copy") else Kind.FILL if op_type.startswith("Fill") else Kind.KERNEL
    )
    return Work(kind, device, queue, name or op_type, direction=direction_in(op_type))


def _add_rocpd_details(builder: Builder, database: sqlite3.Connection) -> None:
    details = builder.details
    for guid, pid, command, host in database.execute("SELECT guid, pid, command, hostname FROM processes"):
        name = common.program_name(command or "") or details.unnamed_process.name
        details.processes[guid, pid] = Process(pid, name, host or "")
    for guid, index, *figures in database.execute(_ROCPD_AGENTS):
        details.devices[guid, index] = Device(NONE, *figures)


def _rocpd_call(row: tuple[Any, ...]) -> Call:
    guid, pid, tid, category, is_instant, name = row
    return common.host_record(category, str(name), (guid, pid), tid, is_instant)


def _rocpd_kernel(row: tuple[Any, ...]) -> Work:
    guid, pid, agent, stream, queue, name, *figures = row
    x, y, z, block_x, block_y, block_z, lds, static_lds, scratch, vgprs, agprs, sgprs = _numbers(figures)
    return common.dispatch(
        name or "",
        (guid, pid),
        (guid, agent),
        f"queue {queue}" if stream is None else stream,
        work_items=(x, y, z),
        block=(block_x, block_y, block_z),
        lds_bytes=lds,
        static_lds_bytes=static_lds,
        scratch_bytes=scratch,
        registers=(vgprs, agprs, sgprs),
    )


def _rocpd_copy(row: tuple[Any, ...]) -> Work:
    guid, pid, name, source, target, stream, size = row
    lane = "copies" if stream is None else stream
    return common.copy(name, (guid, pid), (guid, source), (guid, target), lane, size or 0)
