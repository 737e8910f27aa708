"""The colours of slices. A name has the same colour in every trace, on every machine."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import GPU_KINDS
from hiptrace.analysis.idle.causes import Cause
from hiptrace.gui.raster import Pixels, mix
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Trace


def argb(colour: str) -> int:
    return 0xFF000000 | int(colour[1:], 16)


# Light enough for dark text, and never red, which is kept for failures.
_NAMED = np.uint32(0xFF000000) | np.array([
    0x7FB2FF, 0x74D3AE, 0xF2B56B, 0xC9A3F5, 0x6FCBE6, 0xB3D46E, 0xF0A0CB, 0xE8D06A,
    0x9AA6F7, 0x8FD68A, 0xE5A98B, 0x5FCFC9, 0xDBA0E8, 0xA3C6F2, 0xCFC58A, 0x86BFA5,
    0xF5C3A0, 0xB5B0E0, 0x98DFE0, 0xD9B2BD, 0xC4E3A0, 0x79AED6, 0xD6AE72,
], np.uint32)  # fmt: skip
_BY_KIND = {
    Kind.COPY: "#4fc3b0",
    Kind.FILL: "#a9cf8f",
    Kind.REPLAY: "#a9b4e8",
    Kind.WAIT: "#e9c46a",
    Kind.STREAM_WAIT: "#e6d5a3",
    Kind.ALLOC: "#bfa6f2",
    Kind.FREE: "#d5c8f0",
    Kind.LOAD: "#e3a582",
    Kind.CALL: "#b9c1ce",
}
_BY_CAUSE = {
    Cause.LAUNCHING: "#f0a35e",
    Cause.WAIT: _BY_KIND[Kind.WAIT],
    Cause.BLOCKING_COPY: _BY_KIND[Kind.COPY],
    Cause.ALLOCATION: _BY_KIND[Kind.ALLOC],
    Cause.CODE_LOADING: _BY_KIND[Kind.LOAD],
    Cause.RUNTIME_CALL: "#d9c27a",
    Cause.HOST_FUNCTION: "#d98fb0",
    Cause.HOST_WORK: "#ee9cc3",
    Cause.OTHER_STREAM: "#7fb2ff",
    Cause.UNEXPLAINED: "#c4c4b8",
    Cause.DISPATCH: "#a9c9a4",
}
OF_CAUSES = np.array([argb(_BY_CAUSE.get(cause, "#b4bac6")) for cause in Cause], np.uint32)
_CALL_GREY = np.uint32(argb("#cdd3dd"))
FAILED, UNTIMED, UNFINISHED = argb("#ff6b74"), argb("#b4bac6"), argb("#f4b64a")


def colour_of_name(short_name: str) -> int:
    return int(_NAMED[zlib.crc32(short_name.encode(errors="replace")) % len(_NAMED)])


class OpColours:
    """For each op, the colour of its GPU work and the greyer one of its call."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._names: list[int] = []
        self._work: Pixels = np.empty(0, np.uint32)
        self._calls = self._work

    def of(self, ops: NDArray[Any], *, on_gpu: bool) -> Pixels:
        if len(self._work) < len(self._trace.ops):
            self._extend()
        colours: NDArray[np.uint32] = (self._work if on_gpu else self._calls).take(ops)
        return colours

    def _extend(self) -> None:
        ops = self._trace.ops[len(self._work) :]
        self._names += [colour_of_name(name.short) for name in self._trace.names[len(self._names) :]]
        work = np.array([*self._names, UNTIMED], np.uint32)[ops["name"]]
        for kind, colour in _BY_KIND.items():
            work[ops["kind"] == kind] = argb(colour)
        work[ops["error"] != NONE] = FAILED
        is_greyed = np.isin(ops["kind"], (*GPU_KINDS, Kind.RANGE)) & (ops["error"] == NONE)
        self._work = np.concatenate([self._work, work])
        self._calls = np.concatenate([self._calls, mix(work, _CALL_GREY, 0.4 * is_greyed)])
