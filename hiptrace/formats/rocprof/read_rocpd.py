"""Reads rocprofv3's SQLite file, rocpd, through its views. Some of their columns differ between schemas."""

from __future__ import annotations

from collections import defaultdict

from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.database import Database, Query, Row
from hiptrace.formats.core.records import NO_ADDRESS, NULL_ADDRESS, Call, Work, address_in
from hiptrace.formats.rocprof import common
from hiptrace.trace.catalog import NONE, Device, Process
from hiptrace.trace.model import Progress

_CALLS = """
    SELECT start, "end", stack_id, CASE WHEN {has_arguments} THEN address_of(guid, {id}) ELSE 0 END,
        guid, pid, tid, category, start = "end",
        IFNULL(CASE WHEN category LIKE 'MARKER%' THEN JSON_EXTRACT(extdata, '$.message') END, name),
        CASE WHEN {has_arguments} THEN {id} END
    FROM regions_and_samples WHERE category LIKE 'HIP%' OR category LIKE 'MARKER%' OR category LIKE 'RCCL%'"""
_HAS_ARGUMENTS = (
    "(category LIKE 'RCCL%' OR category LIKE 'HIP%' AND (name LIKE '%alloc%' OR name LIKE '%free%'))"
)
_ARGUMENTS = f"""
    SELECT A.guid, A.id, R.name, A.name, A.value FROM region_args A
    JOIN (SELECT guid, id, name FROM regions_and_samples WHERE {_HAS_ARGUMENTS}) R
        ON R.id = A.id AND R.guid = A.guid"""
_KERNELS = """
    SELECT start, "end", stack_id, 0, kernels.guid, kernels.pid, stream_id, queue_id, S.kernel_name,
        {renamed}, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, S.group_segment_size,
        scratch_size, S.arch_vgpr_count, S.accum_vgpr_count, S.sgpr_count
    FROM kernels JOIN rocpd_info_kernel_symbol S ON S.id = kernels.kernel_id AND S.guid = kernels.guid"""
_COPIES = 'SELECT start, "end", stack_id, 0, guid, pid, name, {agents}, stream_id, size FROM memory_copies'
_AGENTS = """
    SELECT guid, absolute_index, IFNULL(type_index, 0), IFNULL(product_name, ''), IFNULL(name, ''),
        IFNULL(JSON_EXTRACT(extdata, '$.cu_count'), 0), IFNULL(JSON_EXTRACT(extdata, '$.wave_front_size'), 0)
    FROM rocpd_info_agent"""
_AGENT_COLUMNS = "{0}agent_abs_index|{0}agent_absolute_index"
_Region = tuple[str, int]


def add_rocpd(builder: Builder, database: Database, progress: Progress) -> None:
    _add_details(builder, database)
    arguments, addresses = _arguments(database)
    database.connection.create_function("address_of", 2, lambda *region: addresses.get(region, NO_ADDRESS))

    def call(row: Row) -> Call | None:
        guid, pid, tid, category, is_instant, name, region = row
        given = arguments.get((guid, region), {})
        return common.host_record(category, str(name), (guid, pid), tid, is_instant, given, scope=(guid, pid))

    calls = _CALLS.format(has_arguments=_HAS_ARGUMENTS, id=database.columns("regions_and_samples", "id"))
    renamed = database.columns("kernels", _AGENT_COLUMNS.format(""), "lds_size|lds_block_size")
    agents = database.columns("memory_copies", *map(_AGENT_COLUMNS.format, ("src_", "dst_")))
    queries = [
        Query(builder.calls, calls, call),
        Query(builder.work, _KERNELS.format(renamed=renamed), _kernel),
        Query(builder.work, _COPIES.format(agents=agents), _copy),
    ]
    database.read(queries, ["rocpd_region", "rocpd_kernel_dispatch", "rocpd_memory_copy"], progress)


def _add_details(builder: Builder, database: Database) -> None:
    details = builder.details
    for guid, pid, command, host in database.rows("processes", "guid", "pid", "command", "hostname"):
        name = common.program_name(command or "") or details.unnamed_process.name
        details.processes[guid, pid] = Process(pid, name, host or "")
    for guid, index, *figures in database.connection.execute(_AGENTS):
        details.devices[guid, index] = Device(NONE, *figures)


def _arguments(database: Database) -> tuple[dict[_Region, dict[str, str]], dict[_Region, int]]:
    """Those of RCCL's calls and of allocations and frees, and the addresses of the latter two."""
    if "region_args" not in database.tables:
        return {}, {}
    arguments: defaultdict[_Region, dict[str, str]] = defaultdict(dict)
    made: dict[_Region, int] = {}
    freed: dict[_Region, int] = {}
    for guid, region, function, name, value in database.connection.execute(_ARGUMENTS):
        arguments[guid, region][name] = str(value)
        if name in ("ptr", "dev_ptr"):
            (freed if "Free" in function else made)[guid, region] = address_in(value)
    # An allocation's `ptr` may be where the address was put, and not the address. Then no free has it.
    are_addresses = (set(made.values()) & set(freed.values())) - {NULL_ADDRESS}
    return arguments, made | freed if are_addresses else freed


def _kernel(row: Row) -> Work:
    guid, pid, stream, queue, name, agent, *figures = row
    lds, x, y, z, block_x, block_y, block_z, static_lds, scratch, vgprs, agprs, sgprs = (
        int(value or 0) for value in figures
    )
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
        scope=(guid, pid),
    )


def _copy(row: Row) -> Work:
    guid, pid, name, source, target, stream, size = row
    lane = "copies" if stream is None else stream
    return common.copy(name, (guid, pid), (guid, source), (guid, target), lane, size or 0, (guid, pid))
