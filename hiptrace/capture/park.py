"""Has a process's main thread wait for Frida at a safe place.

Frida borrows that thread wherever it happens to be, and calls pthread_create on it. If it was inside malloc,
the process deadlocks. So the thread is first caught outside the allocator and sent into a system call that
Frida's own interruption ends. It then goes back by itself, even if hiptrace has been killed meanwhile.
"""

from __future__ import annotations

import contextlib
import errno
import re
import struct
import threading
from pathlib import Path

from hiptrace.capture.processes import read_proc
from hiptrace.capture.ptrace import Registers, StoppedThread

_CODE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) r-xp (?:\S+ +){3}(\S.*)$", re.MULTILINE)
_MAY_HOLD_LOCKS = re.compile(rb"/(libc[.-]|libpthread|ld-|lib\w*alloc)|\[vdso\]")
_ALLOCATOR_CALLS = {9, 10, 11, 12, 25, 28, 202}  # mmap, mprotect, munmap, brk, mremap, madvise, futex
_SIGTIMEDWAIT, _RESTART_SYSCALL = 128, 219
_RESTARTS, _RESTARTS_FROM_BLOCK = (-512, -513, -514), -516
_MOVES = {
    "rax": 0xB848,
    "rdi": 0xBF48,
    "rsi": 0xBE48,
    "rdx": 0xBA48,
    "r10": 0xBA49,
    "rcx": 0xB948,
    "r11": 0xBB49,
}
_SYSCALL, _JUMP_THROUGH_NEXT_WORD = b"\x0f\x05", b"\xff\x25\0\0\0\0"
_CODE_BYTES, _ROOM_BYTES = 88, 128
_MAX_WAIT_S = 3


def park(pid: int) -> None:
    """Does nothing where it cannot, and leaves it to Frida to say why."""
    code = [
        (int(start, 16), int(end, 16), path) for start, end, path in _CODE.findall(read_proc(pid, "maps"))
    ]
    risky = [range(start, end) for start, end, path in code if _MAY_HOLD_LOCKS.search(path)]
    room = _find_room(pid, [end for _, end, path in code if path.startswith(b"/")])

    def is_safe(registers: Registers) -> bool:
        if registers.orig_rax < 0:
            return not any(registers.rip in each for each in risky)
        was_asleep = registers.rax in (*_RESTARTS, _RESTARTS_FROM_BLOCK, -errno.EINTR)
        return was_asleep or registers.orig_rax not in _ALLOCATOR_CALLS

    def divert() -> None:
        if room and (thread := StoppedThread.where(pid, is_safe)):
            if thread.write(room, _detour(thread.registers)):
                registers = thread.registers
                registers.rip, registers.rax, registers.orig_rax = room, _SIGTIMEDWAIT, -1
                registers.rdi, registers.rsi, registers.r10 = room + _CODE_BYTES, 0, 8
                registers.rdx = room + _CODE_BYTES + 8
            thread.resume()

    diverter = threading.Thread(target=divert)
    diverter.start()
    diverter.join()


def _find_room(pid: int, code_ends: list[int]) -> int | None:
    """The padding that fills the last page of some library's code."""
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for end in code_ends:
            memory.seek(end - 2 * _ROOM_BYTES)
            if not any(memory.read(2 * _ROOM_BYTES)):
                return end - _ROOM_BYTES
    return None


def _detour(registers: Registers) -> bytes:
    """Makes the system call, restores the registers and jumps back. Then come an empty signal set and a time."""
    saved, back = {name: getattr(registers, name) for name in _MOVES}, registers.rip
    if registers.orig_rax >= 0 and registers.rax in (*_RESTARTS, _RESTARTS_FROM_BLOCK):
        # As the kernel would have done: make the interrupted call again.
        saved["rax"] = registers.orig_rax if registers.rax in _RESTARTS else _RESTART_SYSCALL
        back -= len(_SYSCALL)
    moves = b"".join(struct.pack("<Hq", opcode, saved[name]) for name, opcode in _MOVES.items())
    code = _SYSCALL + moves + _JUMP_THROUGH_NEXT_WORD + struct.pack("<q", back)
    return code.ljust(_CODE_BYTES, b"\0") + struct.pack("<3q", 0, _MAX_WAIT_S, 0)
