"""Another process's memory."""

from __future__ import annotations

import errno
import os
import struct
from typing import Any

from hiptrace.capture import processes
from hiptrace.capture.inject.errors import NotNowError, ProgramGoneError, RefusalError

PAGE_BYTES = 4096
_MAX_READ_BYTES = 1 << 28
_MAX_TEXT_BYTES = 1 << 18


class Memory:
    """It stays with the program that the process ran when it was opened, so nothing reaches a later one."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def open(cls, pid: int) -> Memory:
        return cls(os.open(processes.folder_of(pid) / "mem", os.O_RDWR))

    def close(self) -> None:
        os.close(self.fd)

    def read(self, address: int, size: int) -> bytes:
        data = b""
        try:
            if 0 < size <= _MAX_READ_BYTES and not (data := os.pread(self.fd, size, address)):
                raise ProgramGoneError
        except (OSError, OverflowError):
            pass
        if len(data) != size:
            raise NotNowError("its libraries keep changing. Attach when it has loaded them.")
        return data

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def text(self, address: int) -> bytes:
        """Up to a NUL. It reads page by page, because the next may not be mapped."""
        data = b""
        while b"\0" not in data and len(data) < _MAX_TEXT_BYTES:
            data += self.read(address + len(data), PAGE_BYTES - (address + len(data)) % PAGE_BYTES)
        return data.partition(b"\0")[0]

    def write(self, address: int, data: bytes) -> None:
        """Also to code, as a debugger does."""
        try:
            written = os.pwrite(self.fd, data, address)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise RefusalError(
                "the kernel does not let its code be changed. Boot with proc_mem.force_override=always."
            ) from error
        if written != len(data):
            raise ProgramGoneError
