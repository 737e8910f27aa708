"""Finds out, before a process is touched, whether it can take the hooks."""

from __future__ import annotations

import ctypes
import re

from hiptrace.capture import processes
from hiptrace.capture.inject import seccomp
from hiptrace.capture.inject.errors import NotNowError, RefusalError
from hiptrace.capture.inject.libraries import LibraryList
from hiptrace.capture.inject.stub import Stub
from hiptrace.capture.inject.syscalls import Syscall

# The ring, two threads with their stacks and heaps, and a stream take about 200 MiB of address space. The
# rest is for the program, which must not fail later for want of what hiptrace took.
_MEMORY_LIMITS = (
    ("Max address space", "VmSize", "ulimit -v", 1 << 30),
    ("Max data size", "VmData", "ulimit -d", 256 << 20),
)
_SANITIZERS = {"__tsan_init": "ThreadSanitizer", "__msan_init": "MemorySanitizer"}
_KCMP_VM = 1


def check(pid: int, libraries: LibraryList, stub: Stub) -> None:
    status = processes.status_of(pid)
    if status and not ctypes.CDLL(None).syscall(Syscall.KCMP, pid, int(status["PPid"]), _KCMP_VM, 0, 0):
        raise NotNowError("it shares its parent's memory until it calls exec. Attach after that.")
    if "shstk" in status.get("x86_Thread_features", ""):
        raise RefusalError(
            "it runs with a shadow stack. Start it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK."
        )
    # A sanitizer's runtime is in the executable, or in a library that is named after it.
    hosts = [*libraries.libraries[:1], *libraries.named("libtsan", "libclang_rt.")]
    for symbol, sanitizer in _SANITIZERS.items():
        if libraries.find(symbol, hosts):
            raise RefusalError(f"it runs under {sanitizer}, which the hooks would upset. Build it without.")
    limits = processes.read_proc(pid, "limits").decode()
    for title, usage, command, needed_bytes in _MEMORY_LIMITS:
        limit = re.search(rf"{title} +(\d+)", limits)
        if limit and int(limit[1]) - 1024 * int(status.get(usage, "0").split()[0]) < needed_bytes:
            raise RefusalError(
                f"its `{command}` leaves less than the {needed_bytes >> 20:,} MiB that hiptrace needs to be "
                "sure of doing no harm. Raise that limit."
            )
    seccomp.check(pid, stub)
