"""Finds code objects: in a host binary, in clang's offload bundles, plain or compressed, or on their own."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from hiptrace.symbols.compression import Inflater
from hiptrace.symbols.image import ELF_MAGIC, CorruptError, ElfImage

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
_SECTIONS = (".hip_fatbin", ".kernel")
_UNLINKED_SECTIONS = (PLAIN_MAGIC.decode(), ".llvm.offloading")
_MAX_ENTRIES = 1024
_MAX_ID_BYTES = 1024
_MAX_DAMAGED_BUNDLES = 1000

_START = re.compile(PLAIN_MAGIC + rb"|CCOB.\0[\0\1]\0", re.DOTALL)
_PADDING = re.compile(rb"\0*")
_OPENING = struct.Struct("<24sQ")  # magic, entries
_ENTRY = struct.Struct("<QQQ")  # offset, size, length of the id that follows
_COMPRESSED = struct.Struct("<4sHH")  # magic, version, method
_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}  # [total,] unpacked
_METHODS = ("zlib", "zstd")
_INNER_MAGIC_BYTES = 32  # The packed data may open with the plain bundle's magic, left as it was.
_ELF_EXTENT = struct.Struct("<4s36xQ10xHH")  # magic, then the offset, entry size and length of the sections
_WRAPPER = struct.Struct("<I20x")
_EXTERNAL_MAGIC = 0x4B504948  # "HIPK"
_TARGET = re.compile(r"-((?:gfx|sm_|amdgcnspirv).*)")
_GENERIC_TARGETS = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9[45]\d",
    "gfx10-1-generic": r"gfx101\d",
    "gfx10-3-generic": r"gfx103\d",
    "gfx11-generic": r"gfx11\d\d",
    "gfx12-generic": r"gfx120\d",
}

Read = Callable[[int, int], memoryview]


def target_of(identifier: str) -> str:
    """Such as "gfx90a:xnack-" for "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-". The host's entry has none."""
    match = _TARGET.search(identifier)
    return match[1] if match else ""


def fits(target: str, arch: str) -> bool:
    """Whether code for the target runs on a GPU such as "gfx90a", leaving features like xnack aside."""
    processor = target.partition(":")[0]
    family = _GENERIC_TARGETS.get(processor)
    return processor == arch or bool(family and re.fullmatch(family, arch))


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    offset: int
    size: int

    @property
    def target(self) -> str:
        return target_of(self.id)


@dataclass(frozen=True, slots=True)
class Bundle:
    data: memoryview
    """Past the header, if it is compressed."""
    compression: str = ""
    problem: str = ""

    def open(self) -> tuple[list[Entry], Read]:
        """Its entries, and a function that reads (offset, size), to be called in the entries' order."""
        if self.problem:
            raise CorruptError(self.problem)
        read = (
            Inflater(self.data, is_zstd=self.compression == "zstd").read if self.compression else self._read
        )
        magic, count = _OPENING.unpack(read(0, _OPENING.size))
        if magic != PLAIN_MAGIC or count > _MAX_ENTRIES:
            raise CorruptError("its header is damaged")
        entries = []
        position = _OPENING.size
        for _ in range(count):
            offset, size, id_bytes = _ENTRY.unpack(read(position, _ENTRY.size))
            if id_bytes > _MAX_ID_BYTES:
                raise CorruptError("its list of entries is damaged")
            identifier = str(read(position + _ENTRY.size, id_bytes), errors="replace")
            entries.append(Entry(identifier, offset, size))
            position += _ENTRY.size + id_bytes
        return sorted(entries, key=lambda entry: entry.offset), read

    def _read(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.data):
            raise CorruptError("it is cut short")
        return self.data[offset : offset + size]


