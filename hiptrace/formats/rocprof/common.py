"""What rocprofv3's CSV, JSON and database have in common."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from pathlib import PurePosixPath

from hiptrace.formats.core.collectives import buffer_bytes, collective_named, data_type_named
from hiptrace.formats.core.records import Call, Exchange, Shape, Work, direction_in, in_blocks
from hiptrace.trace.catalog import NONE, Communicator, Resources
from hiptrace.trace.model import Direction, Kind


def dispatch(
    name: str,
    process: Hashable,
    agent: Hashable,
    stream: int | str,
    *,
    work_items: Shape,
    block: Shape,
    lds_bytes: int,
    static_lds_bytes: int = NONE,
    scratch_bytes: int,
    scope: Hashable,
    registers: tuple[int, int, int],
) -> Work:
    """registers are the architectural, accumulation and scalar counts. lds_bytes is static and dynamic."""
    vgprs, agprs, sgprs = registers
    counts = (vgprs + agprs, agprs, sgprs) if vgprs else (NONE, NONE, NONE)
    return Work(
        Kind.KERNEL,
        agent,
        stream,
        name,
        process,
        grid=in_blocks(work_items, block),
        block=block,
        shared_bytes=max(lds_bytes - max(static_lds_bytes, 0), 0),
        resources=Resources(NONE, "", *counts, static_lds_bytes, scratch_bytes),
        scope=scope,
    )


def copy(
    operation: str,
    process: Hashable,
    source: Hashable,
    target: Hashable,
    stream: int | str,
    size: int,
    scope: Hashable,
) -> Work:
    direction = direction_in(operation)
    agent = source if direction == Direction.DEVICE_TO_HOST else target
    return Work(Kind.COPY, agent, stream, process=process, bytes=size, direction=direction, scope=scope)


def host_record(
    domain: str,
    name: str,
    process: Hashable,
    tid: int,
    is_instant: bool,
    arguments: Mapping[str, str],
    scope: Hashable,
) -> Call | None:
    """None for the calls that HIP itself makes."""
    call, domain = Call(process, tid, name, scope=scope), domain.upper()
    if domain.startswith("MARKER"):
        return call._replace(kind=Kind.MARK if is_instant else Kind.RANGE)
    if domain.startswith("RCCL"):
        return _rccl_record(call, arguments)
    return None if domain.startswith("HSA") else call._replace(bytes=_figure(arguments, "size", default=0))


def _rccl_record(call: Call, arguments: Mapping[str, str]) -> Call:
    """The file knows a communicator only by its address, which tells neither its size nor its other ranks."""
    if not (name := collective_named(call.name)):
        return call._replace(kind=Kind.RANGE)
    count = _figure(arguments, "count", "sendcount", "recvcount", default=0)
    data_type = data_type_named(arguments.get("datatype", ""))
    communicator = Communicator(NONE, "", label=arguments.get("comm", ""))
    exchange = Exchange(
        name, communicator, data_type, count, _figure(arguments, "root", "peer", default=NONE)
    )
    return call._replace(
        kind=Kind.COLLECTIVE, bytes=buffer_bytes(name, count, data_type, NONE), exchange=exchange
    )


def _figure(arguments: Mapping[str, str], *names: str, default: int) -> int:
    return next((int(arguments[name]) for name in names if arguments.get(name, "").isdecimal()), default)


def program_name(command: str) -> str:
    """A trace holds a program's name, never its arguments."""
    return PurePosixPath(command.strip().partition(" ")[0]).name
