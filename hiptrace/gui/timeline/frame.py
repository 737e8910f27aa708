"""Draws the rows in sight into an image. The cost follows the pixels, never the number of events."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import repeat
from math import ceil

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QBrush, QColor, QFontMetrics, QImage, QPainter, QPen

from hiptrace.analysis.core import units
from hiptrace.analysis.core.columns import Mask
from hiptrace.gui import colours, theme
from hiptrace.gui.colours import argb
from hiptrace.gui.describe import slice_labels
from hiptrace.gui.index.lanes import ON_GPU, Lane, LaneKey, Role
from hiptrace.gui.index.track import Ids, PixelSample, Track
from hiptrace.gui.raster import Pixels, draw_area, draw_slices, mix
from hiptrace.gui.state import ViewState
from hiptrace.gui.ticks import Ticks, ticks
from hiptrace.gui.timeline.labels import Labels
from hiptrace.gui.timeline.rows import PADDING, Row, Rows
from hiptrace.gui.viewport import Span

HEADER_WIDTH = 216
_TICK_SPACING = 105
_INDENT = 12
_LABELLED_FROM = 30
_TEXT_INSET = 3
_GAP_LINE = 3
_TROUBLE_COLOURS = {
    Role.FAILED: colours.FAILED,
    Role.UNTIMED: colours.UNTIMED,
    Role.UNFINISHED: colours.UNFINISHED,
}


@dataclass(frozen=True)
class Axis:
    """Between time and x, in a widget whose left part holds the rows' titles."""

    span: Span
    widget_width: int

    @property
    def width(self) -> int:
        return max(self.widget_width - HEADER_WIDTH, 1)

    @property
    def pixel_ns(self) -> float:
        return self.span.length_ns / self.width

    @property
    def ticks(self) -> Ticks:
        return ticks(self.span, max(self.width / _TICK_SPACING, 1))

    def x_of(self, time_ns: int) -> float:
        """Held near the widget, since Qt draws nothing at a huge coordinate."""
        return HEADER_WIDTH + min(max(self.span.share_of(time_ns), -1), 2) * self.width

    def share_at(self, x: float) -> float:
        return min(max((x - HEADER_WIDTH) / self.width, 0), 1)

    def time_at(self, x: float) -> int:
        return self.span.time_at(self.share_at(x))


