"""Pairs the kernels of two traces, which different compilers, platforms or tools may have spelled."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from hiptrace.analysis.stats.figures import KernelStats

_C_TYPES = {
    "unsigned int": "uint",
    "unsigned char": "uchar",
    "unsigned short": "ushort",
    "long long": "longlong",
}
_VECTOR = re.compile(r"HIP_vector_type<([\w ]+), ?(?:\([\w ]+\))?(\d)u?>")
_PLATFORM_TYPES = {
    re.compile(r"\b(?:_Float16|__half)\b"): "half",
    re.compile(r"\b(?:__hip_|__nv_|hip_)(bfloat16|fp8)"): r"\1",
    re.compile(r"\b(?:ihipStream_t|CUstream_st)\b"): "stream",
    re.compile(r"\b(?:hip|cuda|CUDA|HIP|rocm)(?=\w|::)"): "gpu",
}
_SPELLING = re.compile(r"^void |\((?:bool|int|unsigned int|long|unsigned long)\)(?=-?\d)|(?<=\d)[ul]+\b|\s")


def _portable(name: str) -> str:
    name = _VECTOR.sub(lambda found: _C_TYPES.get(found[1], found[1]) + found[2], name)
    for pattern, common in _PLATFORM_TYPES.items():
        name = pattern.sub(common, name)
    return _SPELLING.sub("", name.replace("(bool)1", "true").replace("(bool)0", "false"))


_KEYS: tuple[Callable[[KernelStats], str], ...] = (
    lambda row: row.mangled,
    lambda row: _portable(row.full_name),
    lambda row: _portable(row.name),
)


def match(before: Sequence[KernelStats], after: Sequence[KernelStats]) -> list[tuple[list[int], list[int]]]:
    """Positions in both tables, by the strictest key that agrees. An unmatched kernel has one empty side."""
    pairs: list[tuple[list[int], list[int]]] = []
    left = [list(range(len(before))), list(range(len(after)))]
    for key in _KEYS:
        groups: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, rows in enumerate((before, after)):
            for index in left[side]:
                groups[key(rows[index])][side].append(index)
        pairs += [group for group in groups.values() if all(group)]
        left = [
            [index for group in groups.values() if not all(group) for index in group[side]] for side in (0, 1)
        ]
    return pairs + [([index], []) for index in left[0]] + [([], [index]) for index in left[1]]
