"""Sends a stopped thread through hooks/entry/stub.S, from which it returns by itself."""

from __future__ import annotations

import ctypes
import struct
from functools import cached_property
from pathlib import Path

from hiptrace.capture import processes
from hiptrace.capture.inject import syscalls
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.inject.ptrace import StoppedThread

STACK_BYTES = 0x20000
_LIBRARY = Path(__file__).parent.with_name("libhiptrace-stub.so")
_RED_ZONE_BYTES = 128
_SAVED = "rax rbx rcx rdx rsi rdi rbp r8 r9 r10 r11 r12 r13 r14 r15 eflags rip"
_NO_CALL = [-1, 0, 0, 0, 0, 0, 0]
_MARGIN_BYTES = 64


class Stub:
    def __init__(self, pid: int, memory: Memory) -> None:
        self._pid, self._memory = pid, memory
        library = ctypes.CDLL(str(_LIBRARY))
        start, resume, end = (
            ctypes.addressof(ctypes.c_char.in_dll(library, f"hiptrace_stub{label}"))
            for label in ("", "_resume", "_end")
        )
        self._code, self._resume_offset = ctypes.string_at(start, end - start), resume - start

    @cached_property
    def _address(self) -> int:
        """It goes into the padding that fills the last page of some library's code, and stays there."""
        code = [
            each for each in processes.mappings_of(self._pid) if each.mode == "r-xp" and each.path[:1] == "/"
        ]
        # Those that are never unloaded come first.
        for mapping in sorted(code, key=lambda each: "/libc." not in each.path and "/ld-" not in each.path):
            address = mapping.addresses.stop - len(self._code)
            found = self._memory.read(address - _MARGIN_BYTES, _MARGIN_BYTES + len(self._code))
            if found == bytes(len(found)):
                self._memory.write(address, self._code)
            elif not found.endswith(self._code):
                continue
            return address
        raise RefusalError(
            "none of its libraries has room for hiptrace's entry. Start it with `hiptrace run`."
        )

    def make_good(self, thread: StoppedThread) -> None:
        """Undoes what the stop did to the thread's system call."""
        registers = thread.registers()
        if syscalls.failed_needlessly(registers):
            # If a signal's handler runs, the call still fails, as it should.
            registers.rax = syscalls.RESTART_UNLESS_HANDLED
            thread.set_registers(registers)
        elif thread.is_only_interrupted:
            self._send(thread, None)

    def divert(self, thread: StoppedThread, arguments: dict[str, int]) -> None:
        self._send(thread, arguments)

    def _send(self, thread: StoppedThread, arguments: dict[str, int] | None) -> None:
        """Without arguments, it only has a transfer finished, if one was cut short."""
        registers = thread.registers()
        stack = bytearray()
        top = registers.rsp - _RED_ZONE_BYTES

        def push(data: bytes) -> int:
            stack[:0] = data
            return int(top - len(stack))

        saved = thread.registers()
        syscalls.rewind(saved)
        saved_address = push(b"".join(struct.pack("<q", getattr(saved, name)) for name in _SAVED.split()))
        rest = None if arguments else syscalls.rest_of_transfer(self._memory, thread.tid, registers, push)
        if not rest and not arguments:
            return
        registers.rsp = push(struct.pack("<8q", *(rest or _NO_CALL), saved_address))
        registers.rip, registers.orig_rax = self._address + (0 if arguments else self._resume_offset), -1
        for name, value in (arguments or {}).items():
            setattr(registers, name, value)
        self._memory.write(registers.rsp, bytes(stack))
        thread.set_registers(registers)
