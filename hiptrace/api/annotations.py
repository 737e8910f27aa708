"""`hiptrace.range` and `hiptrace.mark`. Imports no numpy: programs call them, traced or not."""

from __future__ import annotations

import ctypes
import functools
import itertools
import linecache
import sys
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from types import FrameType
from typing import Any, cast

# As a PyDLL its calls keep the GIL, so threads take the turns that they take untraced.
_library = ctypes.PyDLL(str(Path(__file__).parent.with_name("capture") / "libhiptrace-annotations.so"))
_mark, _start, _stop = _library.hiptrace_mark, _library.hiptrace_range_start, _library.hiptrace_range_stop
_start.argtypes, _stop.argtypes = [ctypes.c_char_p, ctypes.c_uint64], [ctypes.c_uint64]
# Until a hook has put its jump there, no one listens, and the call is spared.
_first_byte, _JUMP = ctypes.c_ubyte.in_dll(_library, "hiptrace_range_start"), 0xE9
_ids = itertools.count(1 << 62)  # Far from ROCTx's.

# Under `hiptrace run`, the recording would otherwise begin only with the program's first use of a GPU.
if _pass_gate := getattr(ctypes.CDLL(None), "hiptrace_pass_gate", None):
    _pass_gate()


def _not_a_name(annotation: object, name: object) -> TypeError:
    example = f'hiptrace.{type(annotation).__name__}("step")'
    return TypeError(f"A name must be a str, not {type(name).__name__}. Write {example}.")


def _is_at_decorator(frame: FrameType | None) -> bool:
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
    return line.lstrip().startswith("@")


class _Annotation:
    """A context manager, which as a decorator goes around each call."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise _not_a_name(self, name)
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        """A coroutine or a generator is entered when it starts, and left when it has finished."""
        import inspect

        annotation, name = type(self), self._name
        if inspect.isasyncgenfunction(function):
            raise TypeError(
                f"hiptrace.{annotation.__name__} cannot decorate an async generator. Use `with` inside it."
            )

        def call(*arguments: Any, **keywords: Any) -> Any:
            if _first_byte.value != _JUMP:
                return function(*arguments, **keywords)
            with annotation(name):
                return function(*arguments, **keywords)

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            with annotation(name):
                return await function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Any:
            with annotation(name):
                return (yield from function(*arguments, **keywords))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        wrapper = wait if inspect.iscoroutinefunction(function) else wrapper
        return cast(Function, functools.wraps(function)(wrapper))


class mark(_Annotation):
    """Puts a named instant on the calling thread's lane: now, or as a decorator at each call."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # Python evaluates a decorator where its function is defined, which is no call of that function.
        if _first_byte.value == _JUMP and not _is_at_decorator(sys._getframe().f_back):
            _mark(name.encode(errors="replace"))


class range(_Annotation):
    """Names a stretch of the calling thread's work."""

    __slots__ = ("_open",)

    def __init__(self, name: str) -> None:
        # Not through super(), to keep an untraced range cheap.
        if not isinstance(name, str):
            raise _not_a_name(self, name)
        self._name = name
        self._open: list[tuple[int, int]] = []
        """The thread and the id of each entry, since one object can be entered again before it is left."""

    def __enter__(self) -> None:
        if _first_byte.value == _JUMP:
            range_id = next(_ids)
            self._open.append((get_ident(), range_id))
            _start(self._name.encode(errors="replace"), range_id)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._open:
            self._leave()

    def _leave(self) -> None:
        entries, thread = self._open[::-1], get_ident()
        # A generator can be resumed by another thread than the one that entered.
        for entry in [each for each in entries if each[0] == thread] or entries:
            try:
                self._open.remove(entry)
            except ValueError:
                continue  # Another thread was quicker.
            _stop(entry[1])
            return
