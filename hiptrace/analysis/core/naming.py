"""What to call the processes, devices, streams and launch shapes of a trace."""

from __future__ import annotations

from typing import Any

from hiptrace.trace.catalog import NONE, Catalog, Name

_UNKNOWN = Name.plain("(unknown)")


def name_of(catalog: Catalog, index: int) -> Name:
    return _UNKNOWN if index == NONE else catalog.names[index]


def process_label(catalog: Catalog, index: int) -> str:
    if index == NONE:
        return "unknown process"
    process = catalog.processes[index]
    is_remote = process.host and process.host != catalog.processes[0].host
    details = ([f"rank {process.rank}"] if process.rank != NONE else []) + [f"pid {process.pid}"]
    return f"{process.name} ({', '.join(details)}{f' on {process.host}' if is_remote else ''})".lstrip()


def device_label(catalog: Catalog, index: int) -> str:
    if index == NONE:
        return "unknown GPU"
    device = catalog.devices[index]
    owner = f" of {process_label(catalog, device.process)}" if len(catalog.processes) > 1 else ""
    return f"GPU {device.ordinal}{owner}"


def gpu_label(catalog: Catalog, gpu: int) -> str:
    """For figures of the whole GPU that a device stands for."""
    users = [] if gpu == NONE else catalog.processes_on(gpu)
    if len(users) < 2:
        return device_label(catalog, gpu)
    pair = " and ".join(process_label(catalog, each) for each in users[:2])
    names = pair if len(users) == 2 else f"{len(users)} processes"
    return f"GPU {catalog.devices[gpu].ordinal} shared by {names}"


def memory_label(catalog: Catalog, gpu: int) -> str:
    return "pinned host" if gpu == NONE else gpu_label(catalog, gpu)


def stream_label(catalog: Catalog, index: int) -> str:
    if index == NONE:
        return "unknown stream"
    stream = catalog.streams[index]
    label = "null stream" if stream.is_null else f"stream {stream.number}"
    label += f" ({stream.name})" if stream.name else ""
    return f"{label} on {device_label(catalog, stream.device)}" if len(catalog.devices) > 1 else label


def shape_label(op: Any) -> str:
    """An op's grid, block and dynamic shared memory, as a launch spells them."""

    def extent(prefix: str) -> str:
        sizes = [str(op[f"{prefix}_{axis}"]) for axis in "xyz"]
        return "x".join(sizes).removesuffix("x1").removesuffix("x1") if op[f"{prefix}_x"] else "?"

    shared = f", {op['shared_bytes']}" if op["shared_bytes"] else ""
    return f"<<<{extent('grid')}, {extent('block')}{shared}>>>"
