"""The libraries of a process and their exports, read from its memory, since their files may have changed."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from hiptrace.capture import processes
from hiptrace.capture.inject.errors import NotNowError, RefusalError
from hiptrace.capture.inject.memory import PAGE_BYTES, Memory

_AT_PHDR, _AT_BASE = 3, 7
_PT_DYNAMIC = 2
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_GNU_HASH = 0, 4, 5, 6, 10, 0x6FFFFEF5
_ELF_64_MAGIC = b"\x7fELF\x02"
_SYMBOL = struct.Struct("<IBxHQQ")  # name, binding and type, section, value, size
_TYPE_MASK, _STT_FUNC = 0xF, 2
_MAX_LIBRARIES, _MAX_DYNAMIC_ENTRIES = 1 << 16, 1 << 12


@dataclass(frozen=True)
class Library:
    memory: Memory
    path: str
    """Empty for the executable."""
    bias: int
    """What to add to a link-time address."""
    dynamic_address: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @cached_property
    def exports(self) -> dict[str, int]:
        return {name: address for name, address, _, _ in self._symbols}

    @property
    def functions(self) -> dict[str, int]:
        return {name: address for name, address, kind, _ in self._symbols if kind == _STT_FUNC}

    def end_of(self, name: str) -> int:
        return next((address + size for each, address, _, size in self._symbols if each == name), 0)

    @cached_property
    def _symbols(self) -> list[tuple[str, int, int, int]]:
        """The name, address, type and size of each that it defines."""
        entries = self._dynamic_entries()
        if not {_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ} <= entries.keys():
            return []
        strings = self.memory.read(self._address(entries[_DT_STRTAB]), entries[_DT_STRSZ]).decode("latin-1")
        table = self.memory.read(self._address(entries[_DT_SYMTAB]), self._count(entries) * _SYMBOL.size)
        return [
            (strings[start : strings.find("\0", start)], self.bias + value, info & _TYPE_MASK, size)
            for start, info, section, value, size in _SYMBOL.iter_unpack(table)
            if section
        ]

    def _address(self, value: int) -> int:
        """The loader makes the dynamic section's addresses absolute, unless that is read-only."""
        return value if value >= self.bias else value + self.bias

    def _dynamic_entries(self) -> dict[int, int]:
        entries = {}
        for index in range(_MAX_DYNAMIC_ENTRIES if self.dynamic_address else 0):
            tag, value = self.memory.unpack("<qQ", self.dynamic_address + 16 * index)
            if tag == _DT_NULL:
                break
            entries[tag] = value
        return entries

    def _count(self, entries: dict[int, int]) -> int:
        """Only the hash table tells how many symbols there are."""
        if _DT_HASH in entries:
            return int(self.memory.unpack("<2I", self._address(entries[_DT_HASH]))[1])
        if _DT_GNU_HASH not in entries:
            return 0
        table = self._address(entries[_DT_GNU_HASH])
        bucket_count, first_hashed, bloom_words = self.memory.unpack("<3I", table)
        buckets = table + 16 + 8 * bloom_words
        last: int = max(self.memory.unpack(f"<{bucket_count}I", buckets), default=0)
        if last < first_hashed:
            return 0
        # The lowest bit marks the end of a bucket's chain.
        while not self.memory.unpack("<I", buckets + 4 * (bucket_count + last - first_hashed))[0] & 1:
            last += 1
        return last + 1


def find_library_list(pid: int, memory: Memory) -> int:
    """The address of the dynamic loader's `_r_debug`."""
    vector = processes.read_proc(pid, "auxv")
    given = dict(struct.iter_unpack("<2Q", vector[: len(vector) // 16 * 16]))
    if not any(given.values()):
        raise NotNowError("it is still starting. Attach again.")
    # Without a base, the program is static or is the loader itself.
    base = given.get(_AT_BASE) or given.get(_AT_PHDR, 0) // PAGE_BYTES * PAGE_BYTES
    magic, headers_offset, header_count = memory.unpack("<5s27xQ16xH", base) if base else (b"", 0, 0)
    for index in range(header_count if magic == _ELF_64_MAGIC else 0):
        kind, address = memory.unpack("<I12xQ", base + headers_offset + 56 * index)
        if kind == _PT_DYNAMIC and (
            found := Library(memory, "", base, base + address).exports.get("_r_debug")
        ):
            return found
    raise RefusalError("it is not a 64-bit program that is dynamically linked with glibc. Link it so.")


@dataclass(frozen=True)
class LibraryList:
    libraries: list[Library]
    """In the order in which symbols are looked up."""
    loader_code_address: int
    is_settled: bool
    """False while libraries are being mapped or unmapped, as at the program's start."""

    @classmethod
    def read(cls, memory: Memory, address: int) -> LibraryList:
        link, loader_code_address, state = memory.unpack("<8x2Qi", address)
        libraries: list[Library] = []
        while link and len(libraries) < _MAX_LIBRARIES:
            bias, name_address, dynamic_address, link = memory.unpack("<4Q", link)
            path = os.fsdecode(memory.text(name_address)) if name_address else ""
            libraries.append(Library(memory, path, bias, dynamic_address))
        return cls(libraries, loader_code_address, bool(libraries) and not state)

    def named(self, *prefixes: str) -> list[Library]:
        return [library for library in self.libraries if library.name.startswith(prefixes)]

    def find(self, name: str, among: Iterable[Library] | None = None) -> int:
        """The definition that the program's own calls reach, or 0."""
        libraries = self.libraries if among is None else among
        return next((library.exports[name] for library in libraries if name in library.exports), 0)

    def hooks_library(self) -> Library | None:
        """It is preloaded, or was loaded from a memory file."""
        likely = (
            each for each in self.libraries if each.name == "libhiptrace.so" or each.path.startswith("/proc/")
        )
        return next((each for each in likely if "hiptrace_resident" in each.exports), None)

    def function(self, name: str) -> int:
        if not (address := self.find(name)):
            raise RefusalError(f"it has not loaded the library with {name}. Attach once it uses the GPU.")
        return address
