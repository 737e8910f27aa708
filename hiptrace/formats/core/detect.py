"""Tells a file's format from its first bytes, and opens it whether or not it is gzipped."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from isal import igzip, isal_zlib

from hiptrace.formats.core.unread import UnreadFormatError, why_unread
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.frames import MAGIC

_HEAD_BYTES = 1 << 16
_DeflateError = cast(type[Exception], isal_zlib.error)
_LONGEST_CAUSE = 300
_GZIP_MAGIC = b"\x1f\x8b"
_CHROME_KEYS = re.compile(rb'"(traceEvents|deviceProperties|distributedInfo|ph)"\s*:')
_CSV_KEYS = re.compile(rb"(?i)kernel[_ ]name|direction|domain\W+function")
_OWN_KEY = re.compile(rb'"hiptrace"\s*:\s*\{')
_CSV_SIBLING = re.compile(r"(.*?)(kernel|hip_api|marker_api|rccl_api|regions|memory_copy)_trace(.*)")
_READABLE = (
    "hiptrace reads its own files, Chrome JSON, rocprofv3's CSV, JSON and database, rpd, "
    "and the SQLite export of Nsight Systems."
)


class Format(IntEnum):
    """Where two files hold the same run, the format that comes first tells more of it."""

    NATIVE = 0
    OWN_JSON = 1
    DATABASE = 2
    ROCPROF_JSON = 3
    CHROME_JSON = 4
    ROCPROF_CSV = 5


@dataclass(frozen=True)
class Input:
    path: Path
    format: Format
    is_gzipped: bool
    is_certain: bool = True
    """If not, it has no sign of a trace so far, and is read only where it is named."""

    @property
    def run(self) -> Path:
        """A pattern for the files that make one trace with this one, as the CSVs of a rocprofv3 run do."""
        sibling = _CSV_SIBLING.fullmatch(self.path.name) if self.format == Format.ROCPROF_CSV else None
        return self.path.parent.resolve() / f"{sibling[1]}*{sibling[3]}" if sibling else self.path

    @contextmanager
    def open(self) -> Iterator[tuple[BinaryIO, Callable[[], float]]]:
        """Gives the unpacked bytes, and a function that tells what share of the file has been read."""
        with explained(self.path), self.path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size or 1
            content = _gunzipped(file) if self.is_gzipped else file
            yield content, lambda: min(file.tell() / size, 1)

    @contextmanager
    def open_text(self) -> Iterator[tuple[TextIO, Callable[[], float]]]:
        with self.open() as (content, share):
            # Kineto copies names as they are, UTF-8 or not.
            yield io.TextIOWrapper(content, "utf-8-sig", errors="replace", newline="\n"), share

    @contextmanager
    def unpacked(self) -> Iterator[Path]:
        """For a reader that must seek."""
        if not self.is_gzipped:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, self.path.stem)
            with self.open() as (content, _), copy.open("wb") as file:
                shutil.copyfileobj(content, file)
            yield copy


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns what parsers and numpy raise on bad input into an error that names the file."""
    try:
        yield
    except (EOFError, igzip.BadGzipFile, _DeflateError) as error:
        raise HiptraceError(f"{path} is a damaged or cut gzip file ({error}). Copy it again.") from error
    except MemoryError:
        raise HiptraceError(f"Cannot read {path}: it does not fit in memory. Use a shorter trace.") from None
    except OSError as error:
        raise HiptraceError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
        sqlite3.Error,
        csv.Error,
    ) as error:
        cause = "".join(filter(str.isprintable, str(error)[:_LONGEST_CAUSE])).rstrip(".")
        raise HiptraceError(f"Cannot read {path}: {cause}. Use the file as its profiler wrote it.") from error


def detect(path: Path) -> Input:
    """Raises for a file that cannot be a trace."""
    with explained(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise HiptraceError(f"{path} is a pipe or a device. Save the trace to a file, and name that.")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if is_gzipped := head.startswith(_GZIP_MAGIC):
                file.seek(0)
                head = _gunzipped(file).read(_HEAD_BYTES)
    if not head:
        raise HiptraceError(f"{path} is empty. Record or copy it again.")
    if MAGIC.startswith(head[: len(MAGIC)]):
        return Input(path, Format.NATIVE, is_gzipped)
    if head.startswith(b"SQLite format 3\0"):
        return Input(path, Format.DATABASE, is_gzipped, b"rocpd_" in head or b"StringIds" in head)
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if why := why_unread(path.name, head):
        raise UnreadFormatError(f"{path} {why}")
    if text.startswith((b"{", b"[")):
        if b'"rocprofiler-sdk-tool"' in text[:100]:
            return Input(path, Format.ROCPROF_JSON, is_gzipped)
        is_trace = bool(_CHROME_KEYS.search(text))
        is_own = is_trace and _OWN_KEY.search(text.partition(b'"traceEvents"')[0])
        return Input(path, Format.OWN_JSON if is_own else Format.CHROME_JSON, is_gzipped, is_trace)
    if re.search(rb"(?i)start[_ ]timestamp", text) and b"\0" not in text:
        # Counter and HSA tables have times too, and repeat what the other files of their run hold.
        repeats = re.search(rb"Counter_Name|HSA_\w+_API", text) and "regions_trace" not in path.name
        has_events = _CSV_KEYS.search(text) and not repeats
        return Input(path, Format.ROCPROF_CSV, is_gzipped, bool(has_events))
    raise HiptraceError(f"{path} is not a trace. {_READABLE}")


def _gunzipped(file: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, igzip.open(file))  # type: ignore[no-untyped-call]