class FrameRenderer:
    def __init__(self, state: ViewState, rows: Rows) -> None:
        self._state, self._rows, self._document = state, rows, state.document
        self._labels = Labels(1)
        self._pixels: Pixels = np.empty((0, 0), np.uint32)
        self._band = self._pixels
        self._titles: tuple[object, QImage] = None, QImage()
        self._ratio = 1.0
        self.drawn_labels: list[tuple[int, int, float, str, str]] = []
        """x, y, room, text and colour."""

    def render(self, size: QSize, ratio: float, scroll: int) -> QImage:
        """The image shares its memory with the next."""
        shape = (
            max(ceil(size.height() * ratio), 1),
            max(ceil(size.width() * ratio), ceil(HEADER_WIDTH * ratio) + 2),
        )
        if self._pixels.shape != shape or ratio != self._ratio:
            self._pixels, self._ratio = np.empty(shape, np.uint32), ratio
            self._band = self._pixels[:, round(HEADER_WIDTH * ratio) :]
        if self._labels.pixel_ratio != ratio:
            self._labels = Labels(ratio)
        axis, shown = Axis(self._state.span, size.width()), self._rows.between(scroll, scroll + size.height())
        self.drawn_labels = []
        self._draw_background(axis, shown, scroll)
        for row in shown:
            self._draw_row(row, row.top - scroll, size.height())
        image = QImage(self._pixels.data, shape[1], shape[0], QImage.Format.Format_RGB32)
        image.setDevicePixelRatio(ratio)
        with QPainter(image) as painter:
            for label in self.drawn_labels:
                self._labels.draw(painter, *label)
            self._draw_unanalysed(painter, axis, shown, scroll)
            self._draw_holes(painter, axis, shown, scroll)
            painter.drawImage(0, 0, self._title_column(shown, scroll, size.height()))
        return image

    def _device(self, y: float) -> int:
        return round(y * self._ratio)

    def _draw_background(self, axis: Axis, shown: list[Row], scroll: int) -> None:
        look, band = theme.current(), self._band
        line = np.full(band.shape[1], argb(look.base), np.uint32)
        grid = np.array([axis.span.share_of(time_ns) for time_ns in axis.ticks.times_ns]) * len(line)
        line[grid[(grid >= 0) & (grid < len(line))].astype(int)] = argb(look.grid)
        band[:] = line
        for row in shown:
            top, bottom = self._device(row.top - scroll), self._device(row.top + row.height - scroll)
            if row.indent == 0 or row.key is None:
                band[max(top, 0) : bottom] = argb(look.band if row.indent == 0 else look.window)
            band[max(bottom - 1, 0) : bottom] = argb(look.line if row.is_heading else look.grid)

    def _draw_row(self, row: Row, y: int, bottom: int) -> None:
        if row.key is None:
            return
        if row.key.role in (Role.BUSY, Role.MEMORY):
            top = self._device(y + 2 * PADDING)
            self._draw_chart(row.key, top, self._device(y + row.height) - 1 - top)
        elif lane := self._document.lane(row.key):
            step = self._rows.track_height
            for depth, track in enumerate(lane.tracks[row.depths.start : row.depths.stop]):
                if -step < y + depth * step < bottom:
                    self._draw_track(lane, track, y + depth * step + PADDING, step - PADDING)
            self._draw_matches(lane, y)

    def _sample(self, track: Track | None) -> PixelSample | None:
        span, pixels = self._state.span, self._band.shape[1]
        return track.sample(span.start_ns, span.length_ns / pixels, pixels) if track else None

    def _draw_chart(self, key: LaneKey, top: int, height: int) -> None:
        look = theme.current()
        if key.role == Role.MEMORY:
            share = self._document.derived.memory_share(key.owner, self._state.span, self._band.shape[1])
            draw_area(self._band, top, height, share, argb(look.memory), argb(look.base), 0.22)
        elif sample := self._sample(self._document.index.busy.get(key.owner)):
            draw_area(self._band, top, height, sample.share, argb(look.busy), argb(look.base))

    def _draw_track(self, lane: Lane, track: Track, y: int, height: int) -> None:
        sample = self._sample(track)
        if sample is None:
            return
        look, role, ids = theme.current(), lane.key.role, track.ids.take(sample.position)
        top, bottom, base = self._device(y), self._device(y + height), argb(look.base)
        label_y = y + (height - self._labels.height) // 2
        if role == Role.GAPS:
            # Pale over a strong line, so that idling is never taken for work.
            fill = colours.OF_CAUSES.take(self._document.derived.gaps[lane.key.owner].cause.take(ids))
            pale, line = mix(np.uint32(base), fill, 0.25), self._device(_GAP_LINE)
            draw_slices(self._band, top, bottom - line - top, sample, pale, pale, base)
            draw_slices(self._band, bottom - line, line, sample, fill, fill, base)
            self._add_labels(lane.key, sample, ids, label_y - 1, look.text)
            return
        ops = self._document.trace.events.op.take(self._document.derived.rows_of(lane.key, ids))
        fill, ink = self._document.colours.of(ops, on_gpu=role in ON_GPU), theme.SLICE_TEXT
        mixed: Pixels | np.uint32 = np.uint32(argb(look.mixed if role in ON_GPU else look.mixed_calls))
        if role in _TROUBLE_COLOURS:
            mixed = fill = np.full_like(fill, _TROUBLE_COLOURS[role])
        is_dimmed = None
        if highlight := self._state.highlight:
            is_dimmed = ~highlight.ops.take(ops)
            mixed = fill = mix(fill, np.uint32(argb(look.dimmed)), 0.9 * is_dimmed)
        if role == Role.FAILED:
            sample.share[:] = 1
        draw_slices(self._band, top, bottom - top, sample, fill, mixed, base)
        self._add_labels(lane.key, sample, ids, label_y, ink, is_dimmed)

    def _draw_matches(self, lane: Lane, y: int) -> None:
        """Matches too narrow to stand for their pixel get a tick of their own."""
        matches = self._state.highlight_lanes
        found = matches.lanes.get(lane.key) if matches else None
        for track in found.tracks[:1] if found else ():
            if (sample := self._sample(track)) is None:
                continue
            columns = np.flatnonzero(sample.is_used & (sample.width < 2))
            ops = self._document.trace.events.op.take(track.ids.take(sample.position[columns]))
            top = self._device(y + PADDING)
            ticks_band = self._band[max(top, 0) : max(self._device(y + self._rows.track_height), 0)]
            if lane.depth > 1 or len(columns) > len(sample.share) // 4:
                # Full ticks would pass for a full lane, or hide the slices above a nested match.
                ticks_band = self._band[max(top - 1, 0) : max(top + self._device(3), 0)]
            ticks_band[:, columns] = mix(
                self._document.colours.of(ops, on_gpu=True), np.uint32(argb(theme.current().text)), 0.2
            )

    def _add_labels(
        self, key: LaneKey, sample: PixelSample, ids: Ids, y: int, ink: str, is_dimmed: Mask | None = None
    ) -> None:
        wide = np.flatnonzero(sample.is_used & (sample.width >= _LABELLED_FROM * self._ratio))
        if not len(wide):
            return
        wide = wide[np.append(True, np.diff(sample.position[wide]) != 0)]
        left = np.maximum(sample.left[wide], 0) / self._ratio
        right_pixel = sample.left[wide] + sample.width[wide]
        right = right_pixel.clip(max=len(sample.left)) / self._ratio
        texts = slice_labels(self._document, key, ids[wide])
        muted = theme.current().muted
        inks = [ink] * len(wide) if is_dimmed is None else [muted if dim else ink for dim in is_dimmed[wide]]
        xs, rooms = HEADER_WIDTH + _TEXT_INSET + np.rint(left).astype(int), right - left - _TEXT_INSET - 1
        self.drawn_labels += zip(xs.tolist(), repeat(y), rooms.tolist(), texts, inks)

    def _draw_unanalysed(self, painter: QPainter, axis: Axis, shown: list[Row], scroll: int) -> None:
        """Lanes that come from analysis lag behind a live trace, and must not pass for up to date."""
        look, until_ns = theme.current(), self._document.derived.until_ns
        if until_ns is None or until_ns >= self._document.extent.end_ns:
            return
        left = max(round(axis.x_of(until_ns)), HEADER_WIDTH)
        for row in shown:
            if row.key and row.key.role in (Role.GAPS, Role.MEMORY, Role.PROJECTED):
                top, width = row.top - scroll, axis.widget_width - left
                painter.fillRect(left, top, max(width, 0), row.height - 1, QColor(look.window))
                text_y = top + (row.height - self._labels.height) // 2
                self._labels.draw(painter, left + 6, text_y, width - 6, "not analysed yet", look.muted)

    def _draw_holes(self, painter: QPainter, axis: Axis, shown: list[Row], scroll: int) -> None:
        look, span = theme.current(), axis.span
        tops: dict[int, int] = {}
        bottoms = {row.process: row.top + row.height - scroll for row in shown}
        for row in shown:
            tops.setdefault(row.process, max(row.top - scroll, 0))
        drawn = set()
        for hole in self._document.trace.holes:
            if hole.process in tops and hole.start_ns <= span.end_ns and hole.end_ns >= span.start_ns:
                left, top = max(axis.x_of(hole.start_ns), HEADER_WIDTH), tops[hole.process]
                area = QRectF(left, top, max(axis.x_of(hole.end_ns) - left, 2), bottoms[hole.process] - top)
                if (place := (round(left), round(area.width()), top, hole.paused)) in drawn:
                    continue
                drawn.add(place)
                colour = look.muted if hole.paused else look.bad
                painter.fillRect(area, theme.translucent(colour, 30 if area.width() > 6 else 150))
                painter.fillRect(area, QBrush(theme.translucent(colour, 90), Qt.BrushStyle.BDiagPattern))
                dropped = units.count(hole.dropped_launches + hole.dropped_others, "call")
                text = "Recording paused" if hole.paused else f"Dropped: {dropped}"
                self._labels.draw(painter, round(left) + 4, top + 5, area.width() - 6, text, colour)

    def _title_column(self, shown: list[Row], scroll: int, height: int) -> QImage:
        """It stays the same while the user pans and zooms, so it is kept."""
        look = theme.current()
        rows = [(row.title, row.detail, row.top, row.height, row.is_open) for row in shown]
        if self._titles[0] != (key := (rows, scroll, height, look, self._ratio)):
            image = QImage(self._device(HEADER_WIDTH), self._device(height) + 1, QImage.Format.Format_RGB32)
            image.setDevicePixelRatio(self._ratio)
            image.fill(QColor(look.window))
            with QPainter(image) as painter:
                for row in shown:
                    self._draw_title(painter, row, row.top - scroll)
                painter.fillRect(HEADER_WIDTH - 1, 0, 1, height, QColor(look.line))
            self._titles = key, image
        return self._titles[1]

    def _draw_title(self, painter: QPainter, row: Row, y: int) -> None:
        look = theme.current()
        if row.indent == 0:
            painter.fillRect(0, y, HEADER_WIDTH, row.height, QColor(look.band))
        painter.fillRect(
            0,
            y + row.height - 1,
            HEADER_WIDTH,
            1,
            theme.translucent(look.line, 255 if row.is_heading else 110),
        )
        left = 20 + max(row.indent - 1, 0) * _INDENT + (4 if row.indent else 0)
        line_height = (
            row.height
            if row.is_heading or row.height < 2 * self._rows.track_height
            else self._rows.track_height
        )
        if row.group:
            _draw_chevron(painter, QPointF(left - 10, y + line_height / 2), is_open=row.is_open)
        area = QRectF(left, y, HEADER_WIDTH - left - 8, line_height)
        plain, font = theme.small_font(), theme.small_font(bold=row.is_heading)
        plain_metrics, metrics = QFontMetrics(plain), QFontMetrics(font)
        reserved = min(plain_metrics.horizontalAdvance(row.detail) + 8, 68) if row.detail else 0
        title = metrics.elidedText(row.title, Qt.TextElideMode.ElideMiddle, int(area.width()) - reserved)
        room = int(area.width()) - metrics.horizontalAdvance(title) - 7
        painter.setFont(font)
        painter.setPen(QColor(look.bad if row.key and row.key.role == Role.FAILED else look.text))
        painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, title)
        painter.setFont(plain)
        painter.setPen(QColor(look.muted))
        detail = plain_metrics.elidedText(row.detail, Qt.TextElideMode.ElideRight, room)
        painter.drawText(area, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, detail)
        if not row.is_open and row.key and (lane := self._document.lane(row.key)):
            folded = f"{len(row.depths)} of {lane.depth} levels"
            painter.drawText(area.translated(0, line_height), Qt.AlignmentFlag.AlignVCenter, folded)


def _draw_chevron(painter: QPainter, centre: QPointF, *, is_open: bool) -> None:
    offsets = ((-3.5, -2), (0, 1.5), (3.5, -2)) if is_open else ((-2, -3.5), (1.5, 0), (-2, 3.5))
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor(theme.current().muted), 1.5))
    painter.drawPolyline([centre + QPointF(*offset) for offset in offsets])
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
