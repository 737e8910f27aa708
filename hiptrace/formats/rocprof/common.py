"""What rocprofv3's CSV, JSON and database have in common."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import PurePosixPath

from hiptrace.formats.core.records import Call, Shape, Work, direction_in, in_blocks
from hiptrace.trace.catalog import NONE, Resources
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
    )


def copy(
    operation: str, process: Hashable, source: Hashable, target: Hashable, stream: int | str, size: int
) -> Work:
    direction = direction_in(operation)
    agent = source if direction == Direction.DEVICE_TO_HOST else target
    return Work(Kind.COPY, agent, stream, process=process, bytes=size, direction=direction)


def host_record(domain: str, name: str, process: Hashable, tid: int, is_instant: bool) -> Call:
    if not domain.upper().startswith("MARKER"):
        return Call(process, tid, name)
    return Call(process, tid, name, Kind.MARK if is_instant else Kind.RANGE)


def program_name(command: str) -> str:
    """A trace holds a program's name, never its arguments."""
    return PurePosixPath(command.strip().partition(" ")[0]).name
