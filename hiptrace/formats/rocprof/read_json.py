"""Reads the JSON that `rocprofv3 --output-format json` writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.mend import mended
from hiptrace.formats.core.records import Call, Reading, Records, Work
from hiptrace.formats.rocprof import common
from hiptrace.trace.catalog import NONE, Device, Process
from hiptrace.trace.model import Progress

_BLOCK_BYTES = 1 << 24
_READING_SHARE = 0.4


class _Struct(msgspec.Struct, frozen=True, gc=False):
    pass


class _Handle(_Struct, frozen=True):
    handle: int = NONE


class _Size(_Struct, frozen=True):
    x: int
    y: int
    z: int


class _Correlation(_Struct, frozen=True):
    internal: int


class _Launch(_Struct, frozen=True):
    agent_id: _Handle
    queue_id: _Handle
    kernel_id: int
    workgroup_size: _Size
    grid_size: _Size
    private_segment_size: int = 0
    group_segment_size: int = 0


class _Argument(_Struct, frozen=True):
    name: str = ""
    value: str = ""


class _Record(_Struct, frozen=True):
    start_timestamp: int
    end_timestamp: int
    correlation_id: _Correlation
    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    stream_id: _Handle | None = None
    dispatch_info: _Launch | None = None
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: int = 0
    args: msgspec.Raw = msgspec.Raw()


class _Records(_Struct, frozen=True):
    kernel_dispatch: tuple[_Record, ...] = ()
    memory_copy: tuple[_Record, ...] = ()
    hip_api: tuple[_Record, ...] = ()
    marker_api: tuple[_Record, ...] = ()
    rccl_api: tuple[_Record, ...] = ()


class _Symbol(_Struct, frozen=True):
    kernel_id: int = 0
    kernel_name: str = ""
    group_segment_size: int = NONE
    arch_vgpr_count: int = 0
    accum_vgpr_count: int = 0
    sgpr_count: int = 0


class _Agent(_Struct, frozen=True):
    id: _Handle
    logical_node_type_id: int = 0
    name: str = ""
    product_name: str = ""
    cu_count: int = 0
    wave_front_size: int = 0


class _Domain(_Struct, frozen=True):
    kind: str
    operations: tuple[str, ...]


class _Message(_Struct, frozen=True):
    key: int
    value: str


class _Strings(_Struct, frozen=True):
    buffer_records: tuple[_Domain, ...] = ()
    marker_api: tuple[_Message, ...] = ()


class _Node(_Struct, frozen=True):
    hostname: str = ""


class _Metadata(_Struct, frozen=True):
    pid: int = 0
    command: tuple[str, ...] = ()
    node: _Node = _Node()


class _Run(_Struct, frozen=True):
    buffer_records: _Records
    metadata: _Metadata = _Metadata()
    agents: tuple[_Agent, ...] = ()
    kernel_symbols: tuple[_Symbol, ...] = ()
    strings: _Strings = _Strings()


class _File(_Struct, frozen=True):
    runs: tuple[_Run, ...] = msgspec.field(name="rocprofiler-sdk-tool")


def read_rocprof_json(source: Input, progress: Progress) -> Reading:
    text = bytearray()
    with source.open_text() as (file, share):
        while block := file.read(_BLOCK_BYTES):
            text += block.encode()
            progress(share() * _READING_SHARE)
    builder = Builder(source.path.name)
    try:
        runs = msgspec.json.decode(text, type=_File).runs
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError) or "truncated" in str(error):
            raise
        runs = msgspec.json.decode(mended(text.decode()), type=_File).runs
        builder.note("has malformed JSON. Its faulty values were mended or blanked.")
    del text
    for index, run in enumerate(runs):
        progress(1 - (1 - _READING_SHARE) / 2 * (1 - index / len(runs)))
        _add_run(builder, index, run)
    return builder.finish()


def _add_run(builder: Builder, process: int, run: _Run) -> None:
    about, records, details = run.metadata, run.buffer_records, builder.details
    name = common.program_name(" ".join(about.command)) or details.unnamed_process.name
    details.processes[process] = Process(about.pid, name, about.node.hostname)
    for agent in run.agents:
        figures = agent.product_name, agent.name, agent.cu_count, agent.wave_front_size
        details.devices[process, agent.id] = Device(NONE, agent.logical_node_type_id, *figures)
    symbols = {symbol.kernel_id: symbol for symbol in run.kernel_symbols}
    messages = {message.key: message.value for message in run.strings.marker_api}
    domains = run.strings.buffer_records

    def add(
        to: Records[Any], batch: Sequence[_Record], keys: Iterable[Any], describe: Callable[[Any], Any]
    ) -> None:
        links = [each.correlation_id.internal for each in batch]
        starts_ns, ends_ns = [each.start_timestamp for each in batch], [each.end_timestamp for each in batch]
        to.extend(keys, describe, starts_ns, ends_ns, links)

    def kernel(key: tuple[_Launch | None, _Handle | None]) -> Work:
        launch, stream = key
        if launch is None:
            raise ValueError("a kernel_dispatch record has no dispatch_info")
        symbol = symbols.get(launch.kernel_id) or _Symbol(kernel_name=f"kernel {launch.kernel_id}")
        return common.dispatch(
            symbol.kernel_name,
            process,
            (process, launch.agent_id),
            stream.handle if stream else f"queue {launch.queue_id.handle}",
            work_items=msgspec.structs.astuple(launch.grid_size),
            block=msgspec.structs.astuple(launch.workgroup_size),
            lds_bytes=launch.group_segment_size,
            static_lds_bytes=symbol.group_segment_size,
            scratch_bytes=launch.private_segment_size,
            registers=(symbol.arch_vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count),
            scope=process,
        )

    def copy(key: tuple[int, int, _Handle, _Handle, _Handle | None, int]) -> Work:
        kind, operation, source, target, stream, size = key
        lane = stream.handle if stream else "copies"
        text = domains[kind].operations[operation]
        return common.copy(text, process, (process, source), (process, target), lane, size, process)

    def call(key: tuple[int, int, int, str | None, bool, bytes]) -> Call | None:
        kind, operation, tid, message, is_instant, given = key
        domain = domains[kind].kind
        text = (message if domain.upper().startswith("MARKER") else None) or domains[kind].operations[
            operation
        ]
        arguments = {
            each.name: each.value for each in msgspec.json.decode(given or b"[]", type=list[_Argument])
        }
        return common.host_record(domain, text, process, tid, is_instant, arguments, process)

    # Only these calls' arguments are used, and those of others would make each call one of a kind.
    with_arguments = {
        (kind, operation)
        for kind, domain in enumerate(domains)
        for operation, function in enumerate(domain.operations)
        if function.startswith("nccl") or "alloc" in function.lower()
    }

    batch = records.kernel_dispatch
    add(builder.work, batch, ((each.dispatch_info, each.stream_id) for each in batch), kernel)
    batch = records.memory_copy
    copies = ((r.kind, r.operation, r.src_agent_id, r.dst_agent_id, r.stream_id, r.bytes) for r in batch)
    add(builder.work, batch, copies, copy)
    batch = records.hip_api + records.marker_api + records.rccl_api
    calls = (
        (
            r.kind,
            r.operation,
            r.thread_id,
            messages.get(r.correlation_id.internal),
            r.start_timestamp == r.end_timestamp,
            bytes(r.args) if (r.kind, r.operation) in with_arguments else b"",
        )
        for r in batch
    )
    add(builder.calls, batch, calls, call)
