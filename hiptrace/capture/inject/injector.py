"""The helper process that enters a process, gives it a ring and has it patched. `visit` starts it.

It stands alone so that it can die at any moment, and kill itself if it is stopped while it holds a thread.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import socket
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hiptrace.capture import processes
from hiptrace.capture.children import die_with_parent
from hiptrace.capture.inject import memory_files, obstacles, threads
from hiptrace.capture.inject.errors import NotNowError, ProgramGoneError, RefusalError
from hiptrace.capture.inject.lending import lend_thread
from hiptrace.capture.inject.libraries import Library, LibraryList, find_library_list
from hiptrace.capture.inject.mailbox import OTHER_RELEASE, Resident, Servant, State
from hiptrace.capture.inject.memory import Memory
from hiptrace.capture.inject.patches import Patcher, hooked_libraries
from hiptrace.capture.inject.protocol import Order, Report
from hiptrace.capture.inject.relocator import relocator
from hiptrace.capture.inject.stub import Stub

_RING_LINK = "/memfd:hiptrace-ring (deleted)"
_PATIENCE_S, _RETRY_S = 5.0, 0.002
_MAX_MEMORY_FILE_BYTES = 48 << 20
_ALREADY_TRACED = "it is already traced by another hiptrace. End that recording first."


@dataclass
class Injector:
    order: Order
    memory: Memory
    stub: Stub
    report: Report = field(default_factory=Report)
    ring_fd: int | None = None
    _lent: Servant | None = None

    def run(self) -> None:
        deadline_s = time.monotonic() + _PATIENCE_S
        while True:
            try:
                return self._visit()
            except NotNowError:
                if time.monotonic() > deadline_s:
                    raise
                time.sleep(_RETRY_S)
            finally:
                self._send_lent_thread_away()

    def _visit(self) -> None:
        pid, memory = self.order.pid, self.memory
        caller = Resident(memory, self.order.resident_address) if self.order.resident_address else None
        list_address = caller.read().libraries if caller else find_library_list(pid, memory)
        libraries = LibraryList.read(memory, list_address)
        if not libraries.is_settled:
            raise NotNowError("it keeps loading libraries. Attach when that is done.")
        ours = libraries.hooks_library()
        header = Resident(memory, ours.exports["hiptrace_resident"]).read() if ours else None
        if header and header.state == State.SILENT:
            raise RefusalError("it was forked from a process that had used the GPU. Attach to its parent.")
        if not header and b"/memfd:hiptrace-ring" in processes.read_proc(pid, "maps"):
            raise RefusalError(OTHER_RELEASE)
        obstacles.check(pid, libraries, self.stub)
        if not header or header.waiting_threads:
            relocator()  # It is slow to start, and a lent thread should not be kept waiting.

        servant = self._find_servant(libraries, ours)
        if not ours:
            self._load_library(libraries, servant)
            if not (ours := LibraryList.read(memory, list_address).hooks_library()):
                raise NotNowError("its libraries keep changing. Attach when it has loaded them.")
        resident = Resident(memory, ours.exports["hiptrace_resident"])
        if self.order.wants_ring and self.ring_fd is None:
            self.ring_fd = self._open_ring(servant, ours, resident.read().ring_bytes)
        patcher = Patcher(pid, memory, servant, ours.exports["hiptrace_plan"], self.stub)
        resident.clear_wish()
        patcher.patch(libraries)
        # From now on the loader is hooked, and reports new runtimes by itself.
        if hooked_libraries(now := LibraryList.read(memory, list_address)) != hooked_libraries(libraries):
            patcher.patch(now)
        servant.call(ours.exports["hiptrace_adopt_nvtx"])
        self.report.resident_address, self.report.unhooked = resident.address, list(patcher.unhooked)
        self.report.waiting_visit = None if servant is self._lent else servant.visit

    def _find_servant(self, libraries: LibraryList, ours: Library | None) -> Servant:
        """A thread of the program's that waits for us, or else one that is made for the purpose."""
        resident = Resident(self.memory, ours.exports["hiptrace_resident"]) if ours else None
        if resident and (header := resident.read()).mailbox.tid:
            servant = Servant(resident.mailbox, header.mailbox)
            if header.waiting_threads:
                return servant
        elif obstacle := processes.injection_obstacle(self.order.pid):
            raise RefusalError(obstacle)
        else:
            mailbox = resident.mailbox if resident else None
            servant = lend_thread(self.order.pid, self.memory, libraries, self.stub, mailbox)
        self._lent = servant
        return servant

    def _send_lent_thread_away(self) -> None:
        if self._lent:
            with contextlib.suppress(RefusalError):
                self._lent.mailbox.dismiss(self._lent.visit)
                for _ in range(int(1 / _RETRY_S)):
                    if all(each.own_tid != self._lent.own_tid for each in threads.survey(self.order.pid)):
                        break
                    time.sleep(_RETRY_S)
        self._lent = None

    def _open_file_of(self, servant: Servant, fd: int, link: str) -> int:
        for thread in threads.survey(self.order.pid):
            if thread.own_tid == servant.own_tid:
                handle = os.open(f"/proc/{thread.tid}/fd/{fd}", os.O_PATH)
                return _reopen(handle, link)
        raise NotNowError("it stopped waiting for hiptrace. Attach when the machine is less busy.")

    def _load_library(self, libraries: LibraryList, servant: Servant) -> None:
        """Through a memory file, the library reaches a process that cannot see our files."""
        length = servant.call_int(
            libraries.function("readlink"), b"/proc/thread-self", servant.text_address + 64, 64
        )
        if length < 0:
            raise RefusalError("it has no /proc in its root folder. Mount one there, or use `hiptrace run`.")
        thread_folder = self.memory.read(servant.text_address + 64, length)
        fd = servant.call_int(libraries.function("memfd_create"), b"hiptrace-hooks", memory_files.MFD_CLOEXEC)
        if fd < 0:
            errno_address = servant.call(libraries.function("__errno_location"))
            raise _no_memory_file(self.memory.unpack("<i", errno_address)[0])
        try:
            with os.fdopen(self._open_file_of(servant, fd, "/memfd:hiptrace-hooks (deleted)"), "wb") as file:
                file.write(processes.HOOKS_LIBRARY.read_bytes())
            if not servant.call(
                libraries.function("dlopen"), b"/proc/%b/fd/%d" % (thread_folder, fd), os.RTLD_NOW
            ):
                reason = self.memory.text(servant.call(libraries.function("dlerror"))).decode(
                    errors="replace"
                )
                raise RefusalError(f"it cannot load the hooks ({reason}). Install hiptrace where it runs.")
        finally:
            servant.call(libraries.function("close"), fd)

    def _open_ring(self, servant: Servant, ours: Library, ring_bytes: int) -> int:
        if seat := servant.call(ours.exports["hiptrace_find_recorder"]):
            if not self.order.may_join:
                raise RefusalError(_ALREADY_TRACED)
            try:
                return _reopen(os.open("/proc/{}/fd/{}".format(*divmod(seat, 2**32)), os.O_PATH), _RING_LINK)
            except OSError:
                raise NotNowError(_ALREADY_TRACED) from None
        offered = servant.call_int(ours.exports["hiptrace_offer_ring"])
        if offered < 0:
            raise _no_memory_file(-offered)
        try:
            fd = self._open_file_of(servant, offered, _RING_LINK)
        except PermissionError:
            if self.order.offered_ring_fd is None:
                raise
            fd = self.order.offered_ring_fd
        os.ftruncate(fd, ring_bytes)
        fcntl.fcntl(fd, memory_files.F_ADD_SEALS, memory_files.F_SEAL_SHRINK | memory_files.F_SEAL_GROW)
        if status := servant.call_int(ours.exports["hiptrace_accept_ring"]):
            raise RefusalError(
                f"it cannot map hiptrace's ring ({os.strerror(-status)}). Raise its memory limits."
            )
        return fd


