"""The stacks of a recording. Each is stored at once, and amended when its native frames have their names."""

from __future__ import annotations

import dataclasses
from collections import deque
from pathlib import Path

from hiptrace.capture.decode.symbolizer import Symbolizer
from hiptrace.symbols.owners import user_frame
from hiptrace.trace.catalog import NONE, Catalog, Owner, Site, SiteKind, Stack


class StackTable:
    """A *raw* Stack has one site for each physical frame, and as its own site the direct caller."""

    def __init__(self, catalog: Catalog) -> None:
        self.sites, self._stacks = catalog.sites, catalog.stacks
        self._index_of_raw: dict[Stack, int] = {}
        self._outer_functions: dict[int, list[int]] = {}
        """For each native site that has been asked about: those that its own function is inlined in."""
        self._operators: dict[int, int] = {}
        self._unanswered: set[int] = set()
        self._provisional: deque[Stack] = deque()

    @property
    def awaits_answers(self) -> bool:
        return bool(self._unanswered)

    def add_native_site(self, site: Site, file: Path | None, symbolizer: Symbolizer) -> int:
        index = self.sites.intern(site)
        if file and index not in self._outer_functions:
            self._outer_functions[index] = []
            self._unanswered.add(index)
            arguments = file, Owner(site.owner), site.offset
            symbolizer.ask("site", *arguments, then=lambda found: self._take_answer(index, found))
        return index

    def add(self, raw: Stack) -> int:
        index = self._index_of_raw.get(raw)
        if index is None:
            index = self._index_of_raw[raw] = self._stacks.add(self._resolved(raw))
            if self._is_waiting(raw):
                self._provisional.append(raw)
        return index

    def amend_provisional(self, *, is_last: bool = False) -> None:
        """Those whose answers have come; at the end, all with what they have."""
        while self._provisional and (is_last or not self._is_waiting(self._provisional[0])):
            raw = self._provisional.popleft()
            stack = self._resolved(raw)
            self._stacks.amend(self._index_of_raw[raw], packed_frames=stack.packed_frames, site=stack.site)

    def _is_waiting(self, raw: Stack) -> bool:
        unanswered = self._unanswered
        return bool(unanswered) and (raw.site in unanswered or not unanswered.isdisjoint(raw.frames))

    def _take_answer(self, index: int, found: list[Site]) -> None:
        self._unanswered.remove(index)
        if not found:
            return
        # The symbolizer may know the binary only by a link in /proc.
        binary = self.sites[index].binary
        *outer, own = (dataclasses.replace(each, binary=binary) if each.binary else each for each in found)
        self.sites.amend(index, function=own.function, file=own.file, line=own.line, owner=own.owner)
        if outer and outer[0].kind == SiteKind.OPERATOR:
            self._operators[index] = self.sites.intern(outer.pop(0))
        self._outer_functions[index] = [*map(self.sites.intern, outer)]

    def _resolved(self, raw: Stack) -> Stack:
        frames, operator = list[int](), NONE
        for index in self._with_direct_caller(raw):
            # An operator passes through several dispatch keys, and has a frame for each.
            if index in self._operators and self._operators[index] != operator:
                frames.append(operator := self._operators[index])
            frames += self._outer_functions.get(index, ())
            frames.append(index)
        place = user_frame([*map(self.sites.__getitem__, frames)])
        return Stack.of(frames, NONE if place is None else frames[place])

    def _with_direct_caller(self, raw: Stack) -> list[int]:
        """The line of a <<<>>> comes from the call before its stub, which may itself be a tail call."""
        frames = raw.frames
        if raw.site == NONE or frames[-1:] == [raw.site] or self.sites[raw.site].owner != Owner.USER:
            return frames
        if frames and "__device_stub_" in self._function_at(frames[-1]):
            frames.pop()
        if frames and self._function_at(frames[-1]) == self._function_at(raw.site):
            frames.pop()
        return [*frames, raw.site]

    def _function_at(self, index: int) -> str:
        return self.sites[[*self._outer_functions.get(index, ()), index][0]].function
