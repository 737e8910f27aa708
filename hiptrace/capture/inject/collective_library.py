"""Finds RCCL's or NCCL's functions in a process: in their own library, or linked into another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from hiptrace.capture import processes
from hiptrace.capture.inject.libraries import Library, LibraryList
from hiptrace.capture.inject.memory import PAGE_BYTES

_OWN_LIBRARIES = ("librccl", "libnccl")
_HOST_LIBRARIES = ("libtorch_cuda.", "libtorch_hip.")
_COLLECTIVES = (
    *("AllReduce", "AllGather", "ReduceScatter", "AlltoAll", "Broadcast", "Reduce", "Gather", "Scatter"),
)
_OF_COMMUNICATORS = (
    *("InitRank", "InitRankConfig", "InitRankScalable", "InitAll", "Split", "Shrink", "Grow", "Finalize"),
    *("Destroy", "Abort", "GetAsyncError", "Count", "UserRank", "CuDevice"),
)
FUNCTIONS = (
    *(f"nccl{name}{form}" for name in _COLLECTIVES for form in ("", "Config")),
    *(f"ncclComm{name}" for name in _OF_COMMUNICATORS),
    *("ncclBcast", "ncclSend", "ncclRecv", "ncclGroupStart", "ncclGroupEnd", "ncclGroupSimulateEnd"),
    *("ncclAllReduceWithBias", "ncclAllToAll", "ncclAllToAllv", "ncclAlltoAllv"),
)
"""Those that hooks/platforms/nccl.c names. A test holds the two together."""


def candidates(libraries: LibraryList) -> list[Library]:
    return libraries.named(*_OWN_LIBRARIES, *_HOST_LIBRARIES)


def copies(pid: int, libraries: LibraryList) -> Iterator[tuple[Library, dict[str, int]]]:
    """Each binary that has the library's functions, with their addresses."""
    exporters = (libraries.libraries[0], *libraries.named(*_OWN_LIBRARIES))
    found = [(library, _exported(library)) for library in exporters]
    # PyTorch's symbols take long to read, and it has no copy of its own where it links the shared one.
    if not any(_is_library(functions) for _, functions in found):
        for library in libraries.named(*_HOST_LIBRARIES):
            exported = _exported(library)
            found.append((library, exported if _is_library(exported) else _hidden(pid, library)))
    return ((library, functions) for library, functions in found if _is_library(functions))


def _is_library(functions: dict[str, int]) -> bool:
    """A plugin or a program may have a function or two with such a name, and other arguments."""
    return {"ncclAllReduce", "ncclGroupEnd", "ncclCommCount"} <= functions.keys()


def _exported(library: Library) -> dict[str, int]:
    functions = library.functions
    return {name: functions[name] for name in FUNCTIONS if name in functions}


def _hidden(pid: int, library: Library) -> dict[str, int]:
    """From the symbols in its file, unless that was stripped or has been replaced."""
    from hiptrace.symbols.elf import find_functions

    path = (
        processes.folder_of(pid)
        / ("root" if library.path.startswith("/") else "cwd")
        / library.path.lstrip("/")
    )
    # The first page holds the build id and the size of every segment.
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(PAGE_BYTES) == library.memory.read(library.bias, PAGE_BYTES):
            return {name: library.bias + address for name, address in find_functions(path, FUNCTIONS).items()}
    return {}
