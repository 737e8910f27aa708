"""From an address to its source line, through every level of inlining, reading one compile unit."""

from __future__ import annotations

import bisect
import inspect
import io
import itertools
import re
import struct
import time
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo
from elftools.dwarf.lineprogram import LineProgram
from elftools.dwarf.ranges import BaseAddressEntry

from hiptrace.symbols.compression import Inflater
from hiptrace.symbols.image import ElfImage, Section
from hiptrace.symbols.scopes import Scope, read_functions

_SECTIONS = (
    "info",
    "abbrev",
    "line",
    "str",
    "line_str",
    "str_offsets",
    "addr",
    "ranges",
    "rnglists",
    "loclists",
)
_COMPRESSION_HEADER = struct.Struct("<I4xQ8x")  # method, unpacked bytes
_ELFCOMPRESS_ZSTD = 2
_MAX_REFERENCE_HOPS = 8

# Every run of code opens its rows with DW_LNE_set_address, in all versions and from all compilers. That makes
# an index of units where .debug_aranges is absent, as it is with clang, at the speed of a text search.
_SET_ADDRESS = b"\0\x09\x02"
_RUN_START = re.compile(_SET_ADDRESS + rb"(?=.{5}\0\0\0)", re.DOTALL)
# DW_LNE_end_sequence, where at most a file, a column and flags are set before the next run's address.
_RUN_END = re.compile(
    rb"\0\x01\x01(?=(?:[\x04\x05][\x80-\xff]{0,4}[\0-\x7f]|[\x06\x0a]){0,4}" + _SET_ADDRESS + b")"
)


@dataclass(frozen=True, slots=True)
class Frame:
    function: str
    """Mangled where the compiler gave that."""
    file: str
    line: int


class _Clock:
    deadline_s = 0.0

    def check(self) -> None:
        if time.monotonic() > self.deadline_s:
            raise TimeoutError


class _Window(io.RawIOBase):
    """A section as a file that is never copied whole, and that stops its reader when time is up."""

    def __init__(self, data: memoryview, clock: _Clock) -> None:
        self._data = data
        self._clock = clock
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._clock.check()
        chunk = self._data[self._position : self._position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)


def _contents(section: Section) -> memoryview:
    if not section.is_compressed:
        return section.data
    method, size = _COMPRESSION_HEADER.unpack_from(section.data)
    return Inflater(section.data[_COMPRESSION_HEADER.size :], is_zstd=method == _ELFCOMPRESS_ZSTD).read(
        0, size
    )


