"""How `hiptrace save` and `hiptrace.save` reach a flight recorder. Imports no numpy: programs call it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import struct
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from hiptrace.trace.errors import HiptraceError

_PREFIX = "hiptrace-flight-"
_MESSAGE_BYTES = 1 << 16
_REASON_CHARACTERS = 500
# A recorder says at once that it will answer. One that is stopped must not hold up the program for ever.
_ACCEPTED, _PATIENCE_S = b"accepted", 10
_CREDENTIALS = struct.Struct("iII")


def _peer(connection: socket.socket) -> tuple[int, int]:
    pid, uid, _ = _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return pid, uid


@dataclass
class Request:
    reason: str
    _connection: socket.socket

    def answer(self, **fields: str) -> None:
        with self._connection, contextlib.suppress(OSError):
            self._connection.send(json.dumps(fields).encode(), socket.MSG_NOSIGNAL)


class Listener:
    """Serves its own user, and the processes that it traces."""

    def __init__(self, traced_pids: Container[int]) -> None:
        self._traced_pids = traced_pids
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{_PREFIX}{os.urandom(8).hex()}")
        self._socket.listen()
        self._silent: list[socket.socket] = []

    def requests(self, path: Path) -> Iterator[Request]:
        """Those that name this trace, one of its processes, or nothing. It never waits."""
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                pid, uid = _peer(connection)
                if uid == os.geteuid() or pid in self._traced_pids:
                    self._silent.append(connection)
                else:
                    connection.close()
        connections, self._silent = self._silent, []
        for connection in connections:
            try:
                asked = json.loads(connection.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT))
                target, reason = asked["target"], str(asked["reason"])[:_REASON_CHARACTERS]
                is_ours = target in (None, str(path)) or target in self._traced_pids
                if is_ours:
                    connection.send(_ACCEPTED, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                self._silent.append(connection)
                continue
            except (OSError, ValueError, LookupError, TypeError):
                is_ours = False
            if is_ours:
                yield Request(reason.encode(errors="replace").decode(), connection)
            else:
                connection.close()

    def close(self) -> None:
        for each in (self._socket, *self._silent):
            each.close()


def ask_to_save(target: Path | int | None, reason: str) -> list[Path]:
    """Asks the recorders of a trace, of a process, or all of this user's, and waits for their snapshots."""
    names = set(re.findall(rf"@({_PREFIX}\w+)", Path("/proc/net/unix").read_text(errors="replace")))
    named = str(target.resolve()) if isinstance(target, Path) else target
    message = json.dumps({"target": named, "reason": reason[:_REASON_CHARACTERS]}).encode()
    answers = []
    with contextlib.ExitStack() as stack:
        asked = []
        for name in names:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            with contextlib.suppress(OSError):
                connection.settimeout(_PATIENCE_S)
                connection.connect(f"\0{name}")
                # Anyone can take such a name.
                if _peer(connection)[1] in (0, os.geteuid()):
                    connection.send(message, socket.MSG_NOSIGNAL)
                    asked.append(connection)
        for connection in asked:
            with contextlib.suppress(OSError, ValueError):
                if connection.recv(_MESSAGE_BYTES) != _ACCEPTED:
                    continue
                connection.settimeout(None)
                answers.append(json.loads(connection.recv(_MESSAGE_BYTES)))
    for answer in answers:
        if "error" in answer:
            raise HiptraceError(answer["error"])
    return sorted(Path(answer["path"]) for answer in answers)


def save(reason: str = "The program called hiptrace.save") -> Path | None:
    """Has the flight recorder that traces this process save a snapshot. None if there is no such recorder.

    It returns when the snapshot is whole, which takes up to a second, since that holds what follows too.
    """
    return next(iter(ask_to_save(os.getpid(), reason)), None)
