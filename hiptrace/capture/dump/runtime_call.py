"""Which function of the GPU runtime a thread is in."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from hiptrace.capture.dump.unwinder import Unwinder
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.memory import Memory
from hiptrace.symbols.names import function_name

HOOKS = re.compile(r"libhiptrace\.so|memfd:hiptrace.*")
_RUNTIME = re.compile(r"libamdhip64.*|libcuda(rt)?[.-].*")
_FUNCTION = re.compile(r"(?:hip::)?((?:hip|cuda|cu)[A-Z]\w*)")
_CALL, _CALL_THROUGH_SLOT, _JUMP_THROUGH_SLOT = b"\xe8", b"\xff\x15", b"\xff\x25"
# What may stand ahead of the jump in an entry of the procedure linkage table: endbr64, bnd.
_LINKAGE_ENTRY = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?" + re.escape(_JUMP_THROUGH_SLOT))


def runtime_call(addresses: Sequence[int], unwinder: Unwinder, memory: Memory) -> str:
    """See Thread.runtime_call. The runtime's own threads are in none."""
    binaries = [binary.name if (binary := unwinder.binary_at(each)) else "" for each in addresses]
    inside = [depth for depth, name in enumerate(binaries) if _RUNTIME.fullmatch(name)]
    if not inside:
        return ""
    callers = [
        depth for depth in range(inside[-1] + 1, len(addresses)) if not HOOKS.fullmatch(binaries[depth])
    ]
    if callers and all(binaries[depth].startswith(("libc.", "libstdc++", "libpthread")) for depth in callers):
        return ""
    # An exported function of HIP only jumps to a hidden one, so just the call instruction tells its name.
    candidates = [_called_by(addresses[depth], memory) for depth in callers[:1]] + [addresses[inside[-1]]]
    for address in candidates:
        binary = unwinder.binary_at(address)
        if binary and (found := _FUNCTION.fullmatch(function_name(binary.symbol_at(address)))):
            return found[1]
    return binaries[inside[-1]]


def _called_by(last_byte_address: int, memory: Memory) -> int:
    """Where a call instruction leads, or 0 if that was in a register."""
    end = last_byte_address + 1
    with contextlib.suppress(RefusalError):
        opcode, distance = memory.unpack("<2si", end - 6)
        target = end + distance
        if opcode == _CALL_THROUGH_SLOT:
            return int(memory.unpack("<Q", target)[0])
        if opcode.endswith(_CALL) and (entry := _LINKAGE_ENTRY.match(memory.read(target, 8))):
            (distance,) = memory.unpack("<i", target + entry.end())
            return int(memory.unpack("<Q", target + entry.end() + 4 + distance)[0])
    return 0
