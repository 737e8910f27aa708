"""What an AMDGPU code object says of its kernels and variables."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from hiptrace.symbols.bundles import target_of
from hiptrace.symbols.image import OBJECT, CorruptError, ElfImage
from hiptrace.trace.catalog import NONE

_NOTE = struct.Struct("<III")  # bytes of owner, bytes of content, type
_METADATA_NOTE = (b"AMDGPU\0", 32)
_ISA_NAME_NOTE = (b"AMD\0", 11)
_MAX_NOTES = 4096
_VERSION_2_KERNEL = 10
_VERSION_2_FIGURES = struct.Struct("<60xII16xHH15xB")  # scratch, LDS, SGPRs, VGPRs, log2 of the wave size
_COMPILER_OBJECTS = ("__hip_cuid_", "__oclc_", "_ZN17__HIP_Coordinates", "_DYNAMIC", "llvm.")


@dataclass(frozen=True, slots=True)
class KernelInfo:
    """The fields of catalog.Resources, less the name."""

    arch: str
    vgprs: int = NONE
    agprs: int = NONE
    sgprs: int = NONE
    lds_bytes: int = NONE
    scratch_bytes: int = NONE
    vgpr_spills: int = NONE
    sgpr_spills: int = NONE
    wave_size: int = NONE


class Kernel(msgspec.Struct, rename=lambda field: f".{field}", frozen=True, gc=False):
    """Decoding into these fields skips the lists of arguments, which are nine tenths of the metadata."""

    name: str
    vgpr_count: int = NONE
    agpr_count: int = NONE
    sgpr_count: int = NONE
    group_segment_fixed_size: int = NONE
    private_segment_fixed_size: int = NONE
    vgpr_spill_count: int = NONE
    sgpr_spill_count: int = NONE
    wavefront_size: int = NONE
    max_flat_workgroup_size: int = NONE

    def info(self, arch: str) -> KernelInfo:
        figures = msgspec.structs.astuple(self)[1:-1]
        return KernelInfo(arch, *(figure if 0 <= figure < 1 << 31 else NONE for figure in figures))


class _Metadata(msgspec.Struct, rename=lambda field: f"amdhsa.{field}"):
    kernels: list[Kernel] = []
    target: str = ""


_DECODER = msgspec.msgpack.Decoder(_Metadata)


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    size_bytes: int


def read_kernels(image: ElfImage) -> tuple[str, list[Kernel]]:
    """The target, such as "gfx90a:xnack-", if the metadata names it, and the kernels."""
    notes = next((section.data for section in image.iter_sections() if section.kind == "SHT_NOTE"), None)
    if notes is None:
        raise CorruptError("it has no metadata")
    target = ""
    kernels = []
    for kind, content in _iter_notes(notes):
        if kind == _METADATA_NOTE:  # There is one for each object file that was linked in.
            try:
                metadata = _DECODER.decode(content)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise CorruptError("its metadata is damaged") from error
            target = target_of(metadata.target) or target
            kernels += metadata.kernels
        elif kind == _ISA_NAME_NOTE:
            target = target_of(str(content, errors="replace").rstrip("\0"))
    is_version_2 = image.header.e_ident.EI_ABIVERSION == 0
    return target, list(_iter_version_2_kernels(image)) if is_version_2 and not kernels else kernels


def read_variables(image: ElfImage) -> list[Variable]:
    symbols = image.symbols
    sizes = {symbols.name(name): size for name, size in symbols.of_type(OBJECT)[["name", "size"]].tolist()}
    # A managed variable is a pointer under its own name, and its contents under this suffix.
    return [
        Variable(name, sizes.get(f"{name}.managed", size))
        for name, size in sizes.items()
        if not name.endswith((".kd", ".managed")) and not name.startswith(_COMPILER_OBJECTS)
    ]


def _iter_notes(notes: memoryview) -> Iterator[tuple[tuple[bytes, int], memoryview]]:
    position = 0
    for _ in range(_MAX_NOTES):
        if position + _NOTE.size > len(notes):
            return
        owner_bytes, content_bytes, kind = _NOTE.unpack_from(notes, position)
        owner = position + _NOTE.size
        content = owner + owner_bytes + -owner_bytes % 4
        position = content + content_bytes + -content_bytes % 4
        yield (bytes(notes[owner : owner + min(owner_bytes, 16)]), kind), notes[content:][:content_bytes]


def _iter_version_2_kernels(image: ElfImage) -> Iterator[Kernel]:
    """In the code objects of hcc's day, a record of figures stands at the head of each kernel's code."""
    for name, _, _, index, address, _ in image.symbols.of_type(_VERSION_2_KERNEL).tolist():
        section = image.section(index)
        record = section.data[address - section.address :][: _VERSION_2_FIGURES.size]
        if len(record) < _VERSION_2_FIGURES.size:
            raise CorruptError("a kernel lies outside its section")
        scratch, lds, sgprs, vgprs, wave_log2 = _VERSION_2_FIGURES.unpack(record)
        yield Kernel(
            image.symbols.name(name), vgprs, NONE, sgprs, lds, scratch, wavefront_size=1 << wave_log2
        )
