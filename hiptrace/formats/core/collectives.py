"""The many spellings of collectives and of their data types."""

from __future__ import annotations

import re

from hiptrace.trace.model import COLLECTIVE_NAMES

# The longest first, since Reduce begins ReduceScatter.
_NAMES = {name.lower(): name for name in sorted(COLLECTIVE_NAMES, key=len, reverse=True)} | {
    "bcast": "Broadcast"
}
DATA_TYPES = {
    "int8": ("Char", 1),
    "uint8": ("Byte", 1),
    "bool": ("Bool", 1),
    "int16": ("Short", 2),
    "int32": ("Int", 4),
    "uint32": ("UInt32", 4),
    "int64": ("Long", 8),
    "uint64": ("UInt64", 8),
    "float8_e4m3": ("Float8_e4m3fn", 1),
    "float8_e5m2": ("Float8_e5m2", 1),
    "float16": ("Half", 2),
    "bfloat16": ("BFloat16", 2),
    "float32": ("Float", 4),
    "float64": ("Double", 8),
    "complex64": ("ComplexFloat", 8),
    "complex128": ("ComplexDouble", 16),
}
"""For each type, PyTorch's name for it and the bytes of an element."""
_NCCL_TYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16"),
    *("float8_e4m3", "float8_e5m2"),
)
_TYPE_SPELLINGS = {torch_name.lower(): name for name, (torch_name, _) in DATA_TYPES.items()} | {
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "long int": "int64",
    "float8e4m3": "float8_e4m3",
    "float8e5m2": "float8_e5m2",
    "float8_e4m3fnuz": "float8_e4m3",
    "float8_e5m2fnuz": "float8_e5m2",
}


def collective_named(text: str) -> str | None:
    """Reads ncclAllGather, nccl:_all_gather_base and allgather alike. None for a call that moves no data."""
    letters = re.sub("[^a-z]", "", text.lower()).removeprefix("nccl")
    return next((name for start, name in _NAMES.items() if letters.startswith(start)), None)


def data_type_named(text: str) -> str:
    """Reads BFloat16, c10::BFloat16, ncclBfloat16 and its number alike."""
    if text.isdecimal():
        return dict(enumerate(_NCCL_TYPES)).get(int(text), text)
    name = text.lower().removeprefix("c10::").removeprefix("nccl")
    return _TYPE_SPELLINGS.get(name, name)


def element_bytes(data_type: str) -> int:
    """0 where unknown."""
    return DATA_TYPES[data_type][1] if data_type in DATA_TYPES else 0


def is_per_rank(name: str) -> bool:
    """Whether its larger buffer holds the count that it is given once for each rank."""
    return name in ("AllGather", "ReduceScatter", "AllToAll", "Gather", "Scatter")


def buffer_bytes(name: str, count: int, data_type: str, ranks: int) -> int:
    """The larger buffer of a call that was given this count. 0 where it depends on an unknown figure."""
    return count * element_bytes(data_type) * (max(ranks, 0) if is_per_rank(name) else 1)
