"""Frida's relocator, run in this process.

Frida's own injector cannot be used, even on a thread that is made for it. It returns from each of its calls
by way of a segmentation fault, so the program dies if hiptrace is killed meanwhile. Its agent also hooks the
dynamic loader for all threads, and cannot enter a process whose main thread has ended.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from hiptrace.capture.inject.errors import RefusalError

# Frida looks for phones when it starts: it would unpack and start a daemon, and call Android's debug bridge.
_NO_PHONES = {
    "TMPDIR": os.devnull,
    "XDG_RUNTIME_DIR": os.devnull,
    "ADB_SERVER_SOCKET": f"localfilesystem:{os.devnull}",
}


@functools.cache
def relocator() -> Any:
    """The exports of relocate.js. Only the injector may call this, since it changes the process for good."""
    os.environ.update(_NO_PHONES)
    try:
        import frida

        script = frida.attach(0).create_script(Path(__file__).with_name("relocate.js").read_text())
        script.load()
    except Exception as error:  # Frida's errors have no common base.
        raise RefusalError(
            f"Frida did not start ({error}). Check hiptrace's own limits with `ulimit -a`, or reinstall it."
        ) from error
    return script.exports_sync
