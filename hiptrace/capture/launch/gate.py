"""Where the processes of `hiptrace run` ask to be hooked. hooks/entry/gate.c is the socket's other end."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from dataclasses import dataclass

from hiptrace.capture import processes

_HELLO = struct.Struct("<32sQ")  # token, the address of the process's Resident
_CREDENTIALS = struct.Struct("3i")
_HELLO_WAIT_S = 0.5


@dataclass(frozen=True)
class Caller:
    pid: int
    resident_address: int
    offered_ring_fd: int
    memory_fd: int | None


class Gate:
    """Its address is abstract, so it needs no folder, leaves no file and can be reached by any user.

    Only the program and its descendants have the token that it asks for.
    """

    def __init__(self) -> None:
        name, self._token = os.urandom(8).hex(), os.urandom(15).hex()
        self._entry = f"{name}-{self._token}-{processes.seccomp_filter_count(processes.status_of('self'))}:"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.bind(f"\0hiptrace-{name}")
        self.socket.setblocking(False)
        self.socket.listen(socket.SOMAXCONN)
        self.library_fd = os.open(processes.HOOKS_LIBRARY, os.O_PATH)
        """Keep it open while the program runs."""

    def environment(self, inherited: dict[str, str]) -> dict[str, str]:
        library = str(processes.HOOKS_LIBRARY)
        if {" ", ":"} & set(library):  # LD_PRELOAD has no way to quote these.
            library = f"/proc/{os.getpid()}/fd/{self.library_fd}"
        return {
            "CUDA_INJECTION64_PATH": library,
            "NVTX_INJECTION64_PATH": library,
            **inherited,
            "HIPTRACE_GATE": inherited.get("HIPTRACE_GATE", "") + self._entry,
            "LD_PRELOAD": ":".join(filter(None, [inherited.get("LD_PRELOAD"), library])),
            # AddressSanitizer ends a program in which any library is loaded before its own.
            "ASAN_OPTIONS": ":".join(
                filter(None, ["verify_asan_link_order=0", inherited.get("ASAN_OPTIONS")])
            ),
        }

    def is_known_to(self, pid: int) -> bool:
        return self._entry.encode() in processes.read_proc(pid, "environ")

    def callers(self) -> list[Caller]:
        found = []
        with contextlib.suppress(OSError):
            while True:
                with self.socket.accept()[0] as connection, contextlib.suppress(OSError):
                    if caller := self._hear(connection):
                        found.append(caller)
        return found

    def _hear(self, connection: socket.socket) -> Caller | None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        connection.settimeout(_HELLO_WAIT_S)
        hello, fds, _, _ = socket.recv_fds(connection, _HELLO.size, 2)
        token, address = _HELLO.unpack(hello.ljust(_HELLO.size))
        if fds and token.rstrip(b"\0") == self._token.encode():
            return Caller(_CREDENTIALS.unpack(credentials)[0], address, fds[0], fds[1] if fds[1:] else None)
        for fd in fds:
            os.close(fd)
        return None
