"""Has a process's main thread wait for Frida at a safe place.

Frida borrows that thread wherever it happens to be, calls pthread_create on it, and keeps it until its agent
has been loaded. Inside malloc or dlopen, that deadlocks the process. So the thread is first caught outside
both, and sent into a system call that Frida's own interruption ends. It then goes back by itself, even if
hiptrace has been killed meanwhile.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hiptrace.capture.processes import read_proc, status_of
from hiptrace.capture.ptrace import Registers, StoppedThread

_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) (r-xp|rw-p) (?:\S+ +){3}(\S.*)$", re.MULTILINE)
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
# Frida restores only the integer registers, so the thread saves the others below its red zone.
_SAVE_STATE = bytes.fromhex(
    "488d642480 9c 55 4889e5 4881ec00400000 4883e4c0"  # A frame of 16 KiB, aligned to 64 bytes.
    "fc 488dbc2400020000 31c0 b940000000 f3aa"  # XSAVE's header must be zero.
    "83c8ff 83caff 480fae2424"  # xsave
)
_RESTORE_STATE = bytes.fromhex("83c8ff 83caff 480fae2c24 c9 9d 488da42480000000")
_CODE_BYTES, _ROOM_BYTES = 232, 256
_MAX_WAIT_S = 3
_MAX_LOADING_S, _LOADING_POLL_S = 60, 0.002


def park(pid: int) -> bool:
    """False if the thread stayed inside dlopen. Where ptrace fails, it is left to Frida to say why."""
    deadline_s = time.monotonic() + _MAX_LOADING_S
    while time.monotonic() < deadline_s:
        with ThreadPoolExecutor(1) as tracer:
            if tracer.submit(_try_to_park, pid).result():
                return True
        time.sleep(_LOADING_POLL_S)
    return False


def _try_to_park(pid: int) -> bool:
    mappings = _MAPPING.findall(read_proc(pid, "maps"))
    areas = [(range(int(start, 16), int(end, 16)), mode, path) for start, end, mode, path in mappings]
    risky = [area for area, mode, path in areas if mode == b"r-xp" and _MAY_HOLD_LOCKS.search(path)]
    code_ends = [area.stop for area, mode, path in areas if mode == b"r-xp" and path.startswith(b"/")]
    loader_data = [area for area, mode, path in areas if mode == b"rw-p" and b"/ld-" in path]
    own_tid = int(status_of(pid).get("NSpid", str(pid)).split()[-1])
    # A recursive mutex that this thread holds: lock, count, owner, users and kind.
    owner = re.escape(struct.pack("<i", own_tid))
    held_lock = re.compile(rb"[\x01\x02]\0{3}[^\0]\0{3}" + owner + rb".{4}\x01\0{3}", re.DOTALL)

    def is_loading() -> bool:
        return any(held_lock.search(_read(pid, area.start, len(area))) for area in loader_data)

    def is_safe(registers: Registers) -> bool:
        if registers.orig_rax < 0:
            return not any(registers.rip in each for each in risky)
        was_asleep = registers.rax in (*_RESTARTS, _RESTARTS_FROM_BLOCK, -errno.EINTR)
        return was_asleep or registers.orig_rax not in _ALLOCATOR_CALLS

    # Asked first without a stop too, so that a long load is not interrupted again and again.
    if is_loading():
        return False
    room = _find_room(pid, code_ends)
    if not (thread := StoppedThread.where(pid, is_safe)):
        return True
    is_free = not is_loading()
    if is_free and room and thread.write(room, _detour(thread.registers, room)):
        thread.registers.rip, thread.registers.orig_rax = room, -1
    thread.resume()
    return is_free


def _read(pid: int, address: int, size: int) -> bytes:
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
    return b""


def _find_room(pid: int, code_ends: list[int]) -> int | None:
    """The padding that fills the last page of some library's code."""
    padding = bytes(2 * _ROOM_BYTES)
    ends = (end for end in code_ends if _read(pid, end - len(padding), len(padding)) == padding)
    return next((end - _ROOM_BYTES for end in ends), None)


def _detour(registers: Registers, room: int) -> bytes:
    """The system call, the registers restored, a jump back; then an empty signal set and a timeout."""
    saved, back = {name: getattr(registers, name) for name in _MOVES}, registers.rip
    if registers.orig_rax >= 0 and registers.rax in (*_RESTARTS, _RESTARTS_FROM_BLOCK):
        # As the kernel would have done: make the interrupted call again.
        saved["rax"] = registers.orig_rax if registers.rax in _RESTARTS else _RESTART_SYSCALL
        back -= len(_SYSCALL)
    signals = room + _CODE_BYTES
    wait = _moves({"rax": _SIGTIMEDWAIT, "rdi": signals, "rsi": 0, "rdx": signals + 8, "r10": 8}) + _SYSCALL
    jump = _JUMP_THROUGH_NEXT_WORD + struct.pack("<q", back)
    code = _SAVE_STATE + wait + _RESTORE_STATE + _moves(saved) + jump
    return code.ljust(_CODE_BYTES, b"\0") + struct.pack("<3q", 0, _MAX_WAIT_S, 0)


def _moves(values: dict[str, int]) -> bytes:
    return b"".join(struct.pack("<Hq", _MOVES[name], value) for name, value in values.items())
