"""What a stop does to the system call that a thread is in, and how to make that good."""

from __future__ import annotations

import errno
import os
import socket
import stat
import struct
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path

from hiptrace.capture import processes
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.inject.ptrace import Registers


class Syscall(IntEnum):
    READ, WRITE, CLOSE, FSTAT, POLL, MMAP, MPROTECT, MUNMAP, RT_SIGPROCMASK = 0, 1, 3, 5, 7, 9, 10, 11, 14
    IOCTL, READV, WRITEV, SELECT, SCHED_YIELD, MADVISE, PAUSE, NANOSLEEP = 16, 19, 20, 23, 24, 28, 34, 35
    GETPID, ACCEPT, SENDTO, RECVFROM, SENDMSG, RECVMSG, CLONE, EXIT, WAIT4 = (
        39,
        43,
        44,
        45,
        46,
        47,
        56,
        60,
        61,
    )
    SEMOP, READLINK, RT_SIGTIMEDWAIT, RT_SIGSUSPEND, PRCTL, GETTID, FUTEX = 65, 89, 128, 130, 157, 186, 202
    IO_GETEVENTS, RESTART_SYSCALL, SEMTIMEDOP, CLOCK_NANOSLEEP, EPOLL_WAIT = 208, 219, 220, 230, 232
    WAITID, OPENAT, NEWFSTATAT, PSELECT6, PPOLL, SET_ROBUST_LIST = 247, 257, 262, 270, 271, 273
    EPOLL_PWAIT, ACCEPT4, RECVMMSG, KCMP, MEMFD_CREATE, RSEQ = 281, 288, 299, 312, 319, 334
    PROCESS_VM_READV = 310
    IO_URING_ENTER, CLONE3, CLOSE_RANGE, EPOLL_PWAIT2 = 426, 435, 436, 441


def _named(names: str) -> frozenset[int]:
    return frozenset(Syscall[name] for name in names.upper().split())


UNDISTURBED = _named(
    "futex nanosleep clock_nanosleep poll ppoll select pselect6 wait4 waitid pause rt_sigsuspend "
    "restart_syscall"
)
"""The kernel takes these up where they were."""
READS = _named("read readv accept accept4 recvmsg recvmmsg")
"""So it does these, unless a socket has a timeout."""
REPEATABLE = READS | _named(
    "epoll_wait epoll_pwait epoll_pwait2 rt_sigtimedwait semop semtimedop io_getevents io_uring_enter "
    "write writev sendto sendmsg recvfrom"
)
"""They may fail with EINTR, and have then done nothing. A timeout starts afresh when they are made again."""
OUTSIDE_ALLOCATOR = UNDISTURBED | REPEATABLE | _named("ioctl sched_yield")

# The kernel's own results, by which it makes a call again once the thread goes on.
RESTART_UNLESS_HANDLED, _RESTART_FROM_BLOCK = -514, -516
_RESTARTS = (-512, -513, RESTART_UNLESS_HANDLED, _RESTART_FROM_BLOCK)
_SYSCALL_INSTRUCTION_BYTES = 2
_MAX_VECTORS = 1024


def was_asleep(registers: Registers) -> bool:
    return registers.orig_rax >= 0 and registers.rax in (*_RESTARTS, -errno.EINTR)


def failed_needlessly(registers: Registers) -> bool:
    return registers.orig_rax in REPEATABLE and registers.rax == -errno.EINTR


def rewind(registers: Registers) -> None:
    """Does now what the kernel would do when the thread goes on: points it at its interrupted call again."""
    if registers.orig_rax >= 0 and registers.rax in _RESTARTS:
        registers.rax = (
            Syscall.RESTART_SYSCALL if registers.rax == _RESTART_FROM_BLOCK else registers.orig_rax
        )
        registers.rip -= _SYSCALL_INSTRUCTION_BYTES
    registers.orig_rax = -1


def rest_of_transfer(
    memory: Memory, tid: int, registers: Registers, push: Callable[[bytes], int]
) -> list[int] | None:
    """The call that moves what a blocking transfer had left: its number and arguments.

    push stores data for that call, and returns its address.
    """
    number, fd, done = registers.orig_rax, registers.rdi % 2**32, registers.rax
    flags = {
        Syscall.WRITE: 0,
        Syscall.WRITEV: 0,
        Syscall.SENDTO: registers.r10,
        Syscall.SENDMSG: registers.rdx,
        Syscall.RECVFROM: registers.r10,
    }.get(number, socket.MSG_DONTWAIT)
    takes_any = (
        number == Syscall.RECVFROM and flags & (socket.MSG_WAITALL | socket.MSG_PEEK) != socket.MSG_WAITALL
    )
    if done <= 0 or flags & socket.MSG_DONTWAIT or takes_any:
        return None
    if number not in (Syscall.WRITEV, Syscall.SENDMSG):
        pieces = [(registers.rsi, registers.rdx)]
    else:
        is_message = number == Syscall.SENDMSG
        address, count = (
            memory.unpack("<16x2Q", registers.rsi) if is_message else (registers.rsi, registers.rdx)
        )
        pieces = list(struct.iter_unpack("<2Q", memory.read(address, 16 * min(count, _MAX_VECTORS))))
    left = []
    for address, size in pieces:
        if done < size:
            left.append((address + done, size - done))
        done = max(0, done - size)
    if not left or not _is_blocking_stream(tid, fd):
        return None
    if number not in (Syscall.WRITEV, Syscall.SENDMSG):
        return [number, fd, *left[0], flags, 0, 0]
    vectors = push(b"".join(struct.pack("<2Q", *piece) for piece in left))
    if number == Syscall.WRITEV:
        return [number, fd, vectors, len(left), 0, 0, 0]
    return [number, fd, push(struct.pack("<16x2Q24x", vectors, len(left))), flags, 0, 0, 0]


def _is_blocking_stream(tid: int, fd: int) -> bool:
    flags = int(processes.status_of(tid, f"fdinfo/{fd}").get("flags", "0"), 8)
    try:
        return not flags & os.O_NONBLOCK and not stat.S_ISREG(Path(f"/proc/{tid}/fd/{fd}").stat().st_mode)
    except OSError:
        return False
