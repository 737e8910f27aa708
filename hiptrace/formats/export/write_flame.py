"""Writes a flame graph as a picture, as folded stacks, or for speedscope."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec

from hiptrace.analysis.core import units
from hiptrace.analysis.flame import Flame
from hiptrace.formats.export.files import check_target, drafts_of
from hiptrace.trace.catalog import Owner, Site, SiteKind

SUFFIXES = (".svg", ".folded", ".json")
_WIDTH_PX, _ROW_PX, _MARGIN_PX, _CHARACTER_PX, _NARROWEST_PX = 1400, 18, 10, 6.7, 0.3
# XML cannot hold these, and a folded stack is one line.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_LEGEND = {
    "your code": "#f6b875",
    "packages": "#9ccbee",
    "frameworks": "#d3d8df",
    "operators": "#a3dba8",
    "GPU work or cause": "#d4b5f0",
}


def write_flame(flame: Flame, caveats: Sequence[str], path: Path, *, force: bool) -> None:
    check_target(path, SUFFIXES, force=force)
    write = {".svg": _picture, ".folded": _folded, ".json": _speedscope}[
        f".{path.name.lower().rpartition('.')[2]}"
    ]
    with drafts_of([path], force=force) as open_draft, open_draft(path) as file:
        file.write(write(flame, caveats))


def _label(site: Site) -> str:
    return _CONTROLS.sub("?", str(site))


def _folded(flame: Flame, caveats: Sequence[str]) -> bytes:
    """The format has no room for the caveats."""
    labels = [_label(site).replace(";", ",") for site in flame.frames]
    lines = (
        f"{';'.join(labels[each] for each in path)} {weight}\n" for path, weight in flame.weights.items()
    )
    return "".join(sorted(lines)).encode()


def _speedscope(flame: Flame, caveats: Sequence[str]) -> bytes:
    profile = {
        "type": "sampled",
        "name": " ".join([f"{flame.title}.", *caveats]),
        "unit": flame.unit,
        "startValue": 0,
        "endValue": sum(flame.weights.values()),
        "samples": list(flame.weights),
        "weights": list(flame.weights.values()),
    }
    frames = [
        {"name": str(site)} | ({"file": site.file, "line": site.line} if site.file else {})
        for site in flame.frames
    ]
    schema = "https://www.speedscope.app/file-format-schema.json"
    return msgspec.json.encode(
        {"$schema": schema, "exporter": "hiptrace", "shared": {"frames": frames}, "profiles": [profile]}
    )


@dataclass(slots=True)
class _Node:
    weight: int = 0
    callees: dict[int, _Node] = field(default_factory=dict)


def _boxes(flame: Flame, least_weight: float) -> Iterator[tuple[Site, int, int, int]]:
    """Each frame that is wide enough to see, with its depth, the weight to its left, and its own."""
    root = _Node()
    for path, weight in flame.weights.items():
        node = root
        for frame in path:
            node = node.callees.get(frame) or node.callees.setdefault(frame, _Node())
            node.weight += weight
    waiting = [(root, 0, 0)]
    while waiting:
        node, depth, left = waiting.pop()
        for frame, callee in sorted(node.callees.items(), key=lambda item: -item[1].weight):
            if callee.weight >= least_weight:
                yield flame.frames[frame], depth, left, callee.weight
                waiting.append((callee, depth + 1, left))
            left += callee.weight


def _colour(site: Site) -> str:
    by_kind: dict[int, str] = {SiteKind.OPERATOR: "operators", SiteKind.REMARK: "GPU work or cause"}
    by_owner: dict[int, str] = {Owner.USER: "your code", Owner.PACKAGE: "packages"}
    return _LEGEND[by_kind.get(site.kind) or by_owner.get(site.owner, "frameworks")]


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(
        parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    )
    element.text = text
    return element


def _picture(flame: Flame, caveats: Sequence[str]) -> bytes:
    """Callers are above what they call. It has no script, so it can be opened anywhere."""
    total, spell = sum(flame.weights.values()), units.size if flame.unit == "bytes" else units.duration
    scale_px = (_WIDTH_PX - 2 * _MARGIN_PX) / total
    boxes = list(_boxes(flame, _NARROWEST_PX / scale_px))
    top_px = (len(caveats) + 2) * _ROW_PX
    height_px = top_px + (max((depth for _, depth, _, _ in boxes), default=0) + 2) * _ROW_PX
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH_PX} {height_px}")
    svg.attrib |= {"font-family": "DejaVu Sans Mono, monospace", "font-size": "11"}
    _add(svg, "rect", width=_WIDTH_PX, height=height_px, fill="white")
    heading = f"{flame.title} by stack: {'~' if flame.is_estimate else ''}{spell(total)}"
    _add(svg, "text", heading, x=_MARGIN_PX, y=_ROW_PX + 2, font_size=15, font_weight="bold")
    for row, text in enumerate(caveats, 2):
        _add(svg, "text", _CONTROLS.sub("?", text), x=_MARGIN_PX, y=row * _ROW_PX + 2, fill="#7a5b00")
    x_px = _WIDTH_PX - _MARGIN_PX
    for name, colour in reversed(_LEGEND.items()):
        x_px -= round(len(name) * _CHARACTER_PX) + 28
        _add(svg, "rect", x=x_px, y=10, width=11, height=11, fill=colour)
        _add(svg, "text", name, x=x_px + 15, y=_ROW_PX + 2)
    for site, depth, left, weight in boxes:
        label, box, width_px = _label(site), _add(svg, "g"), weight * scale_px
        left_px, y_px = _MARGIN_PX + left * scale_px, top_px + depth * _ROW_PX
        _add(box, "title", f"{label}\n{spell(weight)}, {units.percent(weight / total)}")
        _add(
            box,
            "rect",
            x=f"{left_px:.2f}",
            y=y_px,
            width=f"{width_px:.2f}",
            height=_ROW_PX - 1,
            fill=_colour(site),
            stroke="white",
            stroke_width=min(1, round(width_px / 4, 2)),
        )
        if (room := int((width_px - 6) / _CHARACTER_PX)) >= 4:
            text = label if len(label) <= room else f"{label[: room - 1]}…"
            _add(box, "text", text, x=f"{left_px + 3:.2f}", y=y_px + 12.5)
    return tostring(svg, "unicode").encode()
