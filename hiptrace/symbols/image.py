"""The sections and symbols of a 64-bit little-endian ELF image, which may be cut short or corrupt."""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from elftools.elf.structs import ELFStructs

ELF_MAGIC = b"\x7fELF"
_ELF64_LITTLE_ENDIAN = ELF_MAGIC + b"\x02\x01"
_HEADER_BYTES = 64
_MAX_NAME_BYTES = 1 << 16
_SHF_COMPRESSED, _PF_X = 0x800, 1

OBJECT, FUNCTION = 1, 2
# pyelftools takes seconds over the symbols of a large library, so numpy reads that one table.
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)


class CorruptError(Exception):
    """Its text says what is wrong, as a clause."""


def map_file(path: Path) -> memoryview:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would wait for its writer.
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "Not a regular file")
        return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if status.st_size else b"")
    finally:
        os.close(descriptor)


def cached_by_file[Parsed](parse: Callable[[memoryview], Parsed]) -> Callable[[Path], Parsed]:
    """Keeps what was parsed from the latest files, for as long as each stays unchanged."""

    @lru_cache(maxsize=32)
    def parse_version(path: Path, *version: int) -> Parsed:
        return parse(map_file(path))

    def parse_file(path: Path) -> Parsed:
        status = path.stat()
        return parse_version(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)

    return parse_file


def text_at(strings: memoryview, offset: int) -> str:
    text, ended, _ = bytes(strings[offset : offset + 256]).partition(b"\0")
    if not ended:
        text = bytes(strings[offset : offset + _MAX_NAME_BYTES]).partition(b"\0")[0]
    return text.decode(errors="replace")


@cache
def _structs() -> Any:
    # Shared, as ELFFile would build them anew for each of a library's thousands of code objects.
    structs = ELFStructs(little_endian=True, elfclass=64)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


@dataclass(frozen=True, slots=True)
class Section:
    name_offset: int
    kind: str
    address: int
    link: int
    is_compressed: bool
    data: memoryview
    """As much of it as the image holds."""


@dataclass(frozen=True, slots=True)
class LoadedSegment:
    address: int
    end_address: int
    offset: int
    is_code: bool


class Symbols:
    """The symbols that an image defines."""

    def __init__(self, table: memoryview, strings: memoryview) -> None:
        rows = np.frombuffer(table, _SYMBOL, len(table) // _SYMBOL.itemsize)
        self._rows = rows.compress((rows["section"] != 0) & (rows["name"] != 0))
        self.strings = strings

    def of_type(self, *types: int) -> np.ndarray:
        return self._rows.compress(np.isin(self._rows["info"] & 0xF, types))

    def name(self, offset: int) -> str:
        return text_at(self.strings, int(offset))

    def covering(self, address: int) -> Iterator[tuple[int, str]]:
        """The start and name of the function or object that an address lies in, then of its aliases."""
        starts, rows = self._by_address
        end = int(starts.searchsorted(np.uint64(address), "right")) if 0 <= address < 1 << 64 else 0
        if end:
            for name, _, _, _, start, size in rows[starts.searchsorted(starts[end - 1]) : end].tolist():
                if address < start + max(size, 1):
                    yield start, self.name(name)

    @cached_property
    def _by_address(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.of_type(OBJECT, FUNCTION)
        rows = rows.take(rows["value"].argsort(kind="stable"))
        return rows["value"].copy(), rows


class ElfImage:
    def __init__(self, data: memoryview) -> None:
        if data[: len(_ELF64_LITTLE_ENDIAN)] != _ELF64_LITTLE_ENDIAN or len(data) < _HEADER_BYTES:
            raise CorruptError("it is not a 64-bit little-endian ELF image")
        self.data = data
        self.header = _structs().Elf_Ehdr.parse(bytes(data[:_HEADER_BYTES]))
        if self.header.e_shoff + self.header.e_shnum * _HEADER_BYTES > len(data):
            raise CorruptError("it ends before its table of sections")

    def section(self, index: int) -> Section:
        if index >= self.header.e_shnum:
            raise CorruptError("it refers to a section that it lacks")
        offset = self.header.e_shoff + index * _HEADER_BYTES
        header = _structs().Elf_Shdr.parse(bytes(self.data[offset : offset + _HEADER_BYTES]))
        size = 0 if header.sh_type == "SHT_NOBITS" else header.sh_size
        data = self.data[header.sh_offset : header.sh_offset + size]
        is_compressed = bool(header.sh_flags & _SHF_COMPRESSED)
        return Section(header.sh_name, header.sh_type, header.sh_addr, header.sh_link, is_compressed, data)

    def iter_sections(self) -> Iterator[Section]:
        return map(self.section, range(1, self.header.e_shnum))

    @cached_property
    def sections(self) -> dict[str, Section]:
        if not self.header.e_shnum:
            return {}
        names = self.section(self.header.e_shstrndx).data
        return {text_at(names, section.name_offset): section for section in self.iter_sections()}

    @cached_property
    def loaded_segments(self) -> list[LoadedSegment]:
        """In order of address."""
        first, size = self.header.e_phoff, _structs().Elf_Phdr.sizeof()
        end = first + self.header.e_phnum * size
        if end > len(self.data):
            raise CorruptError("it ends before its table of segments")
        headers = (
            _structs().Elf_Phdr.parse(bytes(self.data[at : at + size])) for at in range(first, end, size)
        )
        return [
            LoadedSegment(
                each.p_vaddr, each.p_vaddr + each.p_memsz, each.p_offset, bool(each.p_flags & _PF_X)
            )
            for each in headers
            if each.p_type == "PT_LOAD"
        ]

    @cached_property
    def symbols(self) -> Symbols:
        """From the full table, or from the dynamic one that is left in a stripped file."""
        table = self.sections.get(".symtab") or self.sections.get(".dynsym")
        if table is None:
            return Symbols(self.data[:0], self.data[:0])
        return Symbols(table.data, self.section(table.link).data)


open_elf = cached_by_file(ElfImage)
