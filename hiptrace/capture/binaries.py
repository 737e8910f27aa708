"""Where the recorder can read the files that a process has loaded."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from hiptrace.capture import processes

_DELETED = " (deleted)"


class Binaries:
    def __init__(self, pid: int) -> None:
        self._pid, self._root = pid, Path("/")
        self.executable: Path | None = None
        # Noted now, because the process may have ended by the time that a file is asked for.
        self._replaced: dict[str, range] = {}
        self._found: dict[bytes, Path | None] = {}
        folder = processes.folder_of(pid)
        with contextlib.suppress(OSError):
            if not (folder / "root").samefile("/") or not (folder / "ns/mnt").samefile("/proc/self/ns/mnt"):
                self._root = _held_open(folder / "root")
            self.executable = self.find(os.fsencode((folder / "exe").readlink()))

    def find(self, path: bytes) -> Path | None:
        """None if it is gone. Another file at its path would give wrong lines and resources."""
        if path not in self._found:
            self._found[path] = self._look_for(os.fsdecode(path).removesuffix(_DELETED))
        return self._found[path]

    def _look_for(self, path: str) -> Path | None:
        for mapping in processes.mappings_of(self._pid):
            if mapping.path.endswith(_DELETED):
                self._replaced[mapping.path.removesuffix(_DELETED)] = mapping.addresses
        if addresses := self._replaced.get(path):
            # Only root may open these.
            link = processes.folder_of(self._pid) / f"map_files/{addresses.start:x}-{addresses.stop:x}"
            with contextlib.suppress(OSError):
                return _held_open(link)
            return None
        found = self._root / path.lstrip("/")
        return found if os.path.isfile(found) else None  # noqa: PTH113 - Path.is_file raises on some errors.


def _held_open(path: Path) -> Path:
    """So that it can be read for a while after the process has ended."""
    return Path(f"/proc/{os.getpid()}/fd/{os.open(path, os.O_PATH)}")
