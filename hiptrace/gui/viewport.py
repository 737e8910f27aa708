"""The span of time on screen."""

from __future__ import annotations

from dataclasses import dataclass

MIN_SPAN_NS = 50
_MARGIN = 0.01


@dataclass(frozen=True)
class Span:
    """Whole nanoseconds, so that it is as exact an hour into a trace as at its start."""

    start_ns: int
    end_ns: int

    @classmethod
    def between(cls, one_ns: int, other_ns: int) -> Span:
        """At least a nanosecond long."""
        start_ns = min(one_ns, other_ns)
        return cls(start_ns, max(one_ns, other_ns, start_ns + 1))

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def share_of(self, time_ns: int) -> float:
        return (time_ns - self.start_ns) / self.length_ns

    def time_at(self, share: float) -> int:
        return self.start_ns + round(share * self.length_ns)

    def shifted(self, by_ns: int) -> Span:
        return Span(self.start_ns + by_ns, self.end_ns + by_ns)

    def centred_on(self, time_ns: int) -> Span:
        return self.shifted(time_ns - self.time_at(0.5))

    def zoomed(self, factor: float, about_share: float = 0.5) -> Span:
        """A factor above 1 shows more time. The time at about_share stays where it is."""
        length_ns = max(round(self.length_ns * factor), MIN_SPAN_NS)
        start_ns = self.start_ns + round(about_share * (self.length_ns - length_ns))
        return Span(start_ns, start_ns + length_ns)

    def with_margin(self) -> Span:
        return self.zoomed(1 + 2 * _MARGIN)

    def inside(self, bounds: Span) -> Span:
        """Moved, and shrunk if need be."""
        length_ns = min(max(self.length_ns, MIN_SPAN_NS), bounds.length_ns)
        start_ns = min(max(self.start_ns, bounds.start_ns), bounds.end_ns - length_ns)
        return Span(start_ns, start_ns + length_ns)
