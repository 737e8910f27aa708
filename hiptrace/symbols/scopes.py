"""The functions of a compile unit and what was inlined into them, found by stepping over all other entries.

Nearly all of a C++ unit describes types, and pyelftools would take a hundred times as long to get past it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_CHECK_EVERY_BYTES = 1 << 16

# Steps that are not a count of bytes.
_NUMBER, _COUNTED_BY_NUMBER, _STRING, _COUNTED_BY_1, _COUNTED_BY_2, _COUNTED_BY_4 = range(-1, -7, -1)
_COUNT_BYTES = {_COUNTED_BY_1: 1, _COUNTED_BY_2: 2, _COUNTED_BY_4: 4}
_VARYING_FORMS = {
    "DW_FORM_string": _STRING,
    "DW_FORM_block1": _COUNTED_BY_1,
    "DW_FORM_block2": _COUNTED_BY_2,
    "DW_FORM_block4": _COUNTED_BY_4,
    **{f"DW_FORM_{form}": _COUNTED_BY_NUMBER for form in ("block", "exprloc")},
    **{f"DW_FORM_{form}": _NUMBER for form in ("udata", "sdata", "ref_udata", "strx", "addrx")},
    **{f"DW_FORM_{form}": _NUMBER for form in ("loclistx", "rnglistx")},
}


@dataclass(slots=True)
class Scope:
    offset: int
    """Of its entry in .debug_info."""
    inlined: list[Scope] = field(default_factory=list)
    ranges: list[tuple[int, int]] | None = None
    """Left for whoever needs them to fill in."""


def _layout(unit: Any, code: int) -> tuple[list[int], bool, str]:
    """How to step over an entry, whether it has children, and its tag if it has code."""
    abbreviation = unit.get_abbrev_table().get_abbrev(code)
    steps: list[int] = []
    tag = ""
    for name, form in abbreviation.iter_attr_specs():
        if name in ("DW_AT_low_pc", "DW_AT_ranges"):
            tag = abbreviation["tag"]
        if form == "DW_FORM_implicit_const":
            continue
        step = _VARYING_FORMS.get(form) or unit.structs.Dwarf_dw_form[form].sizeof()
        if steps and steps[-1] >= 0 and step >= 0:
            steps[-1] += step
        else:
            steps.append(step)
    return steps, abbreviation.has_children(), tag


def _number(data: bytes, position: int) -> tuple[int, int]:
    """An unsigned LEB128, and the position after it."""
    value = 0
    for shift in range(0, 133, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value, position


def read_functions(unit: Any, debug_info: memoryview, check_time: Callable[[], None]) -> list[Scope]:
    data = bytes(debug_info[unit.cu_die_offset : unit.cu_offset + unit.size])
    layouts: dict[int, tuple[list[int], bool, str]] = {}
    functions: list[Scope] = []
    enclosing: list[list[Scope]] = [[]]
    position = checked = 0
    while position < len(data) and enclosing:
        if position > checked:
            check_time()
            checked += _CHECK_EVERY_BYTES
        start = position
        code = data[position]
        code, position = (code, position + 1) if code < 0x80 else _number(data, position)
        if not code:
            enclosing.pop()
            continue
        steps, has_children, tag = layouts.get(code) or layouts.setdefault(code, _layout(unit, code))
        for step in steps:
            if step >= 0:
                position += step
            elif step >= _COUNTED_BY_NUMBER:
                count, position = _number(data, position)
                position += count * (step == _COUNTED_BY_NUMBER)
            elif step == _STRING:
                position = data.index(0, position) + 1
            else:
                end = position + _COUNT_BYTES[step]
                position = end + int.from_bytes(data[position:end], "little")
        inlined = enclosing[-1]
        if tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine"):
            scope = Scope(unit.cu_die_offset + start)
            (functions if tag == "DW_TAG_subprogram" else inlined).append(scope)
            inlined = scope.inlined
        if has_children:
            enclosing.append(inlined)
    return functions
