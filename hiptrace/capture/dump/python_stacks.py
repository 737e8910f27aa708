"""Python's frames in another process, by py-spy, and their places among the native ones."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

import msgspec

from hiptrace.capture import processes
from hiptrace.capture.dump.model import Frame
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.memory import Memory
from hiptrace.symbols.owners import INTERPRETER, python_file
from hiptrace.trace.catalog import Owner

# Built with tail calls, the interpreter's loop is a function for each instruction.
_EVALUATION = re.compile(r"_PyEval_EvalFrameDefault|_TAIL_CALL_\w+")
_TAKES_GIL = re.compile(r"take_gil|_?PyEval_(RestoreThread|AcquireThread|AcquireLock)|PyGILState_Ensure")
_TID_OFFSET = 720  # In glibc's `struct pthread`. Before 3.11, Python does not keep that id.


class _SpiedFrame(msgspec.Struct):
    name: str
    filename: str
    line: int
    is_entry: bool
    is_shim_entry: bool
    """Either says that native code called it, each for some versions of Python."""


class _SpiedThread(msgspec.Struct):
    thread_id: int
    """Its pthread_t."""
    thread_name: str | None
    owns_gil: bool
    frames: list[_SpiedFrame]


@dataclass
class PythonStack:
    evaluations: list[list[Frame]] = field(default_factory=list)
    """The frames that each native call of the interpreter runs. Both levels have the innermost first."""
    name: str = ""
    holds_gil: bool = False


def read_python_stacks(pid: int, memory: Memory) -> dict[int, PythonStack]:
    """By the id that the process has for the thread. Empty without an interpreter that py-spy knows."""
    if b"python" not in processes.read_proc(pid, "maps"):
        return {}
    # Its own way to stop threads would make their system calls fail.
    command = [_py_spy(), "dump", "--nonblocking", "--json", "--pid", str(pid)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    stacks = {}
    with contextlib.suppress(msgspec.DecodeError, RefusalError):
        for thread in msgspec.json.decode(done.stdout.decode(errors="replace"), type=list[_SpiedThread]):
            (tid,) = memory.unpack("<i", thread.thread_id + _TID_OFFSET)
            stacks[tid] = PythonStack(_evaluations(pid, thread), thread.thread_name or "", thread.owns_gil)
    return stacks


@cache
def _py_spy() -> str:
    """It is installed as a program, whose folder need not be on the PATH."""
    installed = (str(each.locate()) for each in metadata.files("py-spy") or () if each.name == "py-spy")
    return next(installed, "py-spy")


def _evaluations(pid: int, thread: _SpiedThread) -> list[list[Frame]]:
    evaluations: list[list[Frame]] = [[]]
    for frame in thread.frames:
        file, owner = _python_file(pid, frame.filename)
        evaluations[-1].append(Frame(frame.name, file, frame.line, is_installed=owner != Owner.USER))
        if frame.is_entry or frame.is_shim_entry:
            evaluations.append([])
    return [each for each in evaluations if each]


@cache
def _python_file(pid: int, filename: str) -> tuple[str, Owner]:
    root = processes.folder_of(pid) / "root"
    return python_file(filename, lambda path: os.path.isfile(f"{root}{path}"))  # noqa: PTH113 - never raises.


def runs_python(native: Sequence[Frame]) -> bool:
    return any(map(_is_evaluation, native))


def waits_for_gil(native: Sequence[Frame]) -> bool:
    return any(_TAKES_GIL.fullmatch(each.function) for each in native)


def _is_evaluation(frame: Frame) -> bool:
    return bool(_EVALUATION.fullmatch(frame.function))


def merged(native: Sequence[Frame], python: PythonStack, *, is_whole: bool) -> list[Frame]:
    """Python's frames stand in for the interpreter's own.

    Where the calls of the interpreter cannot all be found, the native frames between Python's are left out.
    """
    found_count, evaluations = sum(map(_is_evaluation, native)), list(python.evaluations)
    do_match = found_count == len(evaluations) or (not is_whole and found_count < len(evaluations))
    frames: list[Frame] = []
    for frame in native:
        is_interpreter = _is_evaluation(frame) or INTERPRETER.fullmatch(frame.binary)
        if is_interpreter and not do_match:
            break
        if _is_evaluation(frame):
            frames += evaluations.pop(0)
        elif not is_interpreter:
            frames.append(frame)
    return frames + [frame for evaluation in evaluations for frame in evaluation]
