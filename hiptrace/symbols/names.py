"""Kernel names."""

from __future__ import annotations

from cpp_demangle import demangle

from hiptrace.trace.catalog import Name


def kernel_name(text: str) -> Name:
    mangled = text.removesuffix(".kd")
    try:
        full = demangle(mangled)
    except ValueError:
        full = mangled
    return Name(mangled, full, full.removeprefix("void ").partition("(")[0] or full)