def _reopen(handle: int, link: str) -> int:
    """Opens a file for writing only once it is known to be ours, since the process chose its number."""
    path = Path(f"/proc/self/fd/{handle}")
    try:
        if str(path.readlink()) != link:
            raise NotNowError("it closed a file of hiptrace's. Attach again.")
        return os.open(path, os.O_RDWR)
    finally:
        os.close(handle)


def _no_memory_file(number: int) -> RefusalError:
    return RefusalError(
        f"it cannot make a memory file ({os.strerror(number)}). "
        "Raise its `ulimit -n`, or allow memfd_create in its seccomp filter."
    )


def _allow_memory_files() -> None:
    """This process writes to no disk, but the limit on file size also binds the ring and Frida's own code."""
    hard_bytes = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (hard_bytes, hard_bytes))
    if 0 <= hard_bytes < _MAX_MEMORY_FILE_BYTES:
        raise RefusalError(
            f"hiptrace's own `ulimit -f` is below the {_MAX_MEMORY_FILE_BYTES >> 20} MiB that it needs. "
            "Make that a soft limit (`ulimit -S -f`), or set it for the program alone."
        )


def main() -> None:
    die_with_parent()
    order = Order(**json.loads(sys.argv[1]))
    if os.getppid() != order.parent_pid:
        return
    memory = Memory(order.memory_fd)
    injector = Injector(order, memory, Stub(order.pid, memory))
    try:
        _allow_memory_files()
        injector.run()
    except RefusalError as error:
        injector.report.refusal, injector.report.is_gone = str(error), isinstance(error, ProgramGoneError)
    except PermissionError:
        injector.report.refusal = processes.explain_denial(order.pid)
    except OSError as error:
        injector.report.refusal = f"{error.strerror}. Check hiptrace's own limits with `ulimit -a`."
    except Exception as error:  # Its stderr goes nowhere, because Frida chatters there.
        injector.report.refusal = f"hiptrace's injector failed with {error!r}. Try `hiptrace doctor`."
    fds = [] if injector.ring_fd is None or injector.report.refusal else [injector.ring_fd]
    socket.send_fds(
        socket.socket(fileno=order.report_fd), [json.dumps(asdict(injector.report)).encode()], fds
    )
    os._exit(0)  # Frida takes long to shut down, and has nothing to keep.


if __name__ == "__main__":
    main()
