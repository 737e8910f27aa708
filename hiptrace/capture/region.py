"""Records a part of the calling program."""

from __future__ import annotations

import contextlib
import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from hiptrace.trace.errors import HiptraceError

_PR_SET_PTRACER = 0x59616D61
READY = "hiptrace: recording"


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str],
    *,
    force: bool = False,
    kernel: str | None = None,
    timing: bool = True,
    stacks: bool = True,
) -> Iterator[Path]:
    """Traces this process's GPU work inside the block. The file is whole when the block has ended.

    Wait for the GPU before the block ends: what is still running 0.2 s later is stored as unfinished.
    """
    command = [
        sys.executable,
        "-P",
        "-m",
        "hiptrace",
        "attach",
        str(os.getpid()),
        "--quiet",
        "--join",
        f"--output={path}",
    ]
    command += (
        (["--force"] if force else [])
        + (["--no-timing"] if not timing else [])
        + (["--no-stacks"] if not stacks else [])
        + ([f"--kernel={kernel}"] if kernel else [])
    )
    # In a session of its own, so that Ctrl+C ends the block first and the recording after it.
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as recorder:
        assert recorder.stderr
        # Under Yama a child may not trace its parent unless allowed. It is still starting up by now.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (recorder.pid, 0, 0, 0)))
        said = []
        try:
            while (line := recorder.stderr.readline()) and not line.startswith(READY):
                said.append(line)
            if line:
                yield Path(path)
        finally:
            recorder.terminate()
            said.append(recorder.stderr.read())
    if recorder.returncode or not line:
        raise HiptraceError("".join(said).strip().removeprefix("hiptrace: "))
