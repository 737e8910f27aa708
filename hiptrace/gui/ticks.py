"""Round times for the ruler and the grid."""

from __future__ import annotations

from dataclasses import dataclass

from hiptrace.gui.viewport import Span

_S = 10**9
_STEPS_NS = [
    *(digit * 10**power for power in range(10) for digit in (1, 2, 5)),
    *(seconds * _S for seconds in (10, 15, 30, 60, 120, 300, 600, 900, 1800)),
    *(digit * 10**power * 3600 * _S for power in range(6) for digit in (1, 2, 5)),
]
_UNITS = (("s", _S), ("ms", 10**6), ("µs", 10**3), ("ns", 1))
_MOST_DIGITS = 4


@dataclass(frozen=True)
class Ticks:
    step_ns: int
    times_ns: range
    base_ns: int
    """Labels count from here, where whole times would be too long to read."""

    def label(self, time_ns: int) -> str:
        if self.step_ns >= _S and self.times_ns[-1] >= 120 * _S:
            minutes, seconds = divmod(abs(time_ns) // _S, 60)
            hours = f"{minutes // 60}:{minutes % 60:02}" if self.times_ns[-1] >= 3600 * _S else minutes
            return f"{'-' if time_ns < 0 else ''}{hours}:{seconds:02}"
        largest_ns = max(abs(self.times_ns[0] - self.base_ns), self.times_ns[-1] - self.base_ns, 1)
        return ("+" if self.base_ns else "") + exact(time_ns - self.base_ns, self.step_ns, largest_ns)

    def absolute_label(self, time_ns: int) -> str:
        return exact(time_ns, self.step_ns, max(self.times_ns[-1], 1))


def ticks(span: Span, most: float) -> Ticks:
    step_ns = next((step for step in _STEPS_NS if step * most >= span.length_ns), _STEPS_NS[-1])
    times_ns = range(span.start_ns // step_ns * step_ns, span.end_ns + 1, step_ns)
    base_ns = 0
    if step_ns < _S and span.end_ns > step_ns * 10**_MOST_DIGITS:
        unit_ns = min((unit for _, unit in _UNITS if unit > span.length_ns), default=_S)
        base_ns = span.start_ns // unit_ns * unit_ns
    return Ticks(step_ns, times_ns, base_ns)


def exact(time_ns: int, step_ns: int = 1, largest_ns: int | None = None) -> str:
    """A point in time with every digit down to step_ns, such as "12.345 678 901 s"."""
    size_ns = largest_ns or max(abs(time_ns), 1)
    unit, unit_ns = next(each for each in _UNITS if each[1] <= size_ns)
    whole, rest = divmod(abs(time_ns), unit_ns)
    places = len(str(unit_ns)) - 1
    digits = f"{rest:0{places}}"[: max(places - len(str(step_ns)) + 1, 0)]
    groups = "\u202f".join(digits[first : first + 3] for first in range(0, len(digits), 3))
    return f"{'-' if time_ns < 0 else ''}{whole:,}{'.' if groups else ''}{groups} {unit}"