@dataclass(frozen=True, slots=True)
class Container:
    """Where a file or a loaded module keeps its GPU code."""

    regions: dict[str, memoryview] = field(default_factory=dict)
    """Runs of bundles, by section name."""
    code_object: ElfImage | None = None
    """Set where the whole is one code object."""
    is_external: bool = False
    """It refers to code in separate .kpack archives."""
    has_cuda: bool = False
    has_unlinked_code: bool = False

    @classmethod
    def of(cls, data: memoryview) -> Container:
        if bytes(data[: len(PLAIN_MAGIC)]).startswith((PLAIN_MAGIC, COMPRESSED_MAGIC)):
            return cls({"": data})
        if data[: len(ELF_MAGIC)] != ELF_MAGIC:
            raise CorruptError("it is not an ELF program, library or code object, nor an offload bundle")
        image = ElfImage(data)
        if image.header.e_machine == "EM_AMDGPU":
            return cls(code_object=image)
        sections = image.sections
        wrappers = sections[".hipFatBinSegment"].data if ".hipFatBinSegment" in sections else data[:0]
        whole_wrappers = wrappers[: len(wrappers) - len(wrappers) % _WRAPPER.size]
        return cls(
            {name: sections[name].data for name in _SECTIONS if name in sections},
            is_external=(_EXTERNAL_MAGIC,) in _WRAPPER.iter_unpack(whole_wrappers),
            has_cuda=".nv_fatbin" in sections or image.header.e_machine == "EM_CUDA",
            has_unlinked_code=any(name.startswith(_UNLINKED_SECTIONS) for name in sections),
        )


def iter_bundles(region: memoryview) -> Iterator[tuple[int, Bundle]]:
    """Each bundle with its offset. One follows another, as the linker laid them, with zeros between."""
    position = damaged = 0
    while damaged < _MAX_DAMAGED_BUNDLES:
        padding = _PADDING.match(region, position)
        position = padding.end() if padding else position
        if position >= len(region):
            return
        try:
            bundle, size = _bundle_at(region[position:])
        except CorruptError as error:
            size = _distance_to_next(region[position:])
            bundle = Bundle(region[position : position + size], problem=str(error))
            damaged += 1
        yield position, bundle
        position += size


def _bundle_at(data: memoryview) -> tuple[Bundle, int]:
    """The bundle that the data opens with, and its size. A wrong size must not hide the bundles after it."""
    if data[: len(COMPRESSED_MAGIC)] == COMPRESSED_MAGIC:
        return _compressed_bundle_at(data)
    entries, _ = Bundle(data).open()
    size = _OPENING.size + sum(_ENTRY.size + len(entry.id) for entry in entries)
    last = max(entries, key=lambda entry: entry.offset + entry.size, default=Entry("", 0, 0))
    size = max(size, last.offset + last.size)
    # Searching reads every byte, so it is spared where the last code object confirms its own size.
    if size > len(data) or not _is_whole_elf(data[last.offset : size]):
        size = _distance_to_next(data[:size])
    return Bundle(data[:size]), size


def _is_whole_elf(data: memoryview) -> bool:
    if len(data) < _ELF_EXTENT.size:
        return False
    magic, table_offset, section_bytes, sections = _ELF_EXTENT.unpack_from(data)
    return bool(magic == ELF_MAGIC and table_offset + section_bytes * sections == len(data))


def _compressed_bundle_at(data: memoryview) -> tuple[Bundle, int]:
    try:
        _, version, method = _COMPRESSED.unpack_from(data)
        if version not in _SIZES or method >= len(_METHODS):
            raise CorruptError(f"its compression (version {version}, method {method}) is unknown to hiptrace")
        *total, _ = _SIZES[version].unpack_from(data, _COMPRESSED.size)
    except struct.error as error:
        raise CorruptError("it is cut short") from error
    start = _COMPRESSED.size + _SIZES[version].size
    claimed = data[: total[0]] if total and total[0] > start else data
    size = _distance_to_next(claimed, start + _INNER_MAGIC_BYTES)
    return Bundle(data[start:size], _METHODS[method]), size


def _distance_to_next(data: memoryview, least: int = 1) -> int:
    match = _START.search(data, least)
    return match.start() if match else len(data)
