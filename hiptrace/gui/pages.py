"""A trace that is too long for memory is shown a part at a time, beside the busy time of the whole."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Floats
from hiptrace.analysis.core.coverage import Coverage
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.gathering import outline
from hiptrace.formats.export.feed import Feed
from hiptrace.gui.viewport import Span
from hiptrace.trace.model import LATEST_NS, Progress, Trace, no_progress
from hiptrace.trace.piece import Piece
from hiptrace.trace.source import Source

PAGE_EVENTS = 2_000_000
Times = tuple[int | None, int | None]
"""A start and an end, where the user has named them."""


@dataclass(frozen=True)
class Page:
    trace: Trace
    span: Span
    whole: Span
    busy: list[Coverage]
    """Of each GPU, over the whole."""

    def busy_shares(self, pixels: int) -> Floats:
        edges_ns = np.linspace(self.whole.start_ns, self.whole.end_ns, pixels + 1).astype(np.int64)
        busy_ns = sum((np.diff(each.before(edges_ns)) for each in self.busy), np.zeros(pixels))
        return np.array(busy_ns / np.maximum(np.diff(edges_ns) * len(self.busy), 1))


def load_page(source: Source, times_ns: Times, progress: Progress) -> Page:
    """From the start that is asked for, as far as fits."""
    uses = [use for use in outline(source).gpus.values() if use.first_ns <= use.last_ns]
    places = source.places()
    ends_ns = np.array([each.end_ns for each in places])
    last_ns = max([*ends_ns[ends_ns < LATEST_NS // 2].tolist(), *(use.last_ns for use in uses)], default=1)
    whole = Span.between(source.kept_from_ns, last_ns)
    order = np.argsort(ends_ns)
    ends_ns, ahead = ends_ns[order], np.cumsum([places[index].segment.events for index in order])

    latest_start_ns = ends_ns[np.searchsorted(ahead, ahead[-1] - PAGE_EVENTS)]
    start_ns = max(whole.start_ns, min(times_ns[0] or 0, whole.end_ns - 1))
    start_ns = start_ns if times_ns[1] else min(start_ns, int(latest_start_ns))
    skipped = np.append(0, ahead)[np.searchsorted(ends_ns, start_ns, "right")]
    end_ns = min(int(ends_ns.take(np.searchsorted(ahead, skipped + PAGE_EVENTS), mode="clip")), whole.end_ns)
    feed = Feed.of(source, Selection(start_ns, None if end_ns == whole.end_ns else end_ns), no_progress)
    trace = Piece.join(list(feed.sliced(progress))).as_trace(feed.catalog)
    return Page(trace, Span.between(start_ns, end_ns), whole, [use.busy for use in uses])
