"""Whether a process's seccomp filters would kill it for a system call that the hooks make."""

from __future__ import annotations

import mmap
import operator
import struct
from collections.abc import Callable

from hiptrace.capture import processes
from hiptrace.capture.inject import threads
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.ptrace import Hold
from hiptrace.capture.inject.stub import Stub
from hiptrace.capture.inject.syscalls import Syscall
from hiptrace.capture.processes import seccomp_filter_count

_STRICT_MODE = "1"
_ARCH_X86_64 = 0xC000003E
_NEW_THREAD_FLAGS, _PR_SET_NAME, _PR_GET_NAME, _FUTEX_WAIT_PRIVATE = 0x3D0F00, 15, 16, 128
# Each call, with the arguments that filters look at.
_NEEDED: list[tuple[Syscall, *tuple[int, ...]]] = [
    (Syscall.MMAP, 0, 4096, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE),
    (Syscall.MMAP, 0, 4096, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED),
    (Syscall.PROCESS_VM_READV,),
    (Syscall.CLONE, _NEW_THREAD_FLAGS),
    (Syscall.PRCTL, _PR_SET_NAME),
    (Syscall.PRCTL, _PR_GET_NAME),
    (Syscall.FUTEX, 0, _FUTEX_WAIT_PRIVATE),
    *((Syscall[name],) for name in ("CLONE3", "SET_ROBUST_LIST", "RSEQ", "EXIT", "GETPID", "GETTID")),
    *((Syscall[name],) for name in ("MPROTECT", "MUNMAP", "MADVISE", "RT_SIGPROCMASK", "NANOSLEEP")),
    *((Syscall[name],) for name in ("CLOCK_NANOSLEEP", "RESTART_SYSCALL", "MEMFD_CREATE", "READLINK")),
    *((Syscall[name],) for name in ("OPENAT", "READ", "FSTAT", "NEWFSTATAT", "CLOSE", "CLOSE_RANGE")),
]
_KILL_THREAD, _TRAP, _KILL_PROCESS = 0, 0x30000, 0x80000000

_LOAD, _LOAD_X, _STORE, _STORE_X, _COMPUTE, _JUMP, _RETURN, _MOVE = range(8)
_OPERATIONS: dict[int, Callable[[int, int], int]] = {
    0x00: operator.add,
    0x10: operator.sub,
    0x20: operator.mul,
    0x30: lambda left, right: left // right if right else 0,
    0x40: operator.or_,
    0x50: operator.and_,
    0x60: lambda left, right: left << (right % 32),
    0x70: lambda left, right: left >> (right % 32),
    0x80: lambda left, right: -left,
    0xA0: operator.xor,
}
_TESTS: dict[int, Callable[[int, int], int]] = {
    0x10: operator.eq,
    0x20: operator.gt,
    0x30: operator.ge,
    0x40: operator.and_,
}


def check(pid: int, stub: Stub) -> None:
    surveyed = threads.survey(pid)
    if any(each.status.get("Seccomp") == _STRICT_MODE for each in surveyed):
        raise RefusalError("it runs in seccomp's strict mode, which would kill it. Trace it without that.")
    count = max((seccomp_filter_count(each.status) for each in surveyed), default=0)
    if count <= seccomp_filter_count(processes.status_of("self")):
        return  # In one container, hiptrace lives under the same filter.
    filters: list[bytes] = []
    with Hold() as hold:
        tids = [each.tid for each in surveyed if seccomp_filter_count(each.status) == count]
        if thread := next(threads.stop(hold, stub, tids), None):
            filters = thread.seccomp_filters()
    if not filters and count > _containers_filter_count(pid):
        raise RefusalError(
            "it has a seccomp filter of its own, which might kill it and which only root outside a container "
            "may read. Run hiptrace as that, or trace the program without its filter."
        )
    for call, *arguments in _NEEDED:
        if any(is_fatal(program, call, *arguments) for program in filters):
            raise RefusalError(
                f"its seccomp filter would kill it for calling {call.name.lower()}. "
                "Allow that call, or trace the program without its filter."
            )


def _containers_filter_count(pid: int) -> int:
    """That of the container's first process. The filters of container runtimes fail calls, and never kill."""
    status = processes.status_of(pid)
    while len(numbers := status.get("NStgid", "").split()) > 1:
        parent = processes.status_of(status["PPid"])
        if len(parent.get("NStgid", "").split()) < len(numbers):
            return min(seccomp_filter_count(status), 1)
        status = parent
    return 0


def is_fatal(program: bytes, number: int, *arguments: int) -> bool:
    """Runs a classic BPF program, which the kernel has already checked, on one call."""
    data = struct.pack(f"<2IQ{len(arguments)}Q", number, _ARCH_X86_64, 0, *arguments).ljust(64, b"\0")
    instructions = list(struct.iter_unpack("<HBBI", program))
    accumulator = index = place = 0
    scratch = [0] * 16
    while True:
        code, if_true, if_false, constant = instructions[place]
        place += 1
        kind, operation, operand = code & 7, code & 0xF0, index if code & 8 else constant
        if kind in (_LOAD, _LOAD_X):
            word = int.from_bytes(data[constant : constant + 4], "little")
            value = {0x00: constant, 0x20: word, 0x60: scratch[constant % 16], 0x80: len(data)}[code & 0xE0]
            accumulator, index = (value, index) if kind == _LOAD else (accumulator, value)
        elif kind in (_STORE, _STORE_X):
            scratch[constant] = accumulator if kind == _STORE else index
        elif kind == _COMPUTE:
            accumulator = _OPERATIONS[operation](accumulator, operand) % 2**32
        elif kind == _JUMP and operation in _TESTS:
            place += if_true if _TESTS[operation](accumulator, operand) else if_false
        elif kind == _JUMP:
            place += constant
        elif kind == _MOVE:
            accumulator = index = index if operation else accumulator
        else:
            return (accumulator if operation else constant) & 0xFFFF0000 in (
                _KILL_THREAD,
                _TRAP,
                _KILL_PROCESS,
            )
