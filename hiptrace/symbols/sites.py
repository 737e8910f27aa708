"""Where in the user's source a call to the runtime was made."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from hiptrace.symbols.image import CorruptError, ElfImage, cached_by_file, open_elf, text_at
from hiptrace.symbols.names import function_name
from hiptrace.symbols.operators import Operators
from hiptrace.symbols.owners import is_launch_wrapper, owner_of_function
from hiptrace.trace.catalog import Owner, Site, SiteKind

if TYPE_CHECKING:
    from hiptrace.symbols.dwarf import DebugInfo, Frame

TIME_LIMIT_S = 10.0
"""For the debug information of one call to resolve(). Addresses that it leaves get only their function."""

_DEBUG_FOLDER = Path("/usr/lib/debug/.build-id")
_BUILD_ID_OFFSET = 16
_NVCC_STUB = re.compile(r"__device_stub__Z[NL\d]|__wrapper__device_stub_")


class _Binary:
    def __init__(self, data: memoryview) -> None:
        self._image = ElfImage(data)
        self._operators = Operators(self._image)

    def sites(self, place: Site, deadline_s: float) -> list[Site]:
        # The instruction after a call may belong to the next line, or to the next function.
        address = place.offset - 1
        frames: list[Frame] = []
        with contextlib.suppress(Exception):  # See DebugInfo.
            # No one edits a framework, whose lines would take seconds to read.
            if place.owner != Owner.FRAMEWORK and time.monotonic() < deadline_s and self._debug_info:
                frames = _without_wrappers(self._debug_info.frames(address, deadline_s))
        symbol = next((name for _, name in self._image.symbols.covering(address)), "")
        found = []
        for depth, frame in enumerate(frames):
            # For a function that is not exported, gcc's entry has the bare name, and the symbol has it all.
            function = (
                frame.function if depth or frame.function.startswith("_Z") else symbol or frame.function
            )
            found.append(_site(place, function, frame.file if 0 < frame.line < 1 << 31 else "", frame.line))
        operator = self._operators.name_of(symbol)
        operators = [Site.named(operator, SiteKind.OPERATOR)] if operator else []
        return operators + (found or [_site(place, symbol)])

    @cached_property
    def _debug_info(self) -> DebugInfo | None:
        if ".debug_line" in self._image.sections:
            from hiptrace.symbols.dwarf import (
                DebugInfo,
            )  # Most libraries have none, and need not wait for it.

            with contextlib.suppress(Exception):
                return DebugInfo(self._image)
        return None


_open_binary = cached_by_file(_Binary)


def resolve(path: Path, return_addresses: Sequence[int], owner: Owner = Owner.USER) -> list[list[Site]]:
    """For each link-time return address: its operator if any, its function, and each one inlined there.

    They have as much as the file tells. Never raises.
    """
    deadline_s = time.monotonic() + TIME_LIMIT_S
    places = {address: Site(path.name, address, owner=owner.value) for address in sorted(return_addresses)}
    try:
        binary = _open_binary((owner != Owner.FRAMEWORK and debug_file(path)) or path)
        sites = {address: binary.sites(place, deadline_s) for address, place in places.items()}
    except (OSError, CorruptError):
        return [[places[address]] for address in return_addresses]
    return [sites[address] for address in return_addresses]


def _site(place: Site, symbol: str, path: str = "", line: int = 0) -> Site:
    owner = max(place.owner, owner_of_function(symbol, path).value)
    file = PurePosixPath(path).name
    return replace(place, function=function_name(symbol), file=file, line=line if file else 0, owner=owner)


def _build_id(path: Path) -> str:
    note = open_elf(path).sections.get(".note.gnu.build-id")
    return note.data[_BUILD_ID_OFFSET:][:64].hex() if note else ""


def debug_file(path: Path) -> Path | None:
    """The file that the debug information was moved to, if it is at hand and from this very build."""
    sections = open_elf(path).sections
    if ".debug_line" in sections or not (build_id := _build_id(path)):
        return None
    candidates = [_DEBUG_FOLDER / build_id[:2] / f"{build_id[2:]}.debug"]
    if link := sections.get(".gnu_debuglink"):
        name = PurePosixPath(text_at(link.data, 0)).name
        candidates += [path.parent / name, path.parent / ".debug" / name]
    for candidate in candidates:
        with contextlib.suppress(OSError, CorruptError):
            if _build_id(candidate) == build_id:
                return candidate
    return None


def _without_wrappers(frames: list[Frame]) -> list[Frame]:
    """Drops what the compiler and the runtime's headers put between the user's line and the call."""
    kept = len(frames)
    while kept > 1 and is_launch_wrapper(frames[kept - 1].function, frames[kept - 1].file):
        kept -= 1
    # nvcc calls its stub from a host function that has the kernel's own name and line.
    if 1 < kept < len(frames) and _NVCC_STUB.search(frames[kept].function):
        kept -= 1
    return frames[:kept]
