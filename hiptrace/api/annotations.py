"""`hiptrace.range` and `hiptrace.mark`. Imports no numpy: programs call them, traced or not."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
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


def _not_a_name(name: object) -> TypeError:
    return TypeError(f'A name must be a str, not {type(name).__name__}. Write hiptrace.range("step").')


def mark(name: str) -> None:
    """Puts a named instant on the calling thread's lane."""
    if not isinstance(name, str):
        raise _not_a_name(name)
    if _first_byte.value == _JUMP:
        _mark(name.encode(errors="replace"))


class range:
    """Names a stretch of the calling thread's work, as a context manager or as a decorator."""

    __slots__ = ("_name", "_open")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise _not_a_name(name)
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

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        """The range of a coroutine or a generator lasts until that has finished."""
        import inspect

        name = self._name
        if inspect.isasyncgenfunction(function):
            raise TypeError("hiptrace.range cannot decorate an async generator. Use `with` inside it.")

        def call(*arguments: Any, **keywords: Any) -> Any:
            if _first_byte.value != _JUMP:
                return function(*arguments, **keywords)
            with range(name):
                return function(*arguments, **keywords)

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            with range(name):
                return await function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Any:
            with range(name):
                return (yield from function(*arguments, **keywords))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        wrapper = wait if inspect.iscoroutinefunction(function) else wrapper
        return cast(Function, functools.wraps(function)(wrapper))
