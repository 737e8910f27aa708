"""Reads rpd's SQLite file, which shares only the prefix of its tables with rocprofv3's."""

from __future__ import annotations

import re

from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.database import Database, Query, Row
from hiptrace.formats.core.records import (
    Call,
    Work,
    address_in,
    direction_in,
    direction_numbered,
    operation_kind,
)
from hiptrace.trace.model import Kind, Progress

_CALLS = """
    SELECT A.start, A.end, A.id,
        CASE WHEN T.string LIKE 'ptr=%' THEN address_in(SUBSTR(T.string, 5)) ELSE 0 END,
        A.pid, A.tid, N.string, A.start = A.end,
        CASE WHEN N.string = 'UserMarker' THEN T.string
            WHEN T.string LIKE 'ptr=%size=%' THEN SUBSTR(T.string, INSTR(T.string, 'size=')) END,
        {copy}, K.gridX, K.gridY, K.gridZ, K.workgroupX, K.workgroupY, K.workgroupZ, K.groupSegmentSize
    FROM rocpd_api A
    LEFT JOIN rocpd_string N ON N.id = A.apiName_id
    LEFT JOIN {arguments} T ON T.id = A.args_id
    LEFT JOIN rocpd_kernelapi K ON K.api_ptr_id = A.id
    LEFT JOIN rocpd_copyapi ON rocpd_copyapi.api_ptr_id = A.id"""
_WORK = """
    SELECT O.start, O.end, IFNULL(L.api_id, 0), 0, O.gpuId, O.queueId, T.string, D.string
    FROM rocpd_op O
    LEFT JOIN (SELECT op_id, MIN(api_id) AS api_id FROM rocpd_api_ops GROUP BY op_id) L ON L.op_id = O.id
    LEFT JOIN rocpd_string T ON T.id = O.opType_id
    LEFT JOIN rocpd_string D ON D.id = O.description_id"""


def add_rpd(builder: Builder, database: Database, progress: Progress) -> None:
    database.connection.create_function("address_in", 1, lambda text: address_in(text.partition(" ")[0]))
    calls = _CALLS.format(
        arguments="rocpd_ustring" if "rocpd_ustring" in database.tables else "rocpd_string",
        copy=database.columns("rocpd_copyapi", "kind", "size"),
    )
    queries = [Query(builder.calls, calls, _call), Query(builder.work, _WORK, _work)]
    database.read(queries, ["rocpd_api", "rocpd_op"], progress)


def _call(row: Row) -> Call:
    pid, tid, name, is_instant, text, copy_kind, *figures = row
    if name == "UserMarker":
        return Call(pid, tid, text or "", Kind.MARK if is_instant else Kind.RANGE)
    # A figure that rpd lacks is an empty string.
    size, x, y, z, block_x, block_y, block_z, shared_bytes = (int(value or 0) for value in figures)
    if allocated := re.match(r"size=0x([0-9a-f]{1,15})", text or ""):
        size = int(allocated[1], 16)
    launch = (x, y, z), (block_x, block_y, block_z), shared_bytes
    return Call(pid, tid, name or "", Kind.CALL, False, *launch, size, direction_numbered(copy_kind))


def _work(row: Row) -> Work | None:
    device, queue, op_type, name = row
    op_type, name = op_type or "", name or ""
    if (kind := operation_kind(op_type)) is None:
        return None
    if kind == Kind.COPY and operation_kind(name) == Kind.FILL:
        kind = Kind.FILL
    return Work(kind, device, queue, name or op_type, direction=direction_in(f"{op_type} {name}"))
