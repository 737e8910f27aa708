"""Reads parts of compressed data without ever holding the whole."""

from __future__ import annotations

from hiptrace.symbols.image import CorruptError

_MAX_PART_BYTES = 1 << 30
_MAX_RATIO = 1000
_ANY_RATIO_BYTES = 1 << 26
_CHUNK_BYTES = 1 << 20


class Inflater:
    """Reads forwards only. Memory follows what the data really holds, never the sizes that headers claim."""

    def __init__(self, packed: memoryview, *, is_zstd: bool) -> None:
        import pyarrow as pa  # Slow to import, and most binaries are not compressed.

        # Arrow's "gzip" reads zlib streams too.
        self._stream = pa.CompressedInputStream(pa.BufferReader(packed), "zstd" if is_zstd else "gzip")
        self._position = 0
        self._limit_bytes = max(_MAX_RATIO * len(packed), _ANY_RATIO_BYTES)

    def read(self, offset: int, size: int) -> memoryview:
        if offset < self._position:
            raise CorruptError("its parts overlap")
        if size > _MAX_PART_BYTES:
            raise CorruptError(f"it claims to unpack to over {_MAX_PART_BYTES >> 30} GiB")
        if offset + size > self._limit_bytes:
            raise CorruptError(f"it claims to unpack to over {_MAX_RATIO} times its size")
        while self._position < offset:
            self._chunk(offset)
        part = bytearray()
        while self._position < offset + size:
            part += self._chunk(offset + size)
        return memoryview(part)

    def _chunk(self, end: int) -> bytes:
        try:
            chunk: bytes = self._stream.read(min(end - self._position, _CHUNK_BYTES))
        except OSError as error:
            raise CorruptError("its compressed data is damaged") from error
        if not chunk:
            raise CorruptError("its compressed data ends early")
        self._position += len(chunk)
        return chunk
