"""The bytes of a trace file: a header, then frames that each hold one compressed Arrow batch."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A recording writes its header long before Arrow has been imported.
    import pyarrow as pa

MAGIC = b"HIPTRACE"
VERSION = 3
HEADER = struct.Struct("<8sIqQ")  # magic, version, origin_unix_ns, offset of the latest checkpoint
VERSION_1_HEADER_BYTES = 20  # It has no checkpoints.
FRAME = struct.Struct("<12sIIII")  # table, rows, packed bytes, unpacked bytes, checksum
MAX_ROWS = 1 << 17
MAX_UNPACKED_BYTES = 1 << 30
STOP_SIGNAL = signal.SIGRTMAX
"""Asks a writer to end its recording. Not SIGUSR1, which launchers and batch systems send to the program."""
# A frame has 12 bytes for its table's name.
_SHORT_NAMES = {"communicators": "comms"}
_FULL_NAMES = {short: full for full, short in _SHORT_NAMES.items()}
_FLOCK = struct.Struct("hhqqi4x")


class DamagedFrameError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Frame:
    table: str
    rows: int
    packed_bytes: int
    unpacked_bytes: int
    checksum: int
    offset: int

    @property
    def start(self) -> int:
        return self.offset - FRAME.size

    @property
    def end(self) -> int:
        return self.offset + self.packed_bytes

    def read(self, fd: int) -> pa.RecordBatch:
        import pyarrow as pa

        packed = os.pread(fd, self.packed_bytes, self.offset)
        if _checksum(self.table, packed) != self.checksum:
            raise DamagedFrameError
        try:
            batch = pa.ipc.open_stream(pa.decompress(packed, self.unpacked_bytes, "zstd")).read_next_batch()
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise DamagedFrameError from error
        if batch.num_rows != self.rows:
            raise DamagedFrameError
        return batch


def begin(fd: int, origin_unix_ns: int) -> None:
    """Makes an empty file a trace that is being written. It may be called again before the first frame."""
    Presence.WRITER.announce(fd)
    os.lseek(fd, 0, os.SEEK_SET)
    os.write(fd, HEADER.pack(MAGIC, VERSION, origin_unix_ns, 0))


def _stored_name(table: str) -> bytes:
    return _SHORT_NAMES.get(table, table).encode()


def _checksum(table: str, packed: bytes) -> int:
    return zlib.crc32(packed, zlib.crc32(_stored_name(table)))


def pack(table: str, batch: pa.RecordBatch) -> bytes:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    unpacked = sink.getvalue()
    packed: bytes = pa.compress(unpacked, "zstd", asbytes=True)
    return (
        FRAME.pack(_stored_name(table), batch.num_rows, len(packed), len(unpacked), _checksum(table, packed))
        + packed
    )


def scan(fd: int, offset: int, end: int | None = None) -> Iterator[Frame]:
    """The whole frames from offset on. A frame that is cut short or senseless ends the scan."""
    size = os.fstat(fd).st_size if end is None else end
    while offset + FRAME.size <= size:
        table, *sizes = FRAME.unpack(os.pread(fd, FRAME.size, offset))
        rows, packed_bytes, unpacked_bytes, checksum = sizes
        name = table.rstrip(b"\0").decode(errors="replace")
        frame = Frame(
            _FULL_NAMES.get(name, name), rows, packed_bytes, unpacked_bytes, checksum, offset + FRAME.size
        )
        if frame.end > size or not packed_bytes or rows > MAX_ROWS or unpacked_bytes > MAX_UNPACKED_BYTES:
            return
        yield frame
        offset = frame.end


class Presence(IntEnum):
    """Writers and followers see each other through a lock on one byte each, which ends with its holder."""

    WRITER = 0
    FOLLOWER = 1

    def announce(self, fd: int) -> None:
        self._lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK)

    def is_present(self, fd: int) -> bool:
        return self._lock(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK

    def _lock(self, fd: int, command: int, mode: int) -> int:
        try:
            return int(_FLOCK.unpack(fcntl.fcntl(fd, command, _FLOCK.pack(mode, os.SEEK_SET, self, 1, 0)))[0])
        except OSError:  # Cluster file systems are often mounted without locks.
            return fcntl.F_UNLCK
