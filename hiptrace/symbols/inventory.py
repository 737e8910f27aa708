"""All the GPU code that a file holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hiptrace.symbols.bundles import Bundle, Container, iter_bundles
from hiptrace.symbols.code_object import Kernel, Variable, read_kernels, read_variables
from hiptrace.symbols.image import ELF_MAGIC, CorruptError, ElfImage, map_file
from hiptrace.trace.errors import HiptraceError

_OTHER_FORMATS = {
    b"BC\xc0\xde": "it is LLVM bitcode, which becomes machine code when it is linked or loaded",
    b"\x03\x02\x23\x07": "it is SPIR-V, which becomes machine code when it is loaded",
}


@dataclass(slots=True)
class EntryContents:
    id: str
    target: str
    size_bytes: int
    kernels: list[Kernel] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    problem: str = ""


@dataclass(slots=True)
class BundleContents:
    section: str
    offset: int
    """In its section."""
    compression: str = ""
    entries: list[EntryContents] = field(default_factory=list)
    problem: str = ""


@dataclass(slots=True)
class Inventory:
    bundles: list[BundleContents]
    """A code object on its own is listed as a bundle of one."""
    is_external: bool


def take_inventory(path: Path, is_wanted: Callable[[str], bool] = lambda target: True) -> Inventory:
    """Reads the code objects of the wanted targets, and lists the others."""
    try:
        container = Container.of(map_file(path))
    except OSError as error:
        raise HiptraceError(f"cannot read {path}: {error.strerror}. Give the path of a binary.") from error
    except CorruptError as error:
        raise HiptraceError(f"cannot inspect {path}: {error}. Give a whole binary built by hipcc.") from error
    bundles = [
        _read_bundle(BundleContents(section, offset, bundle.compression), bundle, is_wanted)
        for section, region in container.regions.items()
        for offset, bundle in iter_bundles(region)
    ]
    if container.code_object:
        entry = EntryContents("", "", len(container.code_object.data))
        _read_code(entry, container.code_object.data)
        bundles.append(BundleContents("", 0, entries=[entry]))
    if not bundles and not container.is_external:
        raise HiptraceError(f"{path} {_why_empty(container)}")
    return Inventory(bundles, container.is_external)


def _why_empty(container: Container) -> str:
    if container.has_cuda:
        return "holds code for NVIDIA GPUs, which `cuobjdump -res-usage` lists."
    if container.has_unlinked_code:
        return "holds GPU code that is not linked yet (-fgpu-rdc). Inspect the program that it goes into."
    return "holds no GPU code. If its kernels are in a library, inspect that: `ldd` lists them."


def _read_bundle(
    contents: BundleContents, bundle: Bundle, is_wanted: Callable[[str], bool]
) -> BundleContents:
    try:
        entries, read = bundle.open()
    except CorruptError as error:
        contents.problem = str(error)
        return contents
    for entry in entries:
        listed = EntryContents(entry.id, entry.target, entry.size)
        contents.entries.append(listed)
        if entry.target and entry.size and is_wanted(entry.target):
            try:
                _read_code(listed, read(entry.offset, entry.size))
            except CorruptError as error:
                listed.problem = str(error)
    return contents


def _read_code(entry: EntryContents, code: memoryview) -> None:
    if problem := _OTHER_FORMATS.get(bytes(code[: len(ELF_MAGIC)])):
        entry.problem = problem
        return
    try:
        image = ElfImage(code)
        target, entry.kernels = read_kernels(image)
        entry.target = entry.target or target
        entry.variables = read_variables(image)
    except CorruptError as error:
        entry.problem = str(error)
