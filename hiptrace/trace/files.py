"""Replacing a user's file."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path


def create_draft(draft: Path, replaced: Path) -> int:
    """Opens a new file that no one can read who could not read the one that it will replace."""
    try:
        old = replaced.stat()
    except FileNotFoundError:
        return os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    # Without its group, the old mode would open the file to other people.
    with contextlib.suppress(OSError):
        os.fchown(fd, -1 if os.geteuid() else old.st_uid, old.st_gid)
        os.fchmod(fd, stat.S_IMODE(old.st_mode) & 0o777)
    return fd
