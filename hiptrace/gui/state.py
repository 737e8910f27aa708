"""What the user is looking at. Every widget reads it and follows its signals, and none knows another."""

from __future__ import annotations

from PySide6.QtCore import QObject, Signal

from hiptrace.gui.document import Document
from hiptrace.gui.index.events import EventLanes
from hiptrace.gui.index.lanes import OF_EVENTS, ON_GPU, Pick, Role
from hiptrace.gui.index.search import Matcher, next_match
from hiptrace.gui.viewport import MIN_SPAN_NS, Span
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind

_LIVE_SPAN_NS = 5 * 10**9
# In a shorter span the delay of the recording would push the newest events off the screen.
_CLOCK_FOLLOWED_FROM_NS = 10**9
_AROUND_MOMENT_NS = 10**8
_LIVE_EDGE_SHARE = 0.98
_SMALLEST_REVEALED_SHARE, _REVEALED_SHARE = 0.003, 0.08


class ViewState(QObject):
    span_changed = Signal()
    content_changed = Signal()
    selection_changed = Signal()
    range_changed = Signal()
    highlight_changed = Signal()
    following_changed = Signal()
    revealed = Signal(object)

    def __init__(self, document: Document, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.document = document
        self.is_following = document.is_growing
        self.selection: Pick | None = None
        self.range: Span | None = None
        self.is_dragging_range = self.shows_time_of_day = False
        self.highlight: Matcher | None = None
        self.highlight_lanes: EventLanes | None = None
        self.span = self.bounds
        if self.is_following:
            self._follow(_LIVE_SPAN_NS)
        elif triggers := document.trace.triggers:
            self.range = (
                Span.between(triggers[0].start_ns, triggers[0].end_ns)
                if triggers[0].end_ns > triggers[0].start_ns
                else None
            )
            moment_ns = triggers[0].start_ns
            around = self.range or Span(moment_ns - _AROUND_MOMENT_NS, moment_ns + _AROUND_MOMENT_NS)
            self.span = around.zoomed(3).inside(self.bounds)

    @property
    def bounds(self) -> Span:
        document = self.document
        extent = document.extent
        if document.is_growing:
            extent = Span(extent.start_ns, max(document.now_ns(), extent.start_ns + _LIVE_SPAN_NS))
        return extent.zoomed(1.05) if document.is_growing else extent.with_margin()

    @property
    def selected_kernel_row(self) -> int | None:
        pick, trace = self.selection, self.document.trace
        if pick is None or pick.key.role not in OF_EVENTS:
            return None
        return pick.id if trace.ops["kind"][trace.events.op[pick.id]] == Kind.KERNEL else None

    def show(self, span: Span) -> None:
        """Leaves the tail of a live trace."""
        self.set_following(False)
        self._move(span)

    def fit(self) -> None:
        self.show(self.bounds)

    def zoom(self, factor: float, about_share: float = 0.5) -> None:
        if self.is_following:
            self._follow(self.span.zoomed(factor).length_ns)
        else:
            self._move(
                self.span.zoomed(min(factor, self.bounds.length_ns / self.span.length_ns), about_share)
            )

    def pan(self, share: float) -> None:
        by_ns = round(share * self.span.length_ns) or (share > 0) - (share < 0)
        self.show(self.span.shifted(by_ns))

    def set_following(self, is_following: bool) -> None:
        if is_following != self.is_following:
            self.is_following = is_following
            if is_following:
                self._follow(self.span.length_ns)
            self.following_changed.emit()

    def poll(self) -> bool:
        """Returns whether the trace changed."""
        has_changed = self.document.poll()
        if self.is_following and self.document.is_growing:
            self._follow(self.span.length_ns)
        elif self.is_following:
            self.fit()
        self.content_changed.emit()
        return has_changed

    def select(self, pick: Pick | None) -> None:
        if pick:
            self.set_following(False)
        self.selection = pick
        self.selection_changed.emit()

    def set_range(self, span: Span | None, *, is_dragging: bool = False) -> None:
        if (span, is_dragging) != (self.range, self.is_dragging_range):
            self.range, self.is_dragging_range = span, is_dragging
            self.range_changed.emit()

    def toggle_time_of_day(self) -> None:
        self.shows_time_of_day = not self.shows_time_of_day and bool(self.document.trace.origin_unix_ns)
        self.span_changed.emit()

    def set_highlight(self, matcher: Matcher | None, lanes: EventLanes | None = None) -> None:
        self.highlight, self.highlight_lanes = matcher, lanes
        self.highlight_changed.emit()

    def reveal(self, pick: Pick | None, *, zoom: bool = True) -> None:
        """Selects a slice, and moves the view only as far as is needed to see it."""
        if pick is None:
            return
        self.select(pick)
        target, span = self.document.span_of(pick), self.span
        share = target.length_ns / span.length_ns
        if zoom and target.length_ns and not _SMALLEST_REVEALED_SHARE <= share <= 1:
            self.show(target.zoomed(1 / _REVEALED_SHARE if share < 1 else 1.25))
        elif share <= 1 and not (span.start_ns <= target.start_ns and target.end_ns <= span.end_ns):
            self.show(span.centred_on(target.time_at(0.5)))
        elif not span.start_ns <= target.start_ns <= span.end_ns:
            self.show(span.centred_on(target.start_ns))
        self.revealed.emit(pick)

    def reveal_row(self, row: int) -> None:
        index = self.document.index
        self.reveal(index.pick_of(row, on_gpu=True) or index.pick_of(row, on_gpu=False))

    def focus(self) -> None:
        """Centres the selection, or fits it where it is centred already. With none, fits the whole trace."""
        target = self.document.span_of(self.selection) if self.selection else self.range
        if target is None:
            self.fit()
            return
        centred = self.span.centred_on(target.time_at(0.5)).inside(self.bounds)
        self.show(centred if self.selection and centred != self.span else target.zoomed(1.25))
        if self.selection:
            self.revealed.emit(self.selection)

    def mark(self) -> None:
        """Makes the selected slice the range."""
        if self.selection:
            span = self.document.span_of(self.selection)
            self.set_range(Span.between(span.start_ns, span.end_ns))

    def step(self, step: int) -> None:
        if self.selection and (lane := self.document.lane(self.selection.key)):
            neighbour = lane.neighbour(self.selection.id, step)
            self.reveal(None if neighbour is None else Pick(lane.key, neighbour), zoom=False)

    def step_match(self, step: int) -> None:
        """From the selection, or else from the edge of the view; round the ends of the trace."""
        if self.highlight is None:
            return
        beyond = (self.span.start_ns if step > 0 else self.span.end_ns), NONE
        if self.selection and self.selection.key.role in OF_EVENTS:
            beyond = self.document.span_of(self.selection).start_ns, self.selection.id
        far_end = (self.bounds.start_ns if step > 0 else self.bounds.end_ns + MIN_SPAN_NS), NONE
        index, ops = self.document.index, self.highlight.ops
        self.reveal(next_match(index, ops, beyond, step) or next_match(index, ops, far_end, step))

    def flow(self) -> tuple[Pick, Pick] | None:
        """The selection with its cause or its effect, cause first."""
        pick, index, trace = self.selection, self.document.index, self.document.trace
        if pick is None:
            return None
        row = self.document.derived.row_of(pick)
        kind, parent = trace.ops["kind"][trace.events.op[row]], int(trace.events.parent[row])
        cause, effect = index.pick_of(row, on_gpu=False), index.pick_of(row, on_gpu=True)
        if pick.key.role == Role.GAPS:
            effect = pick
        elif kind == Kind.RANGE:
            effect = pick if pick.key.role == Role.PROJECTED else self.document.derived.projection_of(row)
        elif parent != NONE:
            # An event's record stands behind work on the GPU. Any other parent is a call.
            source = (kind == Kind.CALL and index.pick_of(parent, on_gpu=True)) or index.pick_of(
                parent, on_gpu=False
            )
            cause, effect = source, effect if pick.key.role in ON_GPU else cause
        return (cause, effect) if cause and effect else None

    def follow_flow(self, step: int) -> None:
        if flow := self.flow():
            self.reveal(flow[step > 0], zoom=False)

    def _follow(self, length_ns: int) -> None:
        document = self.document
        edge_ns = document.now_ns() if length_ns >= _CLOCK_FOLLOWED_FROM_NS else document.extent.end_ns
        start_ns = max(
            edge_ns - round(length_ns * _LIVE_EDGE_SHARE), document.extent.start_ns - length_ns // 100
        )
        self._move(Span(start_ns, start_ns + length_ns))

    def _move(self, span: Span) -> None:
        span = span.inside(self.bounds)
        if span != self.span:
            self.span = span
            self.span_changed.emit()
