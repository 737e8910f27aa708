"""C++ symbol names: demangling at a bounded cost, and the names that compilers derive from a kernel's."""

from __future__ import annotations

import re

import cpp_demangle

STUB = "__device_stub__"
MAX_MANGLED_CHARS = 1 << 15
_MAX_DEMANGLED_CHARS = 1 << 18
_MAX_TRIAL_CHARS = 1 << 25

_REFERENCE = re.compile(r"S[0-9A-Z]{1,3}_|T(?<!\dT)\d?_")
_HARMLESS_REFERENCES = {"S": {3: "S0_", 4: "S10_", 5: "S100_"}, "T": {2: "1x", 3: "2xx"}}
_SUFFIX = re.compile(r"\.kd$|\.(?:intern|static|anon)\.\w+(?:\.kd)?$| \[clone \..*")
_NAME_START = re.compile(r"_ZN?[KL]?")
_LENGTH = re.compile(r"L?([1-9]\d{0,4})")


def demangle(mangled: str) -> str | None:
    """None for what is no C++ symbol, is beyond the demangler, or expands past any use."""
    # The demangler also takes bare types, and would turn a C kernel named "f" into "float".
    if not mangled.startswith("_Z") or len(mangled) > MAX_MANGLED_CHARS:
        return None
    try:
        if mangled.count("_") <= _safe_references(mangled):
            return str(cpp_demangle.demangle(mangled))
        return _demangle_in_steps(mangled)
    except ValueError:
        return None


def _safe_references(text: str) -> int:
    return (_MAX_TRIAL_CHARS // len(text)).bit_length()


def _demangle_in_steps(mangled: str) -> str | None:
    """Each back reference can double the result, and the demangler cannot be stopped or limited.

    So references are let in a few at a time, the rest pointing at something small, while we watch the size.
    """
    starts = [match.start() for match in _REFERENCE.finditer(mangled)]
    admitted = _safe_references(mangled)
    if admitted < len(starts):
        harmless = _REFERENCE.sub(lambda match: _HARMLESS_REFERENCES[match[0][0]][len(match[0])], mangled)
        while admitted < len(starts):
            trial = cpp_demangle.demangle(mangled[: starts[admitted]] + harmless[starts[admitted] :])
            if len(trial) > _MAX_DEMANGLED_CHARS:
                return None
            admitted += _safe_references(trial)
    return str(cpp_demangle.demangle(mangled))


def leading_identifiers(mangled: str) -> list[tuple[int, str]]:
    """The parts of the qualified name that a symbol opens with, each with the place of its length prefix."""
    start = _NAME_START.match(mangled)
    parts: list[tuple[int, str]] = []
    position = start.end() if start else len(mangled)
    while length := _LENGTH.match(mangled, position):
        position = length.end() + int(length[1])
        parts.append((length.start(1), mangled[length.end() : position]))
        if not mangled.startswith("_ZN"):
            break
    return parts


def without_suffix(text: str) -> str:
    """Drops what marks a kernel's descriptor, or one object file's copy of it."""
    if "." not in text:
        return text
    if text.startswith("_Z"):
        return text.partition(".")[0].removesuffix(" [clone ")
    # Other dots belong to the name, as in XLA's "fusion.12".
    return _SUFFIX.sub("", text) or text


def without_stub(symbol: str) -> str:
    """The kernel's own symbol, given that of the host function that launches it."""
    if STUB not in symbol:
        return symbol
    if not symbol.startswith("_Z"):
        return symbol.replace(STUB, "", 1)
    for position, part in leading_identifiers(symbol):
        if part.startswith(STUB):
            own = part.removeprefix(STUB)
            if re.match(r"Z[NL\d]", own):  # nvcc wraps the whole mangled name.
                return f"_{own}"
            rest = symbol[position + len(str(len(part))) + len(part) :]
            return f"{symbol[:position]}{len(own)}{own}{rest}"
    return symbol
