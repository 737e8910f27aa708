"""A Python code object of the traced process: its names, and the line of each instruction."""

from __future__ import annotations

import bisect
import contextlib
import struct
from collections.abc import Callable, Iterator
from functools import cached_property

from hiptrace.symbols.owners import python_file
from hiptrace.trace.catalog import Site, SiteKind

_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_NO_LINE_IN_3_10 = -128
_ONE_LINE, _NO_COLUMNS, _LONG, _NO_LOCATION = 10, 13, 14, 15


class PythonCode:
    def __init__(self, numbers: list[int], data: bytes, has_file: Callable[[str], bool]) -> None:
        """From the fact that hooks/stacks/python.c sends."""
        self._minor, self._first_line, self._first_traceable = numbers[1:4]
        name_bytes, name_width, file_bytes, file_width = numbers[4:8]
        self._name = _text(data[:name_bytes], name_width)
        self._file, self._owner = python_file(_text(data[name_bytes:][:file_bytes], file_width), has_file)
        self._line_table = data[name_bytes + file_bytes :]

    def site(self, position: int) -> Site | None:
        """None for a frame that the interpreter's own tracebacks leave out, since it has not begun."""
        if position < self._first_traceable:
            return None
        ends, lines = self._lines
        line = lines[bisect.bisect(ends, position)]
        line = line if 0 < line < 1 << 31 else 0
        return Site("", 0, self._name, self._file, line, SiteKind.PYTHON.value, self._owner.value)

    @cached_property
    def _lines(self) -> tuple[list[int], list[int]]:
        """The position at which each run of instructions ends, and the runs' lines with a 0 after them."""
        ends, lines, end, line = [], [], 0, self._first_line
        read = _runs_of_3_10 if self._minor == 10 else _runs
        with contextlib.suppress(IndexError, struct.error):
            for length, line_step in read(self._line_table):
                end, line = end + length, line + (line_step or 0)
                ends.append(end)
                lines.append(0 if line_step is None else line)
        return ends, [*lines, 0]


def _text(data: bytes, character_bytes: int) -> str:
    return data.decode(_ENCODINGS.get(character_bytes, "latin-1"), errors="replace")


def _runs_of_3_10(table: bytes) -> Iterator[tuple[int, int | None]]:
    for length_bytes, line_step in struct.iter_unpack("Bb", table):
        yield length_bytes // 2, None if line_step == _NO_LINE_IN_3_10 else line_step


def _runs(table: bytes) -> Iterator[tuple[int, int | None]]:
    """CPython's InternalDocs/code_objects.md has the format. Only an entry's first byte has bit 7."""
    for start, first in enumerate(table):
        if first < 0x80:
            continue
        form, length = first >> 3 & 15, (first & 7) + 1
        if form in (_NO_COLUMNS, _LONG):
            yield length, _signed_varint(table, start + 1)
        else:
            yield length, None if form == _NO_LOCATION else max(form - _ONE_LINE, 0)


def _signed_varint(table: bytes, start: int) -> int:
    value = 0
    for index in range(6):
        value |= (table[start + index] & 63) << 6 * index
        if not table[start + index] & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
