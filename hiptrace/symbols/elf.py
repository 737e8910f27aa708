"""Look-ups in the symbol table of a host program or library.

Addresses are link-time ones: a pointer less the file's load bias. A file that cannot be read has no symbols.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from hiptrace.symbols.image import FUNCTION, CorruptError, open_elf
from hiptrace.symbols.mangling import without_stub


def kernel_at(path: Path, address: int) -> str | None:
    """The mangled name of the kernel that a host pointer stands for, be it a handle or a launch stub."""
    try:
        found = {
            without_stub(name) for start, name in open_elf(path).symbols.covering(address) if start == address
        }
    except (OSError, CorruptError):
        return None
    # Where the linker folded several into one address, no name is better than the wrong one.
    return found.pop() or None if len(found) == 1 else None


def find_functions(path: Path, names: Collection[str]) -> dict[str, int]:
    """The address of each named function that the file defines, exported or not, with C or C++ linkage."""
    try:
        symbols = open_elf(path).symbols
    except (OSError, CorruptError):
        return {}
    if not names:
        return {}
    functions = symbols.of_type(FUNCTION)
    # Only a name that starts like a wanted one is worth reading; most of a library's are "_ZN...".
    strings = np.frombuffer(symbols.strings, np.uint8)
    functions = functions.compress(functions["name"] < len(strings) - 4)
    openings = np.ndarray(max(len(strings) - 3, 0), "<u4", strings, strides=(1,))[functions["name"]]
    spellings = {prefix: name for name in names for prefix in (f"{name}\0", *_mangled_prefixes(name))}
    wanted = np.zeros(len(functions), bool)
    for opening in {spelling.encode()[:4] for spelling in spellings}:
        wanted |= openings & (256 ** len(opening) - 1) == int.from_bytes(opening, "little")

    # A dot marks a piece that the optimiser split off or specialised, which takes other arguments.
    pattern = re.compile(
        rb"(%b)(?:(?<=\0)|(?![IB])\w+\0)" % b"|".join(re.escape(each.encode()) for each in spellings)
    )
    found: dict[str, int] = {}
    for name_offset, address in functions.compress(wanted)[["name", "value"]].tolist():
        if match := pattern.match(symbols.strings, name_offset):
            spelling = match[1].decode()
            if spelling.endswith("\0") or spellings[spelling] not in found:
                found[spellings[spelling]] = address
    return found


def _mangled_prefixes(name: str) -> list[str]:
    return [f"{scope}{len(name)}{name}" for scope in ("_Z", "_ZL")]
