"""Has a process make a thread for hiptrace to work on, so that the program's own threads need not."""

from __future__ import annotations

import itertools
import mmap
import os
import time

from hiptrace.capture import processes
from hiptrace.capture.inject import syscalls, threads
from hiptrace.capture.inject.errors import NotNowError, RefusalError
from hiptrace.capture.inject.libraries import LibraryList
from hiptrace.capture.inject.mailbox import MAILBOX_BYTES, Mailbox, Servant
from hiptrace.capture.inject.memory import PAGE_BYTES, Memory
from hiptrace.capture.inject.ptrace import Hold, StoppedThread
from hiptrace.capture.inject.stub import STACK_BYTES, Stub
from hiptrace.capture.inject.syscalls import Syscall
from hiptrace.capture.inject.threads import Activity

_MAP_FIXED_NOREPLACE = 0x100000
# How long to try the threads that will not notice, and how long to try all.
_GENTLE_S, _MAX_SEARCH_S = 0.1, 2.0
_MAX_START_S = 2.0
_POLL_S = 0.0002


def lend_thread(
    pid: int, memory: Memory, libraries: LibraryList, stub: Stub, mailbox: Mailbox | None
) -> Servant:
    """Without a mailbox, the stub maps one."""
    mappings = processes.mappings_of(pid)
    arguments = {
        "rax": Syscall.MMAP,
        "rdi": 0,
        "rsi": STACK_BYTES,
        "rdx": mmap.PROT_READ | mmap.PROT_WRITE,
        "r10": mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
        "r8": -1,
        "r9": 0,
        "rbp": int.from_bytes(os.urandom(7), "little"),
        "r12": libraries.function("pthread_create"),
        "r13": libraries.function("pthread_detach"),
        "r14": libraries.function("__errno_location"),
    }
    if not mailbox:
        arguments["rdi"] = _unused_address(mappings)
        arguments["rsi"] += MAILBOX_BYTES
        arguments["r10"] |= _MAP_FIXED_NOREPLACE
        mailbox = Mailbox(memory, arguments["rdi"] + STACK_BYTES)
    arguments["r15"] = mailbox.address
    _divert_one(pid, stub, arguments, _SafePlaces(mappings, libraries))
    return _await_servant(mailbox, arguments["rbp"])


def _unused_address(mappings: list[processes.Mapping]) -> int:
    """The middle of the widest gap, where nothing of the program's will grow to."""
    areas = [each.addresses for each in mappings if each.path != "[vsyscall]"]
    below, above = max(itertools.pairwise(areas), key=lambda pair: pair[1].start - pair[0].stop)
    return (below.stop + above.start) // 2 // PAGE_BYTES * PAGE_BYTES


class _SafePlaces:
    """Where a thread can call pthread_create: outside the allocator, the C library and the loader."""

    def __init__(self, mappings: list[processes.Mapping], libraries: LibraryList) -> None:
        def code_around(*addresses: int) -> list[range]:
            return [each.addresses for each in mappings if any(at in each.addresses for at in addresses)]

        self._loader = code_around(libraries.loader_code_address)
        locking = code_around(*map(libraries.function, ("calloc", "pthread_create", "__errno_location")))
        self._risky = [
            *self._loader,
            *locking,
            *(each.addresses for each in mappings if each.path == "[vdso]"),
        ]

    def __contains__(self, thread: StoppedThread) -> bool:
        found = thread.found
        if found.orig_rax < 0:
            return not any(found.rip in code for code in self._risky)
        is_idle = syscalls.was_asleep(found) or found.orig_rax in syscalls.OUTSIDE_ALLOCATOR
        return is_idle and not any(found.rip in code for code in self._loader)


def _divert_one(pid: int, stub: Stub, arguments: dict[str, int], safe_places: _SafePlaces) -> None:
    began_s = time.monotonic()
    while (elapsed_s := time.monotonic() - began_s) < _MAX_SEARCH_S:
        candidates = [each for each in threads.survey(pid) if each.activity < Activity.IN_KERNEL]
        gentle = [each for each in candidates if each.activity <= Activity.RUNNING]
        tids = [each.tid for each in (gentle if gentle and elapsed_s < _GENTLE_S else candidates)]
        has_stopped_one = False
        with Hold() as hold:
            for thread in threads.stop(hold, stub, tids):
                has_stopped_one = True
                if thread.is_only_interrupted and thread in safe_places:
                    stub.divert(thread, arguments)
                    return
                hold.release(thread.tid)
        if tids and not has_stopped_one and {*tids} <= {*processes.tids_of(pid)}:
            raise RefusalError(processes.explain_denial(pid))
        time.sleep(_POLL_S)
    raise NotNowError("all its threads stay inside the C library or the kernel. Attach when it is less busy.")


def _await_servant(mailbox: Mailbox, mark: int) -> Servant:
    deadline_s = time.monotonic() + _MAX_START_S
    while time.monotonic() < deadline_s:
        time.sleep(_POLL_S)
        try:
            header = mailbox.read()
        except NotNowError:  # It is not mapped yet.
            continue
        if header.mark == mark and header.tid:
            return Servant(mailbox, header)
        if header.mark == mark and header.error:
            raise RefusalError(
                f"it cannot start another thread ({os.strerror(header.error)}). "
                "Raise its `ulimit -u`, or its container's limit on processes."
            )
    raise NotNowError("it did not start hiptrace's thread. It may be stopped, or out of memory.")
