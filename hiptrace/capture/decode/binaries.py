"""Where the recorder can read the files that a process has loaded."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from hiptrace.capture import processes


def base_name(path: bytes) -> str:
    return path.rpartition(b"/")[2].removesuffix(b" (deleted)").decode(errors="replace")


class Binaries:
    def __init__(self, pid: int) -> None:
        self._pid, self._root = pid, Path("/")
        self._found: dict[tuple[bytes, int], Path | None] = {}
        # Noted now as well, because the process may have ended by the time that a file is asked for.
        self._replaced = self._replaced_mappings()
        self.executable: Path | None = None
        folder = processes.folder_of(pid)
        with contextlib.suppress(OSError):
            if not (folder / "root").samefile("/") or not (folder / "ns/mnt").samefile("/proc/self/ns/mnt"):
                self._root = _held_open(folder / "root")
            self.executable = self.find(os.fsencode((folder / "exe").readlink()))

    def find(self, path: bytes, mapped_at: int = 0) -> Path | None:
        """None if it is gone. Another file at its path would give wrong lines and resources."""
        if (path, mapped_at) not in self._found:
            self._found[path, mapped_at] = self._look_for(os.fsdecode(path), mapped_at)
        return self._found[path, mapped_at]

    def has_file(self, path: str) -> bool:
        return os.path.isfile(self._root / path.lstrip("/"))  # noqa: PTH113 - Path.is_file raises on some errors.

    def _replaced_mappings(self) -> list[range]:
        return [
            each.addresses for each in processes.mappings_of(self._pid) if each.path.endswith(" (deleted)")
        ]

    def _look_for(self, path: str, mapped_at: int) -> Path | None:
        if mapped_at:
            self._replaced = self._replaced_mappings() or self._replaced
        if area := next((each for each in self._replaced if mapped_at in each), None):
            with contextlib.suppress(OSError):  # Only root may open these.
                return _held_open(processes.folder_of(self._pid) / f"map_files/{area.start:x}-{area.stop:x}")
            return None
        return self._root / path.lstrip("/") if self.has_file(path) else None


def _held_open(path: Path) -> Path:
    """So that it can be read for a while after the process has ended."""
    return Path(f"/proc/{os.getpid()}/fd/{os.open(path, os.O_PATH)}")