class DebugInfo:
    """Corrupt input makes pyelftools, and so this class, raise errors of any kind."""

    def __init__(self, image: ElfImage) -> None:
        self._clock = _Clock()
        names = [name for name in (f".debug_{each}" for each in _SECTIONS) if name in image.sections]
        self._sections = {name: _contents(image.sections[name]) for name in names}
        # Its releases differ in which sections they want to be told are absent.
        arguments: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
        for name, data in self._sections.items():
            stream = io.BufferedReader(_Window(data, self._clock))
            arguments[f"{name[1:]}_sec"] = DebugSectionDescriptor(stream, name, 0, len(data), 0)
        arguments["config"] = DwarfConfig(little_endian=True, machine_arch="x64", default_address_size=8)
        self._dwarf: Any = DWARFInfo(**arguments)
        self._unit_at = lru_cache(maxsize=256)(self._read_unit)

    def frames(self, address: int, deadline_s: float) -> list[Frame]:
        """The function that holds the address, then each one inlined there, with the line reached in each."""
        self._clock.deadline_s = deadline_s
        addresses, positions = self._runs
        run = int(addresses.searchsorted(np.uint64(address), "right")) - 1
        if run < 0:
            return []
        position = int(positions[run])
        index = bisect.bisect(self._units, position, key=_line_table_offset) - 1
        return self._unit_at(index).frames(address, position) if index >= 0 else []

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each run of code starts, in order, and where .debug_line tells of it."""
        lines = self._sections[".debug_line"]
        positions = np.fromiter(map(re.Match.end, _RUN_START.finditer(lines)), np.int64)
        addresses = np.ndarray(len(lines) - 7, "<u8", lines, strides=(1,))[positions]
        # Code that the linker dropped is at 0. Of several copies of an inline function it kept the first.
        kept = addresses > 0
        addresses, first = np.unique(addresses[kept], return_index=True)
        return addresses, positions[kept][first]

    @cached_property
    def _units(self) -> list[Any]:
        """In link order, which is also that of their line tables."""
        return [unit for unit in self._dwarf.iter_CUs() if unit.header.get("unit_type") != "DW_UT_type"]

    def _read_unit(self, index: int) -> _Unit:
        return _Unit(self._units[index], self._sections, self._clock)


def _line_table_offset(unit: Any) -> int:
    return int(_value(unit.get_top_DIE(), "stmt_list", 0))


def _value(entry: Any, name: str, default: Any = None) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return default if attribute is None else attribute.value


class _Unit:
    def __init__(self, unit: Any, sections: dict[str, memoryview], clock: _Clock) -> None:
        self._unit = unit
        self._clock = clock
        self._functions = read_functions(unit, sections[".debug_info"], clock.check)
        self._program = program = unit.dwarfinfo.line_program_for_CU(unit)
        start, end = program.program_start_offset, program.program_end_offset
        run_ends = map(re.Match.end, _RUN_END.finditer(sections[".debug_line"], start, end))
        self._run_bounds = [start, *run_ends, end]
        self._rows = lru_cache(maxsize=64)(self._read_rows)

    def frames(self, address: int, position: int) -> list[Frame]:
        entries = []
        scopes = self._functions
        while scope := next((each for each in scopes if self._holds(each, address)), None):
            entries.append(self._unit.get_DIE_from_refaddr(scope.offset))
            scopes = scope.inlined
        run = bisect.bisect(self._run_bounds, position) - 1
        rows = self._rows(run) if 0 <= run < len(self._run_bounds) - 1 else []
        row = bisect.bisect(rows, address, key=lambda row: row[0]) - 1
        if row < 0 or address >= rows[row][1]:
            return []
        places = [(_value(entry, "call_file", -1), _value(entry, "call_line", 0)) for entry in entries[1:]]
        return [
            Frame(_name(entry) if entry else "", self._file(file), line)
            for entry, (file, line) in itertools.zip_longest(entries, [*places, rows[row][2:]])
        ]

    def _read_rows(self, run: int) -> list[tuple[int, int, int, int]]:
        """Start address, end address, file and line."""
        whole = self._program
        part = LineProgram(whole.header, whole.stream, whole.structs, *self._run_bounds[run : run + 2])
        states = [entry.state for entry in part.get_entries() if entry.state]
        return sorted(
            (state.address, following.address, state.file, state.line)
            for state, following in itertools.pairwise(states)
            if not state.end_sequence and state.address < following.address
        )

    def _holds(self, scope: Scope, address: int) -> bool:
        if scope.ranges is None:
            self._clock.check()
            scope.ranges = self._ranges(self._unit.get_DIE_from_refaddr(scope.offset))
        return any(0 < start <= address < end for start, end in scope.ranges)

    def _ranges(self, entry: Any) -> list[tuple[int, int]]:
        if high := entry.attributes.get("DW_AT_high_pc"):
            low = _value(entry, "low_pc")
            return [(low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value)]
        if (offset := _value(entry, "ranges")) is None:
            return []
        base = _value(self._unit.get_top_DIE(), "low_pc", 0)
        ranges = []
        for each in self._unit.dwarfinfo.range_lists().get_range_list_at_offset(offset, self._unit):
            if isinstance(each, BaseAddressEntry):
                base = each.base_address
            else:
                origin = 0 if each.is_absolute else base
                ranges.append((origin + each.begin_offset, origin + each.end_offset))
        return ranges

    def _file(self, number: int) -> str:
        header = self._program.header
        first = 0 if header.version >= 5 else 1
        if not 0 <= number - first < len(header.file_entry):
            return ""
        file = header.file_entry[number - first]
        folder = header.include_directory[file.dir_index - first] if file.dir_index >= first else b"."
        return str(b"/".join((folder, file.name)), errors="replace")


def _name(entry: Any) -> str:
    """An inlined or out-of-line copy of a function has no name of its own, but refers to what has."""
    name = b""
    for _ in range(_MAX_REFERENCE_HOPS):
        if linkage_name := _value(entry, "linkage_name") or _value(entry, "MIPS_linkage_name"):
            return str(linkage_name, errors="replace")
        name = name or _value(entry, "name", b"")
        links = [
            link for link in ("DW_AT_abstract_origin", "DW_AT_specification") if link in entry.attributes
        ]
        if not links:
            break
        entry = entry.get_DIE_from_attribute(links[0])
    return str(name, errors="replace")
