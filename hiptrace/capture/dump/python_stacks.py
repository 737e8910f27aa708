"""Python's frames in another process, by pystack, and their places among the native ones."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from pystack.engine import get_process_threads
from pystack.errors import PystackError
from pystack.types import PyCodeObject

from hiptrace.capture import processes
from hiptrace.capture.dump.model import Frame

INTERPRETER = re.compile(r"(lib)?python[0-9.]*[tdm]*(\.so[0-9.]*)?")
# Built with tail calls, the interpreter's loop is a function for each instruction.
_EVALUATION = re.compile(r"_PyEval_EvalFrameDefault|_TAIL_CALL_\w+")
_TAKES_GIL = re.compile(r"take_gil|_?PyEval_(RestoreThread|AcquireThread|AcquireLock)|PyGILState_Ensure")
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python[0-9.]+t?)/")


@dataclass
class PythonStack:
    evaluations: list[list[Frame]] = field(default_factory=list)
    """The frames that each native call of the interpreter runs. Both levels have the innermost first."""
    holds_gil: bool = False


def read_python_stacks(pid: int) -> dict[int, PythonStack]:
    """By the thread's id. Empty where there is no interpreter, or one that pystack does not know."""
    stacks: dict[int, PythonStack] = {}
    with contextlib.suppress(PystackError, OSError, RuntimeError, ValueError):
        # Its own way to stop threads makes their system calls fail.
        for thread in get_process_threads(pid, stop_process=False):
            stack = stacks.setdefault(thread.tid, PythonStack())
            stack.holds_gil |= thread.holds_the_gil > 0
            for frame in thread.all_frames:
                if frame.is_entry or not stack.evaluations:
                    stack.evaluations.insert(0, [])
                if not frame.is_shim:
                    stack.evaluations[0].insert(0, _frame_of(pid, frame.code))
    return stacks


def _frame_of(pid: int, code: PyCodeObject) -> Frame:
    is_installed = bool(_INSTALLED.match(code.filename)) or code.filename.startswith("<frozen ")
    return Frame(
        code.scope, _module_path(pid, code.filename), code.location.lineno, is_installed=is_installed
    )


@cache
def _module_path(pid: int, filename: str) -> str:
    """From its top package on, so that it is the same on every node and names no home folder."""
    if installed := _INSTALLED.match(filename):
        return filename[installed.end() :]
    path, root = PurePosixPath(filename), processes.folder_of(pid) / "root"
    for folder in path.parents if path.is_absolute() else ():
        if not os.path.isfile(Path(root, *folder.parts[1:], "__init__.py")):  # noqa: PTH113 - never raises.
            return str(path.relative_to(folder))
    return path.name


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
