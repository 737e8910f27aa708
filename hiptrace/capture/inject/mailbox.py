"""Calls functions on a thread of another process. hooks/entry/mailbox.h and resident.h are the other end."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from dataclasses import dataclass
from enum import IntEnum

from hiptrace.capture.inject.errors import NotNowError, RefusalError
from hiptrace.capture.inject.memory import Memory

MAGIC = int.from_bytes(b"HTRING06", "little")
_POLL_S = 0.0001
_MAX_CALL_S = 60


class MailboxHeader(ctypes.Structure):
    _fields_ = (
        ("mark", ctypes.c_uint64),
        ("tid", ctypes.c_uint32),
        ("error", ctypes.c_int32),
        ("visits", ctypes.c_uint64),
        ("beat", ctypes.c_uint64),
        ("request", ctypes.c_uint64),
        ("result", ctypes.c_uint64),
        ("function", ctypes.c_uint64),
        ("arguments", ctypes.c_uint64 * 6),
    )


class ResidentHeader(ctypes.Structure):
    _fields_ = (
        ("magic", ctypes.c_uint64),
        ("ring_bytes", ctypes.c_uint64),
        ("libraries", ctypes.c_uint64),
        ("state", ctypes.c_uint32),
        ("wants_hooks", ctypes.c_uint32),
        ("waiting_threads", ctypes.c_uint32),
        ("mailbox", MailboxHeader),
    )


class State(IntEnum):
    UNANNOUNCED = 0
    WILL_CALL = 1
    SILENT = 2


TEXT_BYTES = 1 << 18
MAILBOX_BYTES = ctypes.sizeof(MailboxHeader) + TEXT_BYTES


@dataclass(frozen=True)
class Mailbox:
    memory: Memory
    address: int

    def read(self) -> MailboxHeader:
        return MailboxHeader.from_buffer_copy(self.memory.read(self.address, ctypes.sizeof(MailboxHeader)))

    def hold(self) -> None:
        """Call often: a thread that hears nothing takes hiptrace for stopped, and goes on."""
        self.memory.write(self.address + MailboxHeader.beat.offset, struct.pack("<Q", time.monotonic_ns()))

    def post(self, visit: int, function: int, *arguments: int) -> None:
        """A thread that serves any other visit ignores it."""
        words = [function, *(argument % 2**64 for argument in arguments)]
        self.memory.write(
            self.address + MailboxHeader.function.offset, struct.pack(f"<{len(words)}Q", *words)
        )
        self.memory.write(self.address + MailboxHeader.request.offset, struct.pack("<Q", visit + 1))

    def dismiss(self, visit: int) -> None:
        if self.read().visits == visit:
            self.post(visit, 0)


class Servant:
    """The thread that serves a mailbox, for one visit."""

    def __init__(self, mailbox: Mailbox, header: MailboxHeader) -> None:
        self.mailbox, self.visit = mailbox, int(header.visits)
        self.own_tid = int(header.tid)
        """As the process itself numbers its threads."""
        self.text_address = mailbox.address + ctypes.sizeof(MailboxHeader)

    def call(self, function: int, *arguments: int | bytes) -> int:
        """Bytes are passed as C strings, which lie in a row from text_address on."""
        words, texts = [], b""
        for argument in arguments:
            if isinstance(argument, bytes):
                words.append(self.text_address + len(texts))
                texts += argument + b"\0"
            else:
                words.append(argument)
        if len(texts) > TEXT_BYTES:
            raise RefusalError(
                "its GPU runtime has too many exports. Link the runtime as a library of its own."
            )
        self._check(self.mailbox.read())
        self.mailbox.memory.write(self.text_address, texts)
        self.mailbox.post(self.visit, function, *words)
        for _ in range(int(_MAX_CALL_S / _POLL_S)):
            time.sleep(_POLL_S)
            if not self._check(self.mailbox.read()).request:
                return int(self.mailbox.read().result)
        raise RefusalError(
            "it has been stopped, or loading a library, for a minute. Attach when that is over."
        )

    def call_int(self, function: int, *arguments: int | bytes) -> int:
        """For a function that returns a C int."""
        return ctypes.c_int32(self.call(function, *arguments)).value

    def _check(self, header: MailboxHeader) -> MailboxHeader:
        if header.visits != self.visit:
            raise NotNowError("it stopped waiting for hiptrace. Attach when the machine is less busy.")
        return header


@dataclass(frozen=True)
class Resident:
    """Our library, as it is loaded in a process."""

    memory: Memory
    address: int

    @property
    def mailbox(self) -> Mailbox:
        return Mailbox(self.memory, self.address + ResidentHeader.mailbox.offset)

    def read(self) -> ResidentHeader:
        header = ResidentHeader.from_buffer_copy(
            self.memory.read(self.address, ctypes.sizeof(ResidentHeader))
        )
        if not header.magic:
            raise NotNowError("it is still loading hiptrace's library. Attach again.")
        if header.magic != MAGIC:
            raise RefusalError(OTHER_RELEASE)
        return header

    @property
    def is_gone(self) -> bool:
        """Whether its program has ended, or has been replaced by exec."""
        return not os.pread(self.memory.fd, 1, self.address)

    @property
    def is_waited_at(self) -> bool:
        try:
            return bool(self.read().waiting_threads)
        except RefusalError:
            return False

    def clear_wish(self) -> None:
        """Before looking at its libraries, so that the wish of one that is loaded later is kept."""
        self.memory.write(self.address + ResidentHeader.wants_hooks.offset, bytes(4))


OTHER_RELEASE = "it was traced by another release of hiptrace. Use that release, or restart it."
