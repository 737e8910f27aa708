"""What changed between two tables of sites, lines, functions or operators."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hiptrace.analysis.stats.code import CodeStats
from hiptrace.analysis.stats.figures import Stats

_PLACE_IN_FUNCTION = re.compile(r"(?::(\d+)|\+(0x[0-9a-f]+))(?=\)$)")


@dataclass(frozen=True)
class CodeSide:
    """A row in one trace."""

    name: str
    launches: int
    total_ns: int
    self_ns: int
    estimated: bool

    @classmethod
    def of(cls, row: Stats) -> CodeSide:
        self_ns = row.self_ns if isinstance(row, CodeStats) else row.total_ns
        return cls(row.name, row.calls, row.total_ns, self_ns, row.error_ns is not None)


@dataclass(frozen=True)
class CodeChange:
    name: str
    """As the later trace has it, if it does."""
    before: CodeSide | None
    after: CodeSide | None
    delta_ns: int
    self_delta_ns: int

    @classmethod
    def of(cls, before: CodeSide | None, after: CodeSide | None) -> CodeChange:
        old, new = (each or CodeSide("", 0, 0, 0, False) for each in (before, after))
        return cls(
            new.name or old.name, before, after, new.total_ns - old.total_ns, new.self_ns - old.self_ns
        )


def code_changes(before: Sequence[Stats], after: Sequence[Stats]) -> list[CodeChange]:
    """The largest difference in self time first.

    An edit moves the lines below it. So those of a function pair up in order, if it has as many as before.
    """
    functions: dict[str, tuple[list[CodeSide], list[CodeSide]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((before, after)):
        for row in sorted(rows, key=_place):
            functions[_PLACE_IN_FUNCTION.sub("", row.name)][side].append(CodeSide.of(row))
    changes: list[CodeChange] = []
    for old, new in functions.values():
        if len(old) == len(new):
            changes += map(CodeChange.of, old, new)
        else:
            old_of, new_of = ({each.name: each for each in side} for side in (old, new))
            changes += (CodeChange.of(old_of.get(name), new_of.get(name)) for name in old_of | new_of)
    return sorted(changes, key=lambda change: (-abs(change.self_delta_ns), -abs(change.delta_ns)))


def _place(row: Stats) -> int:
    found = _PLACE_IN_FUNCTION.search(row.name)
    return 0 if not found else int(found[1]) if found[1] else int(found[2], 16)
