"""The socket at which the processes of `hiptrace run` wait to be hooked. hooks/gate.c is its other end."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import struct
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from hiptrace.capture import processes

LIBRARY = Path(__file__).with_name("libhiptrace-gate.so")
_MAX_HOLD_S = 15
_MAX_SOCKET_FOLDER_BYTES = 70


@dataclass
class Visitor:
    """A process at the gate."""

    pid: int
    connection: socket.socket
    is_waiting: bool
    """False if it holds the dynamic loader's lock, and so must go on before it can be hooked."""
    since_s: float = field(default_factory=time.monotonic)

    def hold(self) -> None:
        """Call often: a process that hears nothing takes the recorder for stopped, and goes on."""
        try:
            self.is_waiting &= time.monotonic() - self.since_s < _MAX_HOLD_S
            if self.is_waiting:
                self.connection.send(b".", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except OSError:
            self.is_waiting = False


class Gate:
    def __init__(self) -> None:
        # Only its owner can enter the folder. Batch systems set a TMPDIR too long for a socket's address.
        parent = tempfile.gettempdir()
        is_usable = len(os.fsencode(parent)) <= _MAX_SOCKET_FOLDER_BYTES
        self._folder = Path(tempfile.mkdtemp(prefix="hiptrace-", dir=parent if is_usable else "/tmp"))
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind(str(self._folder / "gate"))
        self.socket.setblocking(False)
        self.listen()

    def environment(self, inherited: dict[str, str]) -> dict[str, str]:
        library = LIBRARY
        if {" ", ":"} & set(str(library)):  # LD_PRELOAD has no way to quote these.
            library = self._folder / LIBRARY.name
            library.symlink_to(LIBRARY)
        return {
            "CUDA_INJECTION64_PATH": str(library),
            **inherited,
            "HIPTRACE_GATE": str(self._folder / "gate"),
            "LD_PRELOAD": ":".join(filter(None, [inherited.get("LD_PRELOAD"), str(library)])),
            # AddressSanitizer ends a program in which any library is loaded before its own.
            "ASAN_OPTIONS": ":".join(
                filter(None, ["verify_asan_link_order=0", inherited.get("ASAN_OPTIONS")])
            ),
        }

    def expects(self, pid: int, maps: bytes) -> bool:
        """Whether the process will come by itself when it first uses a GPU."""
        environment = processes.environment_of(pid)
        is_diverted = not environment.get("CUDA_INJECTION64_PATH", "").endswith(LIBRARY.name)
        # A process that sets its own title overwrites the environment that /proc shows.
        has_gate = LIBRARY.name.encode() in maps
        return has_gate and not ("HIPTRACE_GATE" in environment and is_diverted and b"libcuda.so" in maps)

    def listen(self) -> None:
        """The recorder calls this again, since a visitor allows ptrace to the last process that did."""
        self.socket.listen(socket.SOMAXCONN)

    def visitors(self) -> list[Visitor]:
        found = []
        with contextlib.suppress(BlockingIOError):
            while True:
                connection, _ = self.socket.accept()
                pid, _, _ = struct.unpack(
                    "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                )
                connection.settimeout(0.5)
                try:
                    found.append(Visitor(pid, connection, connection.recv(1) == b"w"))
                except OSError:
                    connection.close()
        return found

    def close(self) -> None:
        self.socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)
