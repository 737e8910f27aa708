"""Turns a track's sample into pixels with a few array operations, however many slices it stands for."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.gui.index.track import PixelSample

Pixels = NDArray[np.uint32]

_SOLID_FROM_PIXELS = 2.0
_EDGED_FROM_PIXELS = 5.0
_LOWEST_BAR_PIXELS = 2
_RED_BLUE, _GREEN, _OPAQUE = np.uint32(0xFF00FF), np.uint32(0xFF00), np.uint32(0xFF000000)


def mix(under: Any, over: Any, weight: Any) -> Pixels:
    """Blends ARGB colours. A weight of 1 gives over."""
    much = (np.asarray(weight) * 256).astype(np.uint32)
    little = np.uint32(256) - much
    red_blue = ((under & _RED_BLUE) * little + (over & _RED_BLUE) * much) >> 8
    green = ((under & _GREEN) * little + (over & _GREEN) * much) >> 8
    blend: Pixels = (red_blue & _RED_BLUE) | (green & _GREEN) | _OPAQUE
    return blend


def draw_slices(
    band: Pixels, top: int, height: int, sample: PixelSample, colours: Pixels, mixed: Any, background: int
) -> None:
    """Slices that are wide enough are solid. Elsewhere a bar's height is the pixel's busy share.

    The track is `height` pixel rows high and starts `top` rows into band, which may clip it.
    A pixel takes its slice's colour as far as that slice fills it, and `mixed` for the rest.
    """
    share, width, is_used = np.minimum(sample.share, 1), sample.width, sample.is_used
    is_solid = width >= _SOLID_FROM_PIXELS
    fill = mix(mixed, colours, np.minimum(2.5 * (width + 1e-12) / (share + 1e-12), 1))
    is_edge = (width >= _EDGED_FROM_PIXELS) & np.append(False, sample.position[1:] != sample.position[:-1])
    is_alone = ~(np.append(False, is_used[:-1]) & np.append(is_used[1:], False))
    # The wash over a bar shows that something is there, however brief.
    wash = np.where(is_solid, np.where(is_edge, 0.45 * share, share), np.where(is_alone, 0.6, 0.2))
    bars = np.where(is_solid, 0, np.maximum(np.rint(share * height), _LOWEST_BAR_PIXELS))
    _draw(band, top, height, bars, fill, mix(np.uint32(background), fill, wash), is_used)


def draw_area(
    band: Pixels, top: int, height: int, share: NDArray[Any], colour: int, background: int, tint: float = 0.5
) -> None:
    """A pale area under a strong line. Any share above 0 gets a pixel."""
    bars = np.clip(np.rint(share * height), share > 0, height).astype(np.int16)
    rows, levels = _rows(band, top, height)
    np.copyto(rows, mix(np.uint32(background), np.uint32(colour), tint), where=levels < bars)
    line = top + height - bars
    columns = np.flatnonzero((bars > 0) & (line >= 0) & (line < len(band)))
    band[line[columns], columns] = colour


def _draw(
    band: Pixels, top: int, height: int, bars: NDArray[Any], fill: Pixels, wash: Pixels, is_used: NDArray[Any]
) -> None:
    rows, levels = _rows(band, top, height)
    if not len(rows):
        return
    # Branch-free arithmetic is several times faster than a masked copy of a ragged skyline.
    wash = np.where(is_used, wash, rows[0])
    np.multiply(levels <= (bars * is_used).astype(np.int16), fill - wash, out=rows)
    rows += wash


def _rows(band: Pixels, top: int, height: int) -> tuple[Pixels, NDArray[np.int16]]:
    """The rows in sight, and how far each is above the track's floor."""
    first, end = max(top, 0), max(min(top + height, len(band)), 0)
    return band[first:end], (top + height - np.arange(first, end)).astype(np.int16)[:, None]
