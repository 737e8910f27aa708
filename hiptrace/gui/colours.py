"""The colours of slices. A name has the same colour in every trace, on every machine."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.causes import Cause
from hiptrace.analysis.columns import GPU_KINDS
from hiptrace.gui.timeline.raster import Pixels, mix
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Trace


def argb(colour: str) -> int:
    return 0xFF000000 | int(colour[1:], 16)


# Light enough for dark text, and never red, which is kept for failures.
_NAMED = np.array(
    [
        argb(f"#{colour}")
        for colour in "7fb2ff 74d3ae f2b56b c9a3f5 6fcbe6 b3d46e f0a0cb e8d06a 9aa6f7 8fd68a e5a98b 5fcfc9 "
        "dba0e8 a3c6f2 cfc58a 86bfa5 f5c3a0 b5b0e0 98dfe0 d9b2bd c4e3a0 79aed6 d6ae72".split()
    ],
    np.uint32,
)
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
    Cause.HOST_WORK: "#ee9cc3",
    Cause.OTHER_STREAM: "#7fb2ff",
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
        return (self._work if on_gpu else self._calls).take(ops)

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
