"""Reads what `nsys export --type sqlite` writes. A table exists only where it has rows."""

from __future__ import annotations

import bisect
import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.database import Database, Query, Row
from hiptrace.formats.core.records import NO_LINK, Call, Sync, Work, direction_in, host_memory_in
from hiptrace.formats.nsight.ids import number_in, process_of
from hiptrace.formats.nsight.nvtx import Nvtx
from hiptrace.trace.catalog import NONE, Device, Resources
from hiptrace.trace.model import Kind, Progress

_RUNTIME, _KERNEL, _MEMCPY, _MEMSET, _GRAPH, _SYNCHRONIZATION, _CUDA_EVENT = (
    f"CUPTI_ACTIVITY_KIND_{name}"
    for name in ("RUNTIME", "KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "SYNCHRONIZATION", "CUDA_EVENT")
)
_MEMORY = "CUDA_GPU_MEMORY_USAGE_EVENTS"
# Of calls that share an id, the first has the others inside it.
_CALLS = f"""
    SELECT MIN(start), "end", correlationId, address_of(globalTid, correlationId),
        globalTid, nameId, bytes_of(globalTid, correlationId)
    FROM {_RUNTIME} GROUP BY globalTid, IFNULL(NULLIF(correlationId, 0), -rowid)"""
_KERNEL_COLUMNS = (
    *("mangledName", "demangledName|shortName", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"),
    *("dynamicSharedMemory", "staticSharedMemory", "registersPerThread", "localMemoryPerThread"),
)
# CUPTI's numbers. The last three kinds of copy are migrations of managed memory.
_COPY_KINDS = dict(
    enumerate(("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"), 1)
)
_COPY_KINDS |= {11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORY_KINDS = {0: "pageable", 1: "pinned"}
_EVENT_SYNC, _STREAM_WAIT, _STREAM_SYNC = 1, 2, 3
_VERSION_SUFFIX = re.compile(r"(_pt[sd][zs])?_v\d{4,}$")


def add_nsight(builder: Builder, database: Database, progress: Progress) -> int | None:
    """Returns the wall-clock time from which the file counts."""
    strings: dict[int, str] = dict(database.rows("StringIds", "id", "value"))
    _define_memory_functions(database)

    def call(row: Row) -> Call:
        thread, name, size = row
        text, process = _VERSION_SUFFIX.sub("", strings.get(name, "")), process_of(thread)
        return Call(process, number_in(thread), text, bytes=size, scope=process)

    def kernel(row: Row) -> Work:
        mangled, name, *figures = row[3:]
        x, y, z, block_x, block_y, block_z, dynamic, static, registers, local = (
            each or 0 for each in figures
        )
        return _work(Kind.KERNEL, row)._replace(
            name=strings.get(mangled) or strings.get(name, ""),
            grid=(x, y, z),
            block=(block_x, block_y, block_z),
            shared_bytes=dynamic,
            resources=Resources(NONE, "", registers, lds_bytes=static, scratch_bytes=local)
            if registers
            else None,
        )

    def work_query(table: str, describe: Callable[[Row], Work], *columns: str) -> Query:
        times = database.columns(table, "start", "end", "correlationId")
        rest = database.columns(table, "globalPid", "deviceId", "streamId", *columns)
        return Query(builder.work, f"SELECT {times}, 0, {rest} FROM {table}", describe)

    queries = {
        _RUNTIME: Query(builder.calls, _CALLS, call),
        "NVTX_EVENTS": Nvtx(database, strings).query(builder.calls),
        _KERNEL: work_query(_KERNEL, kernel, *_KERNEL_COLUMNS),
        _MEMCPY: work_query(_MEMCPY, _copy, "bytes", "copyKind", "srcKind", "dstKind"),
        _MEMSET: work_query(_MEMSET, lambda row: _work(Kind.FILL, row)._replace(bytes=row[3] or 0), "bytes"),
        _GRAPH: work_query(_GRAPH, lambda row: _work(Kind.REPLAY, row)),
    }
    tables = [table for table in queries if table in database.tables]
    database.read([queries[table] for table in tables], tables, progress)
    builder.syncs += _syncs(database)
    _add_details(builder, database, strings)
    if not builder.work.shared:
        builder.note("has no GPU work. Nsight Systems records it with `--trace cuda`.")
    return next(
        (int(ns) for (ns,) in database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs") if ns), None
    )


def _define_memory_functions(database: Database) -> None:
    """The table is there only after `--cuda-memory-usage true`."""
    rows = database.rows(_MEMORY, "globalPid", "correlationId", "address", "bytes")
    for place, name in ((2, "address_of"), (3, "bytes_of")):
        values = {row[:2]: row[place] or 0 for row in rows}
        database.connection.create_function(
            name, 2, lambda thread, link, values=values: values.get((process_of(thread), link), 0)
        )


def _work(kind: Kind, row: Row) -> Work:
    process, device, stream = row[:3]
    return Work(kind, (process, device or 0), stream or 0, process=process, scope=process or 0)


def _copy(row: Row) -> Work:
    size, copy_kind, *ends = row[3:]
    return _work(Kind.COPY, row)._replace(
        bytes=size or 0,
        direction=direction_in(_COPY_KINDS.get(copy_kind, "")),
        host_memory=host_memory_in(" ".join(_MEMORY_KINDS.get(end, "") for end in ends)),
    )


def _syncs(database: Database) -> Iterator[Sync]:
    columns = "correlationId", "globalPid", "deviceId", "streamId", "eventId"
    records: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for link, process, device, stream, event in database.rows(_CUDA_EVENT, *columns):
        bisect.insort(records[process, event], link or NO_LINK)
        yield Sync(link or NO_LINK, (process, device), stream, scope=process)
    for link, process, device, stream, event, kind in database.rows(_SYNCHRONIZATION, *columns, "syncType"):
        # Links count up, so the record that is waited for is the last with a lower one.
        earlier = records[process, event] if kind in (_EVENT_SYNC, _STREAM_WAIT) else []
        place = bisect.bisect(earlier, link or NO_LINK)
        own_stream = stream if kind in (_STREAM_WAIT, _STREAM_SYNC) else None
        yield Sync(
            link or NO_LINK, (process, device), own_stream, earlier[place - 1] if place else NO_LINK, process
        )


def _add_details(builder: Builder, database: Database, strings: dict[int, str]) -> None:
    details = builder.details
    system: dict[str, str] = dict(database.rows("TARGET_INFO_SYSTEM_ENV", "name", "value"))
    host = system.get("Hostname") or ""
    details.unnamed_process = unnamed = dataclasses.replace(details.unnamed_process, host=host)
    names: dict[int, str] = dict(database.rows("PROCESSES", "globalPid", "name"))
    for process in {call.scope for call in builder.calls.shared} | {
        work.scope for work in builder.work.shared
    }:
        assert isinstance(process, int)
        name = str(names.get(process) or unnamed.name).rpartition("/")[2]
        details.processes[process] = dataclasses.replace(unnamed, pid=number_in(process >> 24), name=name)
    for thread, name in database.rows("ThreadNames", "globalTid", "nameId"):
        details.thread_names[process_of(thread), number_in(thread)] = strings.get(name, "")

    gpu_columns = "id", "name", "computeMajor", "computeMinor", "smCount", "threadsPerWarp"
    gpus = {row[0]: row[1:] for row in database.rows("TARGET_INFO_GPU", *gpu_columns)}
    visible = {row[:2]: row[2] for row in database.rows("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")}
    for key in builder.devices():
        assert isinstance(key, tuple)
        process, ordinal = key
        gpu = visible.get((number_in((process or 0) >> 24), ordinal), ordinal)
        name, major, minor, units, warp = gpus.get(gpu, (None,) * 5)
        arch = f"sm_{major}{minor}" if major else ""
        details.devices[key] = Device(NONE, ordinal or 0, name or "", arch, units or 0, warp or 0)
