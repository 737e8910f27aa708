"""Where one process's calls come from: turns its ids of sites, code objects and stacks into rows."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from functools import cache, cached_property

from hiptrace.capture.decode.binaries import Binaries, base_name
from hiptrace.capture.decode.python_code import PythonCode
from hiptrace.capture.decode.stack_table import StackTable
from hiptrace.capture.decode.symbolizer import Symbolizer
from hiptrace.capture.ring.layout import POSITION_OF_NATIVE, POSITION_OF_REMARK, Fact, Remark
from hiptrace.symbols.owners import INTERPRETER, owner_of_binary
from hiptrace.trace.catalog import NONE, Site, SiteKind, Stack

_REMARKS: dict[int, str] = {
    Remark.LEFT_OUT: "(frames left out)",
    Remark.GIL: "(waiting for the GIL)",
    Remark.COLLECTING: "(collecting garbage)",
}
_CAPTURED_AT = Site.named("(captured at)", SiteKind.REMARK)
_MAX_CAPTURES = 1 << 14  # The process remembers no more.
_NO_STACK = Stack(b"")


class _Capture:
    """The kernels that went into one graph, in order, each with its name and its raw stack."""

    def __init__(self) -> None:
        self.kernels: list[tuple[int, Stack]] = []

    def stack_of(self, name: int, place: int) -> Stack:
        if 0 < place <= len(self.kernels):
            captured_name, stack = self.kernels[place - 1]
            return stack if captured_name == name else _NO_STACK
        return self._shared_by_name.get(name, _NO_STACK)

    @cached_property
    def _shared_by_name(self) -> dict[int, Stack]:
        """Branches run in any order, so a kernel gets only the callers that all of its name have."""
        stacks = defaultdict(set)
        for name, stack in self.kernels:
            stacks[name].add(stack)
        return {
            name: each.pop() if len(each) == 1 else _shared_callers(each) for name, each in stacks.items()
        }


def _shared_callers(stacks: set[Stack]) -> Stack:
    levels = zip(*(stack.frames for stack in stacks), strict=False)
    return Stack.of(
        (level[0] for level in itertools.takewhile(lambda each: len(set(each)) == 1, levels)), NONE
    )


class Origins:
    def __init__(self, table: StackTable, files: Binaries, symbolizer: Symbolizer) -> None:
        self._table, self._files, self._symbolizer = table, files, symbolizer
        self._has_file = cache(files.has_file)
        self._sites: dict[int, int] = {}
        self._codes: dict[int, PythonCode] = {}
        self._frames: dict[int, int] = {}
        """By both halves of a frame: its site, or NONE for one that is left out."""
        self._raw_stacks: dict[int, Stack] = {}
        self._captures: dict[int, _Capture] = {}

    def learn(self, what: int, numbers: list[int], data: bytes) -> None:
        if what == Fact.SITE:
            self._learn_site(numbers, data.partition(b"\0")[0])
        elif what == Fact.CODE:
            self._codes[numbers[0]] = PythonCode(numbers, data, self._has_file)
        else:
            self._learn_stack(numbers, data)

    def add_captured(self, capture_id: int, name: int, stack_id: int) -> None:
        if capture_id not in self._captures:
            if len(self._captures) == _MAX_CAPTURES:
                del self._captures[next(iter(self._captures))]
            self._captures[capture_id] = _Capture()
        self._captures[capture_id].kernels.append((name, self._raw_stacks.get(stack_id, _NO_STACK)))

    def site(self, origin_id: int) -> int:
        raw = self._raw_stacks.get(origin_id)
        return raw.site if raw else self._sites.get(origin_id, NONE)

    def stack(self, origin_id: int) -> int:
        raw = self._raw_stacks.get(origin_id)
        return self._table.add(raw) if raw and raw.packed_frames else NONE

    def stack_in_graph(self, replay_origin_id: int, capture_id: int, place: int, name: int) -> int:
        capture = self._captures.get(capture_id)
        return self._joined(replay_origin_id, capture.stack_of(name, place) if capture else _NO_STACK)

    def stack_captured_at(self, replay_origin_id: int, captured_origin_id: int) -> int:
        return self._joined(replay_origin_id, self._raw_stacks.get(captured_origin_id, _NO_STACK))

    def _joined(self, replay_origin_id: int, captured: Stack) -> int:
        replayed = self._raw_stacks.get(replay_origin_id)
        if not replayed or not captured.packed_frames:
            return self.stack(replay_origin_id)
        frames = [*replayed.frames, self._table.sites.intern(_CAPTURED_AT), *captured.frames]
        return self._table.add(Stack.of(frames, captured.site))

    def _learn_site(self, numbers: list[int], path: bytes) -> None:
        site_id, address, mapped_at = numbers[:3]
        owner = owner_of_binary(path.decode(errors="replace"), self._has_file)
        site = Site(base_name(path), max(address, 0), owner=owner.value)
        # The Python frames stand in the place of the interpreter's own.
        if not INTERPRETER.fullmatch(site.binary):
            file = self._files.find(path, mapped_at) if address > 0 else None
            self._sites[site_id] = self._table.add_native_site(site, file, self._symbolizer)

    def _learn_stack(self, numbers: list[int], data: bytes) -> None:
        words, known = array("q", data[: len(data) // 8 * 8]), self._frames
        for word in set(words).difference(known):
            known[word] = self._frame(word & 0xFFFFFFFF, word >> 32)
        frames = [site for site in map(known.__getitem__, reversed(words)) if site != NONE]
        self._raw_stacks[numbers[0]] = Stack.of(frames, self._sites.get(numbers[1], NONE))

    def _frame(self, its_id: int, position: int) -> int:
        if position == POSITION_OF_NATIVE:
            return self._sites.get(its_id, NONE)
        if position == POSITION_OF_REMARK:
            site = Site.named(_REMARKS[its_id], SiteKind.REMARK) if its_id in _REMARKS else None
        else:
            site = self._codes[its_id].site(position) if its_id in self._codes else None
        return self._table.sites.intern(site) if site else NONE
