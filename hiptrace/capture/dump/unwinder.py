"""Native stacks of another process, by drgn, from the unwind tables that every binary has."""

from __future__ import annotations

import contextlib
import ctypes
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import drgn

from hiptrace.capture import processes
from hiptrace.capture.decode.binaries import Binaries
from hiptrace.capture.dump.model import Frame
from hiptrace.capture.inject import memory_files
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.memory import PAGE_BYTES, Memory
from hiptrace.capture.inject.ptrace import Registers
from hiptrace.symbols.image import CorruptError, ElfImage, open_elf
from hiptrace.symbols.names import function_name
from hiptrace.symbols.sites import debug_file

_VDSO, _ATTACHED_HOOKS = "[vdso]", "/memfd:hiptrace-hooks"


@dataclass(frozen=True)
class Binary:
    name: str
    path: Path
    image: ElfImage
    bias: int
    """What to add to a link-time address."""
    module: drgn.Module

    def symbol_at(self, address: int) -> str:
        names = [name for _, name in self.image.symbols.covering(address - self.bias)]
        # Of aliases such as read and __libc_read, the shortest is the one that programs call.
        return min(names, key=len, default="")

    @cached_property
    def has_lines(self) -> bool:
        """Asking loads them, which is slow in a large binary."""
        path = self.path if ".debug_line" in self.image.sections else debug_file(self.path)
        if path:
            self.module.debug_file_status = drgn.ModuleFileStatus.WANT
            self.module.try_file(path, force=True)
        return self.module.debug_file_path is not None


@dataclass(frozen=True)
class NativeStack:
    addresses: list[int]
    """The innermost first. Each lies inside its instruction: a return address is less one."""
    is_whole: bool


class Unwinder:
    """It opens only the binaries that a stack leads into, of the hundreds that a framework loads."""

    def __init__(self, pid: int, memory: Memory) -> None:
        self._memory, self._files = memory, Binaries(pid)
        self._code = [each for each in processes.mappings_of(pid) if "x" in each.mode]
        self._binaries: dict[processes.Mapping, Binary | None] = {}
        self._program = drgn.Program(drgn.Platform(drgn.Architecture.X86_64))
        self._program.set_enabled_debug_info_finders([])  # One of them asks servers.
        self._program.add_memory_segment(0, 2**64 - 1, self._read)
        self._registers_type = self._program.struct_type("pt_regs", ctypes.sizeof(Registers), ())

    def unwind(self, registers: Registers) -> NativeStack:
        """A register that is not known is 0. The stack ends at the first frame that needs it."""
        start = drgn.Object.from_bytes_(self._program, self._registers_type, bytes(registers))
        while True:
            opened_count, stack = len(self._binaries), _stack_of(self._program.stack_trace(start))
            addresses = stack.addresses
            for depth, address in enumerate(addresses):
                binary = self.binary_at(address)
                if len(self._binaries) > opened_count:
                    break  # What follows was guessed without this binary's tables.
                if not binary:
                    return NativeStack(addresses[: depth + bool(self._mapping_at(address))], is_whole=False)
            else:
                return stack

    def binary_at(self, address: int) -> Binary | None:
        mapping = self._mapping_at(address)
        if mapping and mapping not in self._binaries:
            self._binaries[mapping] = None
            with contextlib.suppress(OSError, CorruptError, RefusalError):
                self._binaries[mapping] = self._open(mapping)
        return self._binaries[mapping] if mapping else None

    def frames_at(self, address: int, *, with_lines: bool) -> list[Frame]:
        """Those that were inlined there, and then the function that holds them."""
        if not (binary := self.binary_at(address)):
            mapping = self._mapping_at(address)
            return [Frame("", binary=(mapping and _name_of(mapping)) or "[generated code]")]
        function, linked = function_name(binary.symbol_at(address)), address - binary.bias
        locations: list[drgn.SourceLocation] = []
        with contextlib.suppress(Exception):  # Which is all that drgn says of faulty DWARF.
            if with_lines and binary.has_lines:
                locations = list(self._program.source_location(address))
        if not locations:
            return [Frame(function, binary=binary.name, address=linked)]
        # DWARF has a function's bare name, and its symbol has the scope too.
        names = [each.name() or "" for each in locations[:-1]] + [function or locations[-1].name() or ""]
        return [
            Frame(
                name, PurePosixPath(each.filename).name if each.line else "", each.line, binary.name, linked
            )
            for name, each in zip(names, locations, strict=True)
        ]

    def _read(self, address: int, size: int, offset: int, is_physical: bool) -> bytes:
        try:
            return self._memory.read(address, size)
        except RefusalError:
            raise drgn.FaultError("it is not mapped", address) from None

    def _mapping_at(self, address: int) -> processes.Mapping | None:
        return next((each for each in self._code if address in each.addresses), None)

    def _file_of(self, mapping: processes.Mapping) -> Path | None:
        start, size = mapping.addresses.start, len(mapping.addresses)
        if mapping.path == _VDSO:
            return _as_file(self._memory.read(start, size))
        if mapping.path.startswith(_ATTACHED_HOOKS):
            # Only root could open that copy of our library. Its last page may also hold the stub.
            ours = processes.HOOKS_LIBRARY.read_bytes()[mapping.offset :]
            return (
                processes.HOOKS_LIBRARY
                if ours.startswith(self._memory.read(start, size - PAGE_BYTES))
                else None
            )
        return self._files.find(os.fsencode(mapping.path), start) if mapping.path[:1] == "/" else None

    def _open(self, mapping: processes.Mapping) -> Binary | None:
        if not (path := self._file_of(mapping)):
            return None
        image = open_elf(path)
        segments = image.loaded_segments
        # The mapping is one of them, or the rest of one of which a part was given another mode.
        holders = [each for each in segments if each.is_code and each.offset < mapping.offset + PAGE_BYTES]
        if not holders:
            return None
        bias = mapping.addresses.start - mapping.offset - (holders[-1].address - holders[-1].offset)
        name = _name_of(mapping)
        module = self._program.extra_module(name, bias + segments[0].address, create=True)
        if module.loaded_file_status == drgn.ModuleFileStatus.WANT:
            module.address_range = (bias + segments[0].address, bias + segments[-1].end_address)
            module.debug_file_status = drgn.ModuleFileStatus.DONT_WANT
            module.try_file(path, force=True)
        return Binary(name, path, image, bias, module)


def _stack_of(trace: drgn.StackTrace) -> NativeStack:
    addresses: list[int] = []
    stack_pointer = 0
    for frame in (each for each in trace if not each.is_inline):
        registers = frame.registers()
        if "rip" not in registers:
            # The outermost frame says that it has no caller. One that lacked a register leads off the stack.
            return NativeStack(addresses, is_whole=registers.get("rsp", 0) > stack_pointer)
        addresses.append(frame.pc - (0 if frame.interrupted else 1))
        stack_pointer = registers.get("rsp", 0)
    return NativeStack(addresses, is_whole=False)


def _name_of(mapping: processes.Mapping) -> str:
    name = mapping.path.removesuffix(" (deleted)").rpartition("/")[2]
    return os.fsencode(name).decode(errors="replace")


def _as_file(data: bytes) -> Path:
    fd = ctypes.CDLL(None).memfd_create(b"vdso", memory_files.MFD_CLOEXEC)
    os.write(fd, data)
    return Path(f"/proc/self/fd/{fd}")
